"""Faults in what the user gave, and how a command ends on one."""

import difflib
import io
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class LensfmError(ValueError):
    """Bad data or settings. The message is one line that names the cause."""


class DivergedError(LensfmError):
    """A fit left the range of finite numbers."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A hint to follow "unknown name": the closest known one, or else all of them."""
    known = list(known)
    close = difflib.get_close_matches(name, known, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"


@contextmanager
def blame(subject: str) -> Iterator[None]:
    """Say which model or file an error raised inside is about."""
    try:
        yield
    except LensfmError as error:
        raise type(error)(f"{subject}: {error}") from None


@contextmanager
def as_command() -> Iterator[None]:
    """Show the library's notes, and end on an expected failure with one line and no traceback."""
    log = logging.getLogger("lensfm")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a title may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    log.setLevel(logging.INFO)
    log.addHandler(logging.StreamHandler())
    try:
        yield
    except (LensfmError, OSError) as error:
        sys.exit(f"error: {' '.join(str(error).splitlines())}")
    except MemoryError:
        sys.exit("error: out of memory; lower the rank or use fewer ratings")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr, flush=True)
        os._exit(130)  # a normal exit would wait for the worker threads
