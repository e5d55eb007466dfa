"""Gather every model's scores into the metrics, the curves and the HTML page."""

import json
import shutil

from lensfm.core.project import METRICS, PREPARED, REPORT, SCORES, Project
from lensfm.core.storage import new_folder, write_json, write_text
from lensfm.evaluation.scores import INDEX, read_scores
from lensfm.report.bootstrap import bootstrap
from lensfm.report.page import draw_charts, render_page
from lensfm.report.summary import curves_csv, intervals, metrics_table
from stages import run


def main(project: Project) -> None:
    # A removed model's scores would enter the hash of data/scores, which no clone could match.
    # DVC's cache still has them.
    for index in SCORES.glob(f"*/{INDEX}"):
        if index.parent.name not in project.models:
            shutil.rmtree(index.parent)
    scores = {name: read_scores(SCORES / name) for name in project.models}
    estimates = bootstrap({name: own.terms for name, own in scores.items()})
    charts = draw_charts(scores)
    params = {key: project.params[key] for key in ("dataset", "split", "evaluate")}
    data = json.loads((PREPARED / "summary.json").read_bytes())
    with new_folder(REPORT) as folder:
        write_text(folder / "index.html", render_page(scores, estimates, charts, params, data))
        for name, chart in charts.items():
            write_text(folder / f"{name}.svg", chart)
    summary = {name: own.summary for name, own in scores.items()}
    write_text(METRICS / "curves.csv", curves_csv(scores))
    write_json(METRICS / "intervals.json", intervals(estimates))
    write_json(METRICS / "summary.json", summary)
    print(metrics_table(summary))


if __name__ == "__main__":
    run(main)
