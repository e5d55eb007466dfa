"""The metrics' names, and how each is computed from per-user sums.

A metric is a sum over users divided by a sum over users, so that users can be resampled. Its
per-user form is an array of [2, users]: each user's part of the numerator and of the denominator.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lensfm.core.arrays import Array

PerUser = dict[str, Array]


@dataclass(frozen=True)
class Metric:
    label: str
    group: str
    is_error: bool = False  # lower is better
    finish: Callable[[Any], Any] = np.positive  # applied to the quotient


RATINGS, TEST_ITEMS, CATALOG = "Rating error", "Order of the test items", "Top-N over the catalogue"
METRICS = {
    "rmse": Metric("RMSE", RATINGS, is_error=True, finish=np.sqrt),
    "mae": Metric("MAE", RATINGS, is_error=True),
    "ndcg": Metric("NDCG", TEST_ITEMS),
    "ndcg_at_k": Metric("NDCG", TEST_ITEMS),
    "catalog_ndcg_at_k": Metric("NDCG", CATALOG),
    "catalog_recall_at_k": Metric("Recall", CATALOG),
    "catalog_hit_rate_at_k": Metric("Hit rate", CATALOG),
    "catalog_precision_at_k": Metric("Precision", CATALOG),
    "catalog_mrr_at_k": Metric("MRR", CATALOG),
    "catalog_map_at_k": Metric("MAP", CATALOG),
    "catalog_novelty_at_k": Metric("Novelty", CATALOG),
}


def metric_of(name: str) -> Metric:
    """Return the metric of a name, at any cut-off."""
    return METRICS[re.sub(r"_at_\d+$", "_at_k", name)]


def names_at(cutoffs: Mapping[str, int]) -> list[str]:
    """Return every metric's name, for these endings of `Evaluation.cutoffs`."""
    return list(
        dict.fromkeys(name.replace("_at_k", ending) for ending in cutoffs for name in METRICS)
    )


def value_of(name: str, per_user: Array) -> float | None:
    """Return a metric's value, or None if every user is left out."""
    total, weight = (each.sum() for each in per_user)
    return float(metric_of(name).finish(total / weight)) if weight else None


def mean_over_users(gained: Array, possible: Array) -> Array:
    """Return the per-user form of the mean of gained / possible, without the users who have 0."""
    counted = possible > 0
    return np.array([gained / np.where(counted, possible, 1) * counted, counted], float)


def rating_errors(user: Array, rating: Array, prediction: Array) -> PerUser:
    """Return RMSE and MAE, for users that are numbered from 0 without gaps."""
    errors, counts = prediction - rating, np.bincount(user)
    return {
        "rmse": np.array([np.bincount(user, np.square(errors)), counts]),
        "mae": np.array([np.bincount(user, np.abs(errors)), counts]),
    }
