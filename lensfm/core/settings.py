"""Checked settings, from params.yaml, dataset.yaml or keyword arguments."""

import re
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from lensfm.core.errors import LensfmError, suggest


class Settings(BaseModel):
    """A frozen pydantic model whose faults are one-line `LensfmError`s."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: Any) -> Self:
        try:
            return cls.model_validate({} if values is None else values)
        except ValidationError as error:
            faults = error.errors()
        # A mistyped key also leaves the right one missing; the typo is the cause.
        fault = min(faults, key=lambda each: each["type"] != "extra_forbidden")
        key = ".".join(map(str, fault["loc"]))
        if fault["type"] == "extra_forbidden":
            hint = f"; {suggest(key, cls.model_fields)}" if len(fault["loc"]) == 1 else ""
            raise LensfmError(f"unknown key {key!r}{hint}")
        if fault["type"] == "missing":
            raise LensfmError(f"the key {key!r} is missing")
        cause = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
        raise LensfmError(f"{key} is {fault['input']!r}: {cause}" if key else cause)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)) or {}
    except yaml.YAMLError as error:
        raise LensfmError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise LensfmError(f"{path} should hold `key: value` lines")
    return content


def check_name(name: Any) -> str:
    """Check a model's or dataset's name, which becomes a folder and a word of a command."""
    if isinstance(name, int | float):
        raise LensfmError(f"the name {name} should be text; put it in quotes")
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w-]*", name):
        raise LensfmError(f"the name {name!r} should be text of letters, digits, '_' and '-'")
    return name


def check_model_name(name: Any) -> str:
    """Check a model's name, which is also a key that `dvc exp run -S` must accept."""
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]*", check_name(name)):
        raise LensfmError(f"the name {name!r} should be in ASCII, and start with a letter")
    return str(name)


def as_numbers(params: Any) -> Any:
    """Turn text such as "1e-05", which PyYAML does not read as a number, into floats."""
    if isinstance(params, dict):
        return {key: as_numbers(value) for key, value in params.items()}
    if isinstance(params, list):
        return [as_numbers(value) for value in params]
    try:
        return float(params) if isinstance(params, str) and "e" in params else params
    except ValueError:
        return params
