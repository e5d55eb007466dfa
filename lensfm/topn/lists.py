"""Each user's best items, and the items most like one item."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.errors import LensfmError
from lensfm.interface.queries import Queries
from lensfm.interface.trained import TrainedModel
from lensfm.topn.pruning import pruned_batches
from lensfm.topn.ranking import Candidates, Ranker, TopItems, check_length, ranked_batches


class Recommendations(NamedTuple):
    """One row for each listed item."""

    query: Array
    item: Array
    score: Array
    rank: Array
    fallbacks: Array  # the queries that got the most popular items


def _as_rows(batch: TopItems) -> Recommendations:
    found = batch.top_scores > -np.inf
    query, place = np.nonzero(found)
    scores, fallbacks = batch.top_scores[found].astype(float), batch.rows[batch.is_fallback]
    return Recommendations(batch.rows[query], batch.top[found], scores, place + 1, fallbacks)


def recommend(
    model: TrainedModel, queries: Queries, k: int, candidates: Candidates
) -> Iterator[Recommendations]:
    """Yield each query's best k items, a batch at a time, and at least one batch."""
    ranker = Ranker(model, queries, k, candidates)
    pruned = pruned_batches(ranker)
    yield from map(_as_rows, pruned) if pruned else ranked_batches(ranker, _as_rows)
    if not len(queries):
        none = np.zeros(0, int)
        yield Recommendations(none, none, np.zeros(0), none, none)


def similar_items(model: TrainedModel, item: int, k: int) -> tuple[Array, Array]:
    """Return the k other items that are most like this one, and their similarities."""
    check_length(k)
    similarity = model.scorer.similar_items(item)
    others = np.flatnonzero(~np.isnan(similarity) & (np.arange(len(similarity)) != item))
    if not len(others):
        raise LensfmError(f"the model knows nothing about item {model.items.ids[item]!r}")
    best = others[np.argsort(-similarity[others], kind="stable")[:k]]
    return best, similarity[best].astype(float)
