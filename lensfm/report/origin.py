"""What a run's metrics came from, so that a table can name its data and tell if it is stale."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from lensfm.core.project import Project
from lensfm.core.settings import as_numbers
from lensfm.data.fingerprint import source_changed
from lensfm.data.splits import Split
from lensfm.evaluation.settings import Evaluation


def _params_hash(project: Project) -> str:
    params = {key: project.params.get(key) for key in ("dataset", "split", "models", "evaluate")}
    text = json.dumps(as_numbers(params), sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def results_origin(project: Project, source: dict[str, Any]) -> dict[str, Any]:
    """Describe the project as it is now, given its data's fingerprint."""
    return {
        "dataset": source["name"],
        "split": project.section("split", Split).describe(),
        "cutoffs": project.section("evaluate", Evaluation).cutoffs,
        "source": source,
        "params": _params_hash(project),
    }


def changes_since(origin: Mapping[str, Any], project: Project) -> list[str]:
    """Name what has changed since results of this origin."""
    changed = {
        "params.yaml": origin["params"] != _params_hash(project),
        "the data": source_changed(origin["source"], project.source),
    }
    return [name for name, has_changed in changed.items() if has_changed]
