"""How a stage or a command runs as a process. Starting and ending is most of a short one's time."""

import gc
import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from lensfm.core.errors import LensfmError


def collect_garbage_rarely() -> None:
    """Keep Python's collector from looking through the many objects that imports make."""
    gc.set_threshold(200_000)


@contextmanager
def as_command() -> Iterator[None]:
    """Show the library's notes, and end on an expected failure with one line and no traceback."""
    log = logging.getLogger("lensfm")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a title may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    log.setLevel(logging.INFO)
    log.addHandler(logging.StreamHandler())
    warnings.showwarning = lambda message, *_, **__: log.warning("%s", message)
    collect_garbage_rarely()
    try:
        yield
    except (LensfmError, OSError) as error:
        sys.exit(f"error: {' '.join(str(error).splitlines())}")
    except MemoryError:
        sys.exit("error: out of memory; lower the rank or use fewer ratings")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr, flush=True)
        os._exit(130)  # a normal exit would wait for the worker threads
    finally:
        gc.freeze()  # so that the exit does not look through every module for garbage
