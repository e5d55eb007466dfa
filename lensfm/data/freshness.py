"""Whether a stage's output was made from the data as it is now, without the import of DVC."""

import json
from pathlib import Path
from typing import Any

from lensfm.core.project import FEATURES, PREPARED, Project
from lensfm.core.settings import read_yaml
from lensfm.core.storage import hash_files, write_json

RECORD = "source.json"
ALWAYS_HASHED = 50_000_000  # bytes; larger files that are older than the record are taken on trust


def _files(source: Path) -> list[Path]:
    paths = (path for path in source.rglob("*") if path.is_file())
    return sorted(path for path in paths if not path.name.startswith(".") and path.suffix != ".dvc")


def _sizes(source: Path) -> dict[str, int]:
    return {path.relative_to(source).as_posix(): path.stat().st_size for path in _files(source)}


def record_source(source: Path, prepared: Path) -> None:
    """Note which files the prepared data was read from."""
    write_json(
        prepared / RECORD, {"sizes": _sizes(source), "sha256": hash_files(source, _files(source))}
    )


def source_changed(project: Project) -> bool:
    """Tell whether the dataset's files differ from those that `prepare` last read."""
    record, files = project.root / PREPARED / RECORD, _files(project.source)
    if not record.is_file():
        return False
    saved, sizes = json.loads(record.read_bytes()), _sizes(project.source)
    if saved["sizes"] != sizes:
        return True
    are_older = all(path.stat().st_mtime < record.stat().st_mtime for path in files)
    if are_older and sum(sizes.values()) > ALWAYS_HASHED:
        return False
    return bool(saved["sha256"] != hash_files(project.source, files))


def behind_features(project: Project, lock: Path, stage: str) -> bool:
    """Tell whether a stage in a dvc.lock last ran on other features than the pipeline has now."""
    locks = {path: read_yaml(path) for path in {lock, project.root / "dvc.lock"} if path.is_file()}

    def md5(path: Path, name: str, kind: str) -> Any:
        entries = locks.get(path, {}).get("stages", {}).get(name, {}).get(kind, ())
        return next((each["md5"] for each in entries if each["path"] == FEATURES.as_posix()), None)

    return bool(md5(lock, stage, "deps") != md5(project.root / "dvc.lock", "features", "outs"))
