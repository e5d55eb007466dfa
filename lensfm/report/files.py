"""The small results that are kept in git."""

import json
import re
from collections.abc import Mapping
from itertools import combinations
from typing import Any

from lensfm.core.formatting import as_csv
from lensfm.evaluation.bootstrap import Estimate, verdict
from lensfm.evaluation.scores import Scores

Estimates = Mapping[str, Mapping[str, Estimate]]


def intervals(estimates: Estimates) -> dict[str, Any]:
    """Return each metric's 95% interval, and the paired difference of each two models."""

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


def compact_json(content: Any) -> str:
    """Indent JSON, but keep each estimate on one line."""
    text = json.dumps(content, indent=2, allow_nan=False)
    return re.sub(r'\{\s+"value"[^{}]*\}', lambda found: " ".join(found[0].split()), text) + "\n"


def curves_csv(scores: Mapping[str, Scores]) -> str:
    """Return the learning curves, with a point's value under `rmse` or under `ndcg`."""
    rows = [
        {"curve": f"{model} {rows}", "epoch": point["epoch"]}
        | {own.training["curve_metric"]: round(point[rows], 5)}
        for model, own in scores.items()
        for rows in ("training", "validation")
        for point in own.training.get("curve", ())
        if point.get(rows) is not None
    ]
    return as_csv(
        {name: [row.get(name) for row in rows] for name in ("curve", "epoch", "rmse", "ndcg")}
    )
