"""Writes that land whole or not at all, and a store for arrays that needs no pickle."""

import dataclasses
import json
import os
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from lensfm.core.errors import LensfmError

ARRAYS = "arrays.npz"


def cache_folder() -> Path:
    """Of downloads and compiled kernels, for all projects."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("LENSFM_CACHE") or user_cache_path("lensfm"))


def check_replaceable(folder: Path, files: set[str], kind: str) -> None:
    """Only nothing, an empty folder, or one with just these files may be written over."""
    if folder.exists():
        held = {each.name for each in folder.iterdir()} if folder.is_dir() else {folder.name}
        if held not in (set(), files):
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
    with replacing(target) as draft:
        draft.mkdir()
        yield draft


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def write_bundle(index: Path, content: Any) -> None:
    """Save nested dataclasses and dicts as JSON, and the arrays in them as an .npz beside it."""
    arrays: dict[str, Any] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            name = f"a{len(arrays)}"
            arrays[name] = value
            return {"$array": name}
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}

    index.write_text(json.dumps(content, default=plain, allow_nan=False), encoding="utf-8")
    np.savez(index.with_name(ARRAYS), allow_pickle=False, **arrays)


def read_bundle(index: Path) -> Any:
    """What `write_bundle` saved, with each dataclass as a dict."""
    if not index.is_file():
        raise LensfmError(f"{index} is missing; run `dvc repro` or `dvc pull` to make it")
    try:
        with open(index.with_name(ARRAYS), "rb") as file, np.load(file) as arrays:
            return json.loads(
                index.read_bytes(),
                object_hook=lambda node: arrays[node["$array"]] if "$array" in node else node,
            )
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise LensfmError(f"{index.parent} is damaged ({type(error).__name__})") from None
