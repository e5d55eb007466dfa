"""The fingerprint of a dataset's files, which goes from `prepare` into every model and metric."""

from pathlib import Path
from typing import Any

from lensfm.core.storage import hash_files
from lensfm.data.descriptor import NAMES

NOT_DATA = (".*", "*.dvc", "*.partial", "Thumbs.db")  # which DVC does not track either


def source_files(source: Path) -> list[Path]:
    """Return a dataset folder's files, without hidden ones and DVC's pointers."""
    paths = (path for path in source.rglob("*") if path.is_file())
    return sorted(path for path in paths if not any(map(path.match, NOT_DATA)))


def fingerprint_source(source: Path) -> dict[str, Any]:
    """Return a dataset's name, and the hashes of its dataset.yaml and of its tables."""
    files = source_files(source)
    tables = [path for path in files if path.name.lower() not in NAMES]
    return {
        "name": source.name,
        "descriptor": hash_files(source, set(files) - set(tables))[:16],
        "tables": hash_files(source, tables)[:16] if tables else None,
    }


def source_changed(recorded: dict[str, Any], source: Path) -> bool:
    """Tell whether a folder differs from a fingerprint. Tables that were not pulled don't count."""
    now = fingerprint_source(source)
    return any(now[key] not in (None, recorded.get(key)) for key in now)
