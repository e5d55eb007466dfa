"""Writes that land whole or not at all, the cache folder, and hashes of files."""

import glob
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lensfm.core.errors import LensfmError

LARGE_FILE_BYTES = 10_000_000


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


def _clear_abandoned_drafts(target: Path) -> None:
    """Remove what writers of this target left when they were killed."""
    for draft in target.parent.glob(f".{glob.escape(target.name)}.*.partial"):
        import psutil

        process = draft.name.removeprefix(f".{target.name}.").partition("-")[0]
        if process.isdigit() and not psutil.pid_exists(int(process)):
            _remove(draft)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at. It takes the target's place only on success.

    Each writer has a path of its own, so of several at once the last to finish wins, whole.
    """
    target = target.resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}-{os.urandom(4).hex()}.partial")
    old = draft.with_suffix(".old.partial")
    target.parent.mkdir(parents=True, exist_ok=True)
    _clear_abandoned_drafts(target)
    try:
        yield draft
        if draft.is_dir() and target.is_dir():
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


def hash_files(folder: Path, files: Iterable[Path]) -> str:
    """Return one sha256 of these files' names and bytes."""
    digest = hashlib.sha256()
    for path in sorted(files, key=Path.as_posix):
        digest.update(f"{path.relative_to(folder).as_posix()} {_hash_file(path)}".encode())
    return digest.hexdigest()


def _hash_file(path: Path) -> str:
    """Return a file's sha256. That of a large one is remembered until the file is touched."""
    status, memo = path.stat(), None
    if status.st_size > LARGE_FILE_BYTES:
        key = path.resolve(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        memo = cache_folder() / "hashes" / hashlib.sha256(repr(key).encode()).hexdigest()
        if memo.is_file():
            return memo.read_text()
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if memo:
        with suppress(OSError):
            write_text(memo, digest)
    return digest
