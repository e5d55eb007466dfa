"""The small results that are kept in git."""

import json
import re
from collections.abc import Mapping
from itertools import combinations
from typing import Any

from lensfm.core.formatting import as_csv
from lensfm.evaluation.bootstrap import Estimate, verdict
from lensfm.evaluation.metrics import RANKING_METRIC
from lensfm.evaluation.scores import Scores
from lensfm.interface.likelihoods import LIKELIHOODS

Estimates = Mapping[str, Mapping[str, Estimate]]

# The column of curves.csv for each metric by which a fit is followed.
CURVE_COLUMNS = {own.default_metric: own.default_metric for own in LIKELIHOODS.values()} | {
    RANKING_METRIC: "ndcg"
}


def intervals(estimates: Estimates, models: list[str]) -> dict[str, Any]:
    """Return each metric's 95% interval, and the paired differences. Other rows are baselines."""

    def rounded(estimate: Estimate) -> dict[str, Any]:
        low, high = (
            (round(end, 6) for end in estimate.interval) if estimate.interval else [None] * 2
        )
        return {"value": round(estimate.value, 6), "low": low, "high": high}

    differences: dict[str, Any] = {}
    for first, second in combinations(estimates, 2):
        shared = [name for name in estimates[first] if name in estimates[second]]
        if not shared or first not in models:
            continue
        gaps = {name: estimates[second][name] - estimates[first][name] for name in shared}
        differences[f"{second} - {first}"] = {
            name: rounded(gap) | {"verdict": verdict(name, gap)} for name, gap in gaps.items()
        }
    rows = {label: {n: rounded(e) for n, e in own.items()} for label, own in estimates.items()}
    return {
        "models": {label: own for label, own in rows.items() if label in models},
        "baselines": {label: own for label, own in rows.items() if label not in models},
        "differences": differences,
    }


def compact_json(content: Any) -> str:
    """Indent JSON, but keep each estimate on one line."""
    text = json.dumps(content, indent=2, allow_nan=False)
    return re.sub(r'\{\s+"value"[^{}]*\}', lambda found: " ".join(found[0].split()), text) + "\n"


def curves_csv(scores: Mapping[str, Scores]) -> str:
    """Return the learning curves, with a column for each metric that a curve can have."""
    rows = [
        {"curve": f"{model} {rows}", "epoch": point["epoch"]}
        | {CURVE_COLUMNS[own.training["curve_metric"]]: round(point[rows], 5)}
        for model, own in scores.items()
        for rows in ("training", "validation")
        for point in own.training.get("curve", ())
        if point.get(rows) is not None
    ]
    return as_csv(
        {
            name: [row.get(name) for row in rows]
            for name in ("curve", "epoch", *CURVE_COLUMNS.values())
        }
    )
