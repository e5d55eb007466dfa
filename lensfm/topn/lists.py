"""Each user's best items, the items most like each item, and an item's best users."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.threads import slices
from lensfm.data.interactions import Interactions
from lensfm.interface.queries import Queries
from lensfm.interface.scorer import query_batches
from lensfm.interface.trained import TrainedModel
from lensfm.topn.pruning import pruned_batches
from lensfm.topn.ranking import (
    Candidates,
    Ranker,
    TopItems,
    check_length,
    map_batches,
    ranked_batches,
)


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


def _cosine_scales(model: TrainedModel) -> Array | None:
    """Return a factor on each item's cosines, which is below 1 only for an item without rows.

    Such an item's vector is predicted from its attributes. Where they say little it is short, and
    yet points at the middle of many other items. So it counts as being of the usual length.
    """
    is_new = model.item_counts == 0
    if not is_new.any() or (vectors := model.scorer.item_factors) is None:
        return None
    lengths = np.pad(np.linalg.norm(vectors, axis=1), (0, len(is_new)))[: len(is_new)]
    shares = np.clip(lengths / (np.median(lengths[~is_new]) or 1), 1e-6, 1)
    return np.where(is_new, shares, 1).astype(np.float32)


def similar_items(
    model: TrainedModel, items: Array, k: int, candidates: Candidates
) -> Iterator[Recommendations]:
    """Yield the k others that are most like each of these items. `query` counts through them."""
    check_length(k)
    n_items, scales = len(model.items), _cosine_scales(model)

    def work(rows: Array) -> Recommendations:
        known = model.scorer.similarities(items[rows])
        scores = np.full((len(rows), n_items), -np.inf, np.float32)
        np.fmax(known, -np.inf, out=scores[:, : known.shape[1]])  # which turns NaN into -inf
        if scales is not None:
            scores *= np.outer(scales[items[rows]], scales)
        scores[np.arange(len(rows)), items[rows]] = -np.inf
        is_unknown = scores.max(axis=1) == -np.inf
        return _as_rows(TopItems(rows, *candidates.best(scores, k), is_unknown))

    return map_batches(work, query_batches(len(items), n_items))


def best_users(
    model: TrainedModel, item: int, k: int, allowed: Array, context: dict[str, Array]
) -> tuple[Array, Array]:
    """Return the k allowed users with the highest scores for an item, and those scores.

    Users about whom the model knows nothing are left out, since they would all tie.
    """
    check_length(k)
    users = np.flatnonzero(allowed)
    served = [model.can_personalize(model.queries(users[p])) for p in slices(len(users), 1 << 14)]
    users = users[np.concatenate([np.zeros(0, bool), *served])]
    if not len(users):
        return users, np.zeros(0)
    codes = {name: np.full(len(users), code[0]) for name, code in context.items()}
    rows = Interactions(users, np.full(len(users), item), np.zeros(len(users)), None, codes)
    scores = model.scorer.predict(model.pairs(rows))
    best = np.argsort(-scores, kind="stable")[:k]
    return users[best], scores[best]
