"""The metrics. Each is a sum over users divided by a sum over users, so users can be resampled."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lensfm.core.arrays import Array
from lensfm.evaluation.evidence import Evidence
from lensfm.evaluation.ndcg import ratio

# For each test user: what they add to the metric's numerator, and to its denominator.
Terms = tuple[Array, Array]


@dataclass(frozen=True)
class Metric:
    terms: Callable[[Evidence], Terms]
    is_error: bool = False  # lower is better, and a model that only ranks has none
    finish: Callable[[Any], Any] = np.positive


def squared_error(evidence: Evidence) -> Terms:
    return evidence.by_user(np.square(evidence.prediction - evidence.rating)), evidence.by_user()


def absolute_error(evidence: Evidence) -> Terms:
    return evidence.by_user(np.abs(evidence.prediction - evidence.rating)), evidence.by_user()


def ndcg(evidence: Evidence, at_random: bool = False) -> Terms:
    lists = evidence.ranked
    discounts = 1 / np.maximum(1, np.log2(lists.ranks))
    return lists.ndcg(lists.at_random if at_random else lists.actual, discounts)


def ndcg_at_k(evidence: Evidence, at_random: bool = False) -> Terms:
    lists = evidence.ranked
    discounts = (lists.ranks <= evidence.k) / np.log2(lists.ranks + 1)
    return lists.ndcg(lists.at_random if at_random else lists.actual, discounts, fewest=2)


def catalog_ndcg_at_k(evidence: Evidence) -> Terms:
    reachable = np.minimum(evidence.catalog.relevant, evidence.k).astype(int)
    return ratio(evidence.catalog.discounted_hits, evidence.summed_discounts[reachable])


def catalog_recall_at_k(evidence: Evidence) -> Terms:
    return ratio(evidence.catalog.hits, evidence.catalog.relevant)


METRICS = {
    "rmse": Metric(squared_error, is_error=True, finish=np.sqrt),
    "mae": Metric(absolute_error, is_error=True),
    "ndcg": Metric(ndcg),
    "ndcg_at_k": Metric(ndcg_at_k),
    "catalog_ndcg_at_k": Metric(catalog_ndcg_at_k),
    "catalog_recall_at_k": Metric(catalog_recall_at_k),
}


def value_of(name: str, terms: Terms | Array) -> float | None:
    """None if every user is left out."""
    total, weight = (each.sum() for each in terms)
    return float(METRICS[name].finish(total / weight)) if weight else None


def measure(evidence: Evidence) -> dict[str, Array]:
    """The terms, as [2, users], of each metric that the model has."""
    return {
        name: np.array(metric.terms(evidence))
        for name, metric in METRICS.items()
        if not (metric.is_error and evidence.model.ranks_only)
    }


def summarise(evidence: Evidence, terms: dict[str, Array]) -> dict[str, float]:
    """One model's entry in metrics/summary.json."""
    model, rows = evidence.model, evidence.rows
    values = {name: value_of(name, each) for name, each in terms.items()}
    values["catalog_coverage"] = evidence.catalog.coverage
    values["ndcg_random"] = value_of("ndcg", ndcg(evidence, at_random=True))
    new_user = model.users.counts_of(rows.user) == 0
    new_item = model.items.counts_of(rows.item) == 0
    counts = {
        "test_rows": len(rows),
        "new_user_rows": new_user.sum(),
        "new_item_rows": new_item.sum(),
        "new_user_or_item_rows": (new_user | new_item).sum(),
        "ndcg_users_left_out": (terms["ndcg"][1] == 0).sum(),
        "ndcg_at_k_users_left_out": (terms["ndcg_at_k"][1] == 0).sum(),
        "catalog_users_left_out": (terms["catalog_ndcg_at_k"][1] == 0).sum(),
    }
    rounded = {name: round(value, 6) for name, value in values.items() if value is not None}
    return rounded | {name: int(count) for name, count in counts.items()}
