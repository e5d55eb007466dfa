"""Writes that land whole or not at all, and a store for arrays that needs no pickle."""

import dataclasses
import hashlib
import json
import os
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from lensfm.core.errors import LensfmError

ARRAYS = "arrays.npz"
CHECKSUM = "$checksum"


def cache_folder() -> Path:
    """Return the folder of downloads and compiled kernels, which all projects share."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("LENSFM_CACHE") or user_cache_path("lensfm"))


def check_replaceable(folder: Path, kind: str, *file_sets: set[str]) -> None:
    """Refuse a path unless it is free, an empty folder, or one with exactly one of these sets."""
    if folder.exists():
        held = {each.name for each in folder.iterdir()} if folder.is_dir() else {folder.name}
        if held and held not in file_sets:
            raise LensfmError(f"{folder} holds something other than {kind}; choose another path")


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def replacing(target: Path, shared: bool = False) -> Iterator[Path]:
    """Yield a path to write a file or folder at. It takes the target's place only on success.

    What a killed writer left is cleared by the next, unless other processes may be writing too.
    """
    target = target.resolve()
    draft = target.with_name(f".{target.name}{f'.{os.getpid()}' * shared}.partial")
    old = draft.with_suffix(".old.partial")
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove(draft)
    try:
        yield draft
        if draft.is_dir() and target.is_dir():
            _remove(old)
            target.rename(old)
        draft.replace(target)
        _remove(old)
    finally:
        _remove(draft)


@contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `target` only on success."""
    with replacing(target) as draft:
        draft.mkdir()
        yield draft


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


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


def hash_files(folder: Path, files: Iterable[Path]) -> str:
    """Return one sha256 of these files' names and bytes."""
    digest = hashlib.sha256()
    for path in sorted(files, key=Path.as_posix):
        with path.open("rb") as file:
            digest.update(path.relative_to(folder).as_posix().encode())
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
