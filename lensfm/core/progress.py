"""A progress bar with the time left, for work that turns out to be long."""

import sys
import threading
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

Step = TypeVar("Step")

QUIET_SECONDS = 2.0


def progress(steps: Iterable[Step], total: int, label: str) -> Iterator[Step]:
    """Yield the steps, and show a bar once they have taken longer than QUIET_SECONDS."""
    remaining = iter(steps)
    shown_from = time.monotonic() + QUIET_SECONDS
    on_main_thread = threading.current_thread() is threading.main_thread()
    for done, step in enumerate(remaining, 1):
        yield step
        if on_main_thread and done < total and time.monotonic() > shown_from:
            from tqdm import tqdm

            every = 0.2 if sys.stderr.isatty() else 5.0  # a log file keeps each redraw
            yield from tqdm(remaining, label, total, initial=done, leave=False, mininterval=every)
