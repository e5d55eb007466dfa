"""Faults in what the user gave."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class LensfmError(ValueError):
    """Bad data or settings. The message is one line that names the cause.

    `settings` are the keys of dataset.yaml that would settle it. Only a caller that reads those
    keys can advise them, with `advise_settings`.
    """

    def __init__(self, message: str, settings: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.settings = tuple(settings)


class DivergedError(LensfmError):
    """A fit left the range of finite numbers."""


class Unsupported(LensfmError):
    """A model lacks an optional ability."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a hint to follow "unknown name": the closest known name, or else all of them."""
    known = list(known)
    listed = ", ".join(known[:30]) + ", ..." * (len(known) > 30)
    close = difflib.get_close_matches(name, known, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {listed}"


@contextmanager
def error_context(subject: str) -> Iterator[None]:
    """Prefix an error raised inside with the model or file that it is about."""
    try:
        yield
    except LensfmError as error:
        raise type(error)(f"{subject}: {error}", error.settings) from None


@contextmanager
def advise_settings(arguments: Iterable[str] | None = None) -> Iterator[None]:
    """Add to an error raised inside the keys of dataset.yaml, or the arguments, that settle it."""
    try:
        yield
    except LensfmError as error:
        if arguments is None:
            keys = [f"`{key}`" if ":" in key else f"`{key}:`" for key in error.settings]
            advice = f"set {' or '.join(keys)} in dataset.yaml"
        else:
            names = (key.split(":")[0] for key in error.settings)
            keys = [f"`{name}=`" for name in names if name in arguments]
            advice = f"pass {' or '.join(keys)}"
        raise type(error)(f"{error}; to settle it, {advice}" if keys else str(error)) from None
