"""Faults in what the user gave."""

import difflib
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
