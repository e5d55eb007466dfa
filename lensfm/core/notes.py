"""What a request has to tell its caller besides the answer. The caller prints it or warns."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Note(NamedTuple):
    text: str
    is_warning: bool = True  # the answer is not quite what was asked for


@contextmanager
def warning_of_notes() -> Iterator[list[Note]]:
    """Yield a list for notes. On success, issue the warnings in it, and log the others."""
    notes: list[Note] = []
    yield notes
    for text, is_warning in notes:
        if is_warning:
            warnings.warn(text, stacklevel=4)  # past contextlib, to the caller of the method
        else:
            logging.getLogger("lensfm").info(text)
