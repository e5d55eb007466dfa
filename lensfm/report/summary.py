"""The small results that are kept in git."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

from lensfm.core.text import as_csv, as_table, by_column
from lensfm.evaluation.metrics import METRICS
from lensfm.evaluation.scores import Scores
from lensfm.report.bootstrap import Estimate, verdict

Estimates = Mapping[str, Mapping[str, Estimate]]


def metrics_table(summary: Mapping[str, Mapping[str, float]]) -> str:
    rows: list[dict[str, Any]] = [
        {"model": model} | {name: values.get(name) for name in METRICS}
        for model, values in summary.items()
    ]
    floor = next(iter(summary.values())).get("ndcg_random")
    return as_table(by_column([*rows, {"model": "(random order)", "ndcg": floor}]))


def intervals(estimates: Estimates) -> dict[str, Any]:
    """Each metric's 95% interval, and the paired difference of each two models."""

    def rounded(estimate: Estimate) -> dict[str, Any]:
        low, high = (
            (round(end, 6) for end in estimate.interval) if estimate.interval else [None] * 2
        )
        return {"value": round(estimate.value, 6), "low": low, "high": high}

    differences: dict[str, Any] = {}
    for first, second in combinations(estimates, 2):
        shared = [name for name in estimates[first] if name in estimates[second]]
        gaps = {name: estimates[second][name] - estimates[first][name] for name in shared}
        differences[f"{second} - {first}"] = {
            name: rounded(gap) | {"verdict": verdict(name, gap)} for name, gap in gaps.items()
        }
    models = {model: {n: rounded(e) for n, e in own.items()} for model, own in estimates.items()}
    return {"models": models, "differences": differences}


def curves_csv(scores: Mapping[str, Scores]) -> str:
    rows = [
        (f"{model} {rows}", point["epoch"], round(point[rows], 5))
        for model, own in scores.items()
        for rows in ("training", "validation")
        for point in own.training["curve"]
        if point.get(rows) is not None
    ]
    return as_csv(
        {name: [row[n] for row in rows] for n, name in enumerate(("curve", "epoch", "rmse"))}
    )
