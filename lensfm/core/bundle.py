"""A store for nested JSON values and arrays that needs no pickle."""

import dataclasses
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from lensfm.core.errors import LensfmError

ARRAYS = "arrays.npz"
CHECKSUM = "$checksum"


def _checksum(archive: Path) -> int:
    """Combine the CRCs that a zip file keeps of its members, which NumPy checks as it reads."""
    with zipfile.ZipFile(archive) as members:
        return zlib.crc32(str([member.CRC for member in members.infolist()]).encode())


def write_bundle(index: Path, content: dict[str, Any]) -> None:
    """Save nested dataclasses and dicts as JSON, and the arrays in them as an .npz beside it."""
    arrays: dict[str, Any] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            name = f"a{len(arrays)}"
            arrays[name] = value
            return {"$array": name}
        if dataclasses.is_dataclass(value):
            return fields_of(value)
        kind = type(value).__name__
        raise LensfmError(f"a {kind} can't be saved; store JSON values and NumPy arrays of numbers")

    text = json.dumps(content, default=plain, allow_nan=False)
    np.savez(index.with_name(ARRAYS), allow_pickle=False, **arrays)
    checksum = _checksum(index.with_name(ARRAYS))
    index.write_text(f'{text[:-1]}, "{CHECKSUM}": {checksum}}}', encoding="utf-8")


def fields_of(instance: Any) -> dict[str, Any]:
    """Return a dataclass's fields by name, without copying them."""
    return {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}


def read_bundle(index: Path) -> dict[str, Any]:
    """Read what `write_bundle` saved, with each dataclass as a dict."""
    archive = index.with_name(ARRAYS)
    for path in (index, archive):
        if not path.is_file():
            raise LensfmError(f"{path} is missing; run `dvc repro` or `dvc pull` to make it")
    try:
        with open(archive, "rb") as file, np.load(file) as arrays:
            content = json.loads(
                index.read_bytes(),
                object_hook=lambda node: arrays[node["$array"]] if "$array" in node else node,
            )
        if content.pop(CHECKSUM, None) in (None, _checksum(archive)):
            return dict(content)
    except (ValueError, KeyError, TypeError, AttributeError, EOFError, zipfile.BadZipFile):
        pass
    raise LensfmError(f"{index.parent} is damaged: {ARRAYS} and {index.name} don't belong together")
