"""The settings that would settle an error, spelled so that they work when they are pasted."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import yaml

from lensfm.core.errors import Advice, LensfmError
from lensfm.data.descriptor import Descriptor, Layout


def _added_to(present: Any, change: Any) -> Any:
    """Return a key's whole new value, since a pasted key takes the place of the present one."""
    if isinstance(present, dict) and isinstance(change, dict):
        return present | {key: _added_to(present.get(key), each) for key, each in change.items()}
    return change


def as_yaml(advice: Advice, descriptor: Descriptor) -> str:
    """Return the line of dataset.yaml that adds this advice to what the file has."""
    ((key, change),) = advice.items()
    present = descriptor.model_dump(mode="json", exclude_unset=True).get(key)
    if key == "where":
        change = [*(present or ()), *change]
    elif key == "missing":
        change = [*descriptor.missing, *change]
    line = {key: _added_to(present, change)}
    text = yaml.safe_dump(
        line, default_flow_style=True, sort_keys=False, width=1 << 30, allow_unicode=True
    )
    return f"`{text.strip()[1:-1]}`"


@contextmanager
def advise_yaml(descriptor: Descriptor) -> Iterator[None]:
    """Add to an error raised inside the lines of dataset.yaml that would settle it."""
    try:
        yield
    except LensfmError as error:
        if not error.advice:
            raise
        lines = " or ".join(as_yaml(each, descriptor) for each in error.advice)
        raise type(error)(f"{error}; to settle it, set {lines} in dataset.yaml") from None


@contextmanager
def advise_arguments(arguments: Mapping[str, Any]) -> Iterator[None]:
    """Add to an error raised inside the values of these keyword arguments that would settle it."""
    try:
        yield
    except LensfmError as error:
        options = [
            f"`{key}={_added_to(arguments[key], change)!r}`"
            for each in error.advice
            for key, change in each.items()
            if key in arguments
        ]
        if not options:
            raise
        raise type(error)(f"{error}; to settle it, pass {' or '.join(options)}") from None


@contextmanager
def about_table(name: str) -> Iterator[None]:
    """Put the advice on a file's layout, in an error raised inside, under that table's name."""
    try:
        yield
    except LensfmError as error:
        layout_keys = Layout.model_fields.keys()
        advice = [{name: each} if each.keys() <= layout_keys else each for each in error.advice]
        raise type(error)(str(error), advice) from None
