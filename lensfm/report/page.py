"""The HTML report: one file, with no script and nothing to fetch."""

import math
from collections.abc import Mapping
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import yaml

from lensfm.evaluation.bootstrap import verdict
from lensfm.evaluation.diagnostics import COUNT_BINS
from lensfm.evaluation.metrics import RANKING_METRIC, label_of, metric_of, names_at
from lensfm.evaluation.scores import Scores
from lensfm.interface.likelihoods import LIKELIHOODS
from lensfm.interface.metric import Needs
from lensfm.report.charts import COLOURS, Line, heat_map, line_chart
from lensfm.report.files import Estimates


class Column(NamedTuple):
    name: str
    label: str
    best: str  # the model or baseline
    is_of_lists: bool


def draw_charts(scores: Mapping[str, Scores]) -> dict[str, str]:
    """Return each chart's SVG by its name. One that no model has points for is left out."""
    colours = dict(zip(scores, cycle(COLOURS)))

    def lines(chart: str) -> list[Line]:
        found = {model: own.charts.get(chart) for model, own in scores.items()}
        return [Line(model, colours[model], points) for model, points in found.items() if points]

    def curves(metric: str) -> list[Line]:
        return [
            Line(f"{model} {rows}", colours[model], points, dashed=rows == "training")
            for model, own in scores.items()
            if own.training.get("curve_metric") == metric
            for rows in ("validation", "training")
            if (
                points := [
                    (math.log10(p["epoch"]), p[rows]) for p in own.training["curve"] if p.get(rows)
                ]
            )
        ]

    longest = max(len(own.training.get("curve", ())) for own in scores.values())
    marks = [first * 10**power for power in range(7) for first in (1, 3)]
    epochs = {math.log10(mark): str(mark) for mark in marks if mark < 3.4 * longest}
    counts = {float(place): label for place, label in enumerate(COUNT_BINS)}
    if calibration := lines("calibration"):
        predicted = [x for line in calibration for x, _ in line.points]
        diagonal = [[end(predicted)] * 2 for end in (min, max)]
        calibration.append(Line("ideal", "#999999", diagonal, dashed=True))
    charts: dict[str, Any] = {
        "ranking-curves": (
            "Learning curves of ranking models",
            ("epoch", "NDCG@10"),
            curves(RANKING_METRIC),
            epochs,
        )
    }
    # A dataset's values are of one kind, so all models that predict them share a likelihood.
    followed = {own.training.get("curve_metric") for own in scores.values()}
    for likelihood in (each for each in LIKELIHOODS.values() if each.default_metric in followed):
        metric, rows = likelihood.default_metric, f"training {likelihood.predicted}s"
        label, means = (
            metric_of(metric).label,
            ("mean prediction", f"mean test {likelihood.predicted}"),
        )
        charts = {
            "learning-curves": ("Learning curves", ("epoch", label), curves(metric), epochs)
        } | charts
        charts["calibration"] = likelihood.calibration_title, means, calibration, None
        for side, title in (
            ("user", "Error by user activity"),
            ("item", "Error by item popularity"),
        ):
            axes = f"the {side}'s {rows}", f"test {label}"
            charts[f"error-by-{side}"] = title, axes, lines(f"by_{side}"), counts
    drawn = {name: line_chart(*chart) for name, chart in charts.items() if chart[2]}
    for model, own in scores.items():
        if weights := own.training.get("field_weights"):
            title = f"Field weights of {model}"
            drawn[f"field-weights-{model}"] = heat_map(title, weights["fields"], weights["values"])
    return drawn


def _columns_by_group(estimates: Estimates, cutoffs: Mapping[str, int]) -> dict[str, list[Column]]:
    groups: dict[str, list[Column]] = {}
    for name in names_at(cutoffs):
        metric = metric_of(name)
        if values := {model: own[name].value for model, own in estimates.items() if name in own}:
            best = next(
                row for row, value in values.items() if value == metric.best(values.values())
            )
            column = Column(name, label_of(name, cutoffs), best, metric.needs is Needs.LISTS)
            groups.setdefault(metric.group, []).append(column)
    return groups


def render_page(
    scores: Mapping[str, Scores],
    estimates: Estimates,
    results: Mapping[str, Any],
    charts: Mapping[str, str],
    params: Mapping[str, Any],
    data: Mapping[str, Any],
) -> str:
    """Fill in page.html. `results` has the origin and notes, and `data` is the summary."""
    evaluated = {model: own for model, own in scores.items() if own.per_user}
    first = next(iter(evaluated.values()), None)
    settings = {
        model: own.training["settings"] | own.training.get("chosen", {})
        for model, own in evaluated.items()
    }
    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(template).render(
        scores=evaluated,
        first=first,
        estimates=estimates,
        groups=_columns_by_group(estimates, first.protocol["cutoffs"]) if first else {},
        origin=results["origin"],
        notes=results["notes"],
        verdict=verdict,
        charts=charts,
        dataset=params["dataset"],
        params=yaml.safe_dump(
            {**params, "models": settings}, sort_keys=False, default_flow_style=None
        ),
        data=data,
    )
