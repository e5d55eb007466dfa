"""Faults in what the user gave."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

# Some keys of dataset.yaml with their values, such as {"ratings": {"quoted": False}}.
Advice = dict[str, Any]


class LensfmError(ValueError):
    """Bad data or settings. The message is one line that names the cause.

    Each of `advice` is one way to settle it. Only a caller that reads those keys can show them,
    as data/advice.py does.
    """

    def __init__(self, message: str, advice: Iterable[Advice] = ()) -> None:
        super().__init__(message)
        self.advice = tuple(advice)


class DivergedError(LensfmError):
    """A fit left the range of finite numbers."""


class Unsupported(LensfmError):
    """A model lacks an optional ability."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a hint to follow "unknown name": the closest known name, or else all of them."""
    known = list(known)
    listed = ", ".join(known[:30]) + (", ..." if len(known) > 30 else "")
    close = difflib.get_close_matches(name, known, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {listed}"


@contextmanager
def error_context(subject: str) -> Iterator[None]:
    """Prefix an error raised inside with the model or file that it is about."""
    try:
        yield
    except LensfmError as error:
        raise type(error)(f"{subject}: {error}", error.advice) from None
