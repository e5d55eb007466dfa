"""What the report shows beside the metrics: floors, breakdowns and sample lists."""

from typing import Any

import numpy as np

from lensfm.core.arrays import Array
from lensfm.evaluation.evidence import Evidence
from lensfm.evaluation.metrics import ndcg, ndcg_at_k, value_of
from lensfm.ranking import top_items

COUNT_BINS = {"0": 0, "1-4": 1, "5-19": 5, "20-49": 20, "50-149": 50, "150-499": 150, "500+": 500}
CALIBRATION_BINS = 10
# For a point of a chart: ratings, and users or items.
FEWEST_ROWS = 20
FEWEST_MEMBERS = 10
SAMPLE_QUANTILES = (0.1, 0.5, 0.9)  # of users' activity
SAMPLE_LENGTH = 5


def diagnose(evidence: Evidence, training_mean: float) -> dict[str, Any]:
    model, rows = evidence.model, evidence.rows
    found: dict[str, Any] = {
        "floors": _floors(evidence, training_mean),
        "samples": _samples(evidence),
    }
    if model.ranks_only:
        return found
    squares = np.square(evidence.prediction - evidence.rating)
    for name, side, own in (
        ("by_user", model.users, rows.user),
        ("by_item", model.items, rows.item),
    ):
        bins = np.digitize(side.counts_of(own), list(COUNT_BINS.values())) - 1
        members = np.bincount(np.digitize(side.counts, list(COUNT_BINS.values())) - 1)
        found[name] = [
            [place, mean**0.5]
            for place, mean in _means(bins, squares).items()
            if not place or members[place] >= FEWEST_MEMBERS
        ]
    bins = np.digitize(evidence.prediction, np.linspace(*model.scale, CALIBRATION_BINS + 1)[1:-1])
    predicted, actual = _means(bins, evidence.prediction), _means(bins, evidence.rating)
    return found | {"calibration": [[predicted[place], actual[place]] for place in predicted]}


def _means(bins: Array, values: Array) -> dict[int, float]:
    sizes, sums = np.bincount(bins), np.bincount(bins, values)
    return {int(n): float(sums[n] / sizes[n]) for n in np.flatnonzero(sizes >= FEWEST_ROWS)}


def _floors(evidence: Evidence, training_mean: float) -> dict[str, float | None]:
    """Of predicting the training mean, and the expected value of a random order."""
    errors = evidence.rating - training_mean
    model, relevant = evidence.model, evidence.catalog.relevant
    rated = model.users.counts_of(evidence.model_rows)[relevant > 0]
    relevant = relevant[relevant > 0]
    candidates = np.maximum(len(model.items.entities) - rated, relevant)
    length, ideal = np.minimum(candidates, evidence.k), evidence.summed_discounts
    gained = relevant / candidates * ideal[length.astype(int)]
    catalog_ndcg = gained / ideal[np.minimum(relevant, evidence.k).astype(int)]
    return {
        "rmse": float(np.sqrt(np.square(errors).mean())),
        "mae": float(np.abs(errors).mean()),
        "ndcg": value_of("ndcg", ndcg(evidence, at_random=True)),
        "ndcg_at_k": value_of("ndcg_at_k", ndcg_at_k(evidence, at_random=True)),
        "catalog_ndcg_at_k": float(catalog_ndcg.mean()) if len(rated) else None,
        "catalog_recall_at_k": float((length / candidates).mean()) if len(rated) else None,
    }


def _samples(evidence: Evidence) -> list[dict[str, Any]]:
    users, items = evidence.model.users, evidence.model.items.entities
    rows = evidence.rows
    by_activity = np.argsort(users.counts[: users.trained], kind="stable")
    chosen = by_activity[np.unique((np.array(SAMPLE_QUANTILES) * users.trained).astype(int))]
    owner, listed, _, _ = top_items(evidence.model, chosen, SAMPLE_LENGTH)
    samples = []
    for position, user in enumerate(chosen.tolist()):
        liked = rows.item[(rows.user == user) & (rows.value >= evidence.threshold)]
        top = [
            {"title": items.titles[item] or items.ids[item], "liked": item in liked}
            for item in listed[owner == position].tolist()
        ]
        samples.append(
            {"user": users.entities.ids[user], "ratings": int(users.counts[user]), "top": top}
        )
    return samples
