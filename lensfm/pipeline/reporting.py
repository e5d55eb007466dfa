"""What the stage `report` does."""

import hashlib
import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lensfm.core.project import Project
from lensfm.core.storage import write_json, write_text
from lensfm.evaluation.bootstrap import bootstrap
from lensfm.evaluation.scores import INDEX, Scores
from lensfm.report.files import compact_json, curves_csv, intervals
from lensfm.report.origin import results_origin
from lensfm.report.page import draw_charts, render_page
from lensfm.report.tables import metrics_table


def _dvc_can_restore(folder: Path) -> bool:
    """Tell whether a folder is a model's scores as a stage wrote them, and in DVC's cache."""
    from dvc.repo import Repo

    def md5(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()

    with Repo() as repo:
        cached = all(
            path.is_file() and repo.cache.local.exists(md5(path)) for path in folder.iterdir()
        )
    return cached and json.loads((folder / INDEX).read_bytes()).get("model") == folder.name


def remove_former_models(scores: Path, models: list[str]) -> None:
    """Delete removed models' scores. They would give the folder a hash that no clone has."""
    for folder in (index.parent for index in scores.glob(f"*/{INDEX}")):
        if folder.name not in models and _dvc_can_restore(folder):
            shutil.rmtree(folder)


def _notes(scores: Mapping[str, Scores]) -> list[str]:
    skipped: dict[str, list[str]] = {}
    for name, own in scores.items():
        if reason := own.summary.get("not_applicable"):
            skipped.setdefault(reason, []).append(name)
    notes = [
        f"not applicable, since {reason}: {', '.join(names)}" for reason, names in skipped.items()
    ]
    return [*notes, *dict.fromkeys(note for own in scores.values() for note in own.notes)]


def write_results(
    project: Project,
    scores: list[Scores],
    baselines: list[Scores],
    prepared: Path,
    report: Path,
    metrics: Path,
) -> str:
    """Write the page and charts to `report`, and the small files to `metrics`. Return the table."""
    by_model = {own.model: own for own in scores}
    data, source = (
        json.loads((prepared / name).read_bytes()) for name in ("summary.json", "source.json")
    )
    estimates = bootstrap({own.model: own.per_user for own in [*scores, *baselines]})
    results: dict[str, Any] = {"origin": results_origin(project, source)}
    results |= intervals(estimates, list(by_model)) | {"notes": _notes(by_model)}
    charts = draw_charts(by_model)
    params = {key: project.params[key] for key in ("dataset", "split", "evaluate")}
    write_text(
        report / "index.html", render_page(by_model, estimates, results, charts, params, data)
    )
    for name, chart in charts.items():
        write_text(report / f"{name}.svg", chart)
    write_text(metrics / "curves.csv", curves_csv(by_model))
    write_text(metrics / "intervals.json", compact_json(results))
    write_json(metrics / "summary.json", {name: own.summary for name, own in by_model.items()})
    return metrics_table(results)
