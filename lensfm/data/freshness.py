"""Whether a model was fitted on the data and params as they are now, without the import of DVC."""

import json
from pathlib import Path
from typing import Any

from lensfm.core.project import FEATURES, PARAMS, PREPARED, Project
from lensfm.core.settings import as_numbers, read_yaml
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


def out_of_date(project: Project, lock: Path, stage: str) -> list[str]:
    """Say what has changed since a stage of a dvc.lock that fits one model last ran."""
    main_lock = project.root / "dvc.lock"
    stages = {
        path: read_yaml(path).get("stages", {}) for path in {lock, main_lock} if path.is_file()
    }
    ran = stages.get(lock, {}).get(stage, {})
    features = stages.get(main_lock, {}).get("features", {})

    def features_hash(entries: list[dict[str, Any]]) -> Any:
        return next((each["md5"] for each in entries if each["path"] == FEATURES.as_posix()), None)

    changes = []
    if as_numbers(ran.get("params", {}).get(PARAMS.name)) != project.params_of(stage.split("@")[1]):
        changes.append("was not fitted with the params in params.yaml")
    if features_hash(ran.get("deps", [])) != features_hash(
        features.get("outs", [])
    ) or source_changed(project):
        changes.append("was fitted before the data last changed")
    return changes
