"""Every metric by name: those of the likelihoods, and those of rankings."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.errors import LensfmError, suggest
from lensfm.interface.likelihoods import LIKELIHOODS, Likelihood
from lensfm.interface.metric import Metric, Needs

# One model's statistics for each metric; see `Metric`.
Statistics = dict[str, Array]


def _of_test_items() -> Metric:
    group = "Order of the test items"
    return Metric(label="Test-item NDCG", group=group, needs=Needs.SCORES, is_main=True)


def _of_lists(label: str, *depends_on: str, is_main: bool = False) -> Metric:
    return Metric(
        label=label,
        group="Top-N over the catalogue",
        needs=Needs.LISTS,
        is_main=is_main,
        depends_on=("threshold", "repeats", "catalog_users", *depends_on),
    )


METRICS = {name: metric for own in LIKELIHOODS.values() for name, metric in own.metrics.items()} | {
    "ndcg": _of_test_items(),
    "ndcg_at_k": _of_test_items(),
    "catalog_ndcg_at_k": _of_lists("NDCG", is_main=True),
    "catalog_recall_at_k": _of_lists("Recall", "recall_denominator", is_main=True),
    "catalog_hit_rate_at_k": _of_lists("Hit rate"),
    "catalog_precision_at_k": _of_lists("Precision"),
    "catalog_mrr_at_k": _of_lists("MRR"),
    "catalog_map_at_k": _of_lists("MAP"),
    "catalog_discovery_ndcg_at_k": replace(
        _of_lists("Discovery NDCG", is_main=True), needs_training=True
    ),
    "catalog_novelty_at_k": replace(_of_lists("Novelty"), needs_training=True),
}
RANKING_METRIC = "catalog_ndcg_at_k"


def default_metric(likelihood: Likelihood | None) -> str:
    """Return the metric by which a model's settings are chosen."""
    return likelihood.default_metric if likelihood else RANKING_METRIC


def metric_of(name: str) -> Metric:
    """Return the metric of a name, at any cut-off."""
    return METRICS[re.sub(r"_at_\d+$", "_at_k", name)]


def cutoff_of(name: str, cutoffs: Mapping[str, int]) -> int | None:
    """Return the k of a metric's name, given `Evaluation.cutoffs`, or None if it has none."""
    return next((k for ending, k in cutoffs.items() if name.endswith(ending)), None)


def label_of(name: str, cutoffs: Mapping[str, int]) -> str:
    """Return a metric's label with its cut-off, such as "NDCG@10"."""
    k = cutoff_of(name, cutoffs)
    return metric_of(name).label + ("" if k is None else f"@{k}")


def stored_name(name: str, cutoffs: Mapping[str, int]) -> str:
    """Return the name under which a metric is kept: the first cut-off is always spelled `k`."""
    return re.sub(rf"_at_{cutoffs['_at_k']}$", "_at_k", name)


def chosen_names(
    asked: Sequence[str], known: Sequence[str], cutoffs: Mapping[str, int]
) -> list[str]:
    """Return the stored names of the metrics asked for by name or label. Refuse an unknown one."""
    by_label = {label_of(name, cutoffs): name for name in known}
    names = [by_label.get(name) or stored_name(name, cutoffs) for name in asked]
    if "catalog_coverage" in names:
        raise LensfmError(
            "catalog_coverage has no interval; see metrics/summary.json or the report"
        )
    for name in (name for name in names if name not in known):
        raise LensfmError(f"no model has the metric {name!r}; {suggest(name, known)}")
    return names


def is_main(name: str) -> bool:
    """Tell whether a terminal's table, which has room for few metrics, shows this one."""
    return name in METRICS and METRICS[name].is_main


def names_at(cutoffs: Mapping[str, int]) -> list[str]:
    """Return every metric's name, for these endings of `Evaluation.cutoffs`."""
    return list(
        dict.fromkeys(name.replace("_at_k", ending) for ending in cutoffs for name in METRICS)
    )


def value_of(name: str, statistics: Array) -> float | None:
    """Return a metric's value, or None if every user is left out."""
    return metric_of(name).value(statistics)


def mean_over_users(gained: Array, possible: Array) -> Array:
    """Return the statistics of the mean of gained / possible, without the users who have 0."""
    counted = possible > 0
    return np.array([gained / np.where(counted, possible, 1) * counted, counted], float)
