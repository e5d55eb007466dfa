"""Gather every model's scores into the metrics, the curves and the HTML page."""

import hashlib
import json
import shutil
from pathlib import Path
from typing import Any

from lensfm.core.project import FEATURES, METRICS, PREPARED, REPORT, SCORES, SPLIT, Project
from lensfm.core.storage import new_folder, write_json, write_text
from lensfm.data.splits import Split
from lensfm.evaluation.bootstrap import bootstrap
from lensfm.evaluation.scores import INDEX, Scores, read_scores, values_of
from lensfm.evaluation.settings import Evaluation
from lensfm.evaluation.testset import Predictions, TestSet
from lensfm.features.encoded import load_features
from lensfm.features.holdout import Holdout
from lensfm.models.base import TrainingData
from lensfm.models.registry import parse_entry
from lensfm.models.trained import train
from lensfm.report.files import compact_json, curves_csv, intervals
from lensfm.report.page import draw_charts, render_page
from lensfm.report.tables import metrics_table
from lensfm.stages import run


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


def _buy_it_again(project: Project, settings: Evaluation) -> dict[str, float]:
    holdout = Holdout.load(load_features(FEATURES), project.section("split", Split), SPLIT)
    model = train(parse_entry({"solver": "repeat"}), TrainingData(holdout.training()))
    return values_of(Predictions(model, TestSet(holdout, model, settings)).catalog.per_user)


def _baselines_and_notes(project: Project, scores: dict[str, Scores]) -> dict[str, Any]:
    baselines = next((own.baselines for own in scores.values() if own.baselines), {})
    if (settings := project.section("evaluate", Evaluation)).repeats:
        baselines = {"(buy it again)": _buy_it_again(project, settings)} | baselines
    notes = list(dict.fromkeys(note for own in scores.values() for note in own.notes))
    if skipped := [name for name, own in scores.items() if "not_applicable" in own.summary]:
        reason = scores[skipped[0]].summary["not_applicable"]
        notes.insert(0, f"not applicable, since {reason}: {', '.join(skipped)}")
    return {"baselines": baselines, "notes": notes}


def main(project: Project) -> None:
    # A removed model's scores would enter the hash of data/scores, which no clone could match.
    for folder in (index.parent for index in SCORES.glob(f"*/{INDEX}")):
        if folder.name not in project.models and _dvc_can_restore(folder):
            shutil.rmtree(folder)
    scores = {name: read_scores(SCORES / name) for name in project.models}
    estimates = bootstrap({name: own.per_user for name, own in scores.items()})
    results = intervals(estimates) | _baselines_and_notes(project, scores)
    charts = draw_charts(scores)
    params = {key: project.params[key] for key in ("dataset", "split", "evaluate")}
    data = json.loads((PREPARED / "summary.json").read_bytes())
    with new_folder(REPORT) as folder:
        write_text(
            folder / "index.html", render_page(scores, estimates, results, charts, params, data)
        )
        for name, chart in charts.items():
            write_text(folder / f"{name}.svg", chart)
    write_text(METRICS / "curves.csv", curves_csv(scores))
    write_text(METRICS / "intervals.json", compact_json(results))
    write_json(METRICS / "summary.json", {name: own.summary for name, own in scores.items()})
    print(metrics_table(results))


if __name__ == "__main__":
    run(main)
