"""The HTML report: one file, with no script and nothing to fetch."""

import math
from collections.abc import Mapping
from itertools import cycle
from pathlib import Path
from typing import Any

import jinja2
import yaml

from lensfm.evaluation.diagnostics import COUNT_BINS
from lensfm.evaluation.metrics import METRICS
from lensfm.evaluation.scores import Scores
from lensfm.report.bootstrap import verdict
from lensfm.report.charts import COLOURS, Line, line_chart
from lensfm.report.summary import Estimates


def draw_charts(scores: Mapping[str, Scores]) -> dict[str, str]:
    """SVG by name. A chart that no model has points for is left out."""
    colours = dict(zip(scores, cycle(COLOURS)))

    def lines(name: str) -> list[Line]:
        found = {model: own.diagnostics.get(name) for model, own in scores.items()}
        return [Line(model, colours[model], points) for model, points in found.items() if points]

    curves = [
        Line(f"{model} {rows}", colours[model], points, dashed=rows == "training")
        for model, own in scores.items()
        for rows in ("validation", "training")
        if (
            points := [
                (math.log10(p["epoch"]), p[rows]) for p in own.training["curve"] if p.get(rows)
            ]
        )
    ]
    longest = max(len(own.training["curve"]) for own in scores.values())
    marks = [first * 10**power for power in range(7) for first in (1, 3)]
    epochs = {math.log10(mark): str(mark) for mark in marks if mark < 3.4 * longest}
    counts = {float(place): label for place, label in enumerate(COUNT_BINS)}
    if calibration := lines("calibration"):
        predicted = [x for line in calibration for x, _ in line.points]
        calibration.append(
            Line("ideal", "#999999", [[end(predicted)] * 2 for end in (min, max)], True)
        )
    charts = {
        "learning-curves": ("Learning curves", ("epoch", "RMSE"), curves, epochs),
        "calibration": ("Calibration", ("mean prediction", "mean test rating"), calibration, None),
        "error-by-user": (
            "Error by user activity",
            ("the user's training ratings", "test RMSE"),
            lines("by_user"),
            counts,
        ),
        "error-by-item": (
            "Error by item popularity",
            ("the item's training ratings", "test RMSE"),
            lines("by_item"),
            counts,
        ),
    }
    return {name: line_chart(*chart) for name, chart in charts.items() if chart[2]}


def render_page(
    scores: Mapping[str, Scores],
    estimates: Estimates,
    charts: Mapping[str, str],
    params: Mapping[str, Any],
    data: Mapping[str, Any],
) -> str:
    best = {}
    for name, metric in METRICS.items():
        values = {model: own[name].value for model, own in estimates.items() if name in own}
        if values:
            best[name] = (min if metric.is_error else max)(values, key=values.__getitem__)
    settings = {model: own.training["settings"] for model, own in scores.items()}
    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(template).render(
        scores=scores,
        first=next(iter(scores.values())),
        estimates=estimates,
        best=best,
        verdict=verdict,
        charts=charts,
        dataset=params["dataset"],
        params=yaml.safe_dump(
            {**params, "models": settings}, sort_keys=False, default_flow_style=None
        ),
        data=data,
    )
