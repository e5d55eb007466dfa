"""Exact top-N lists for many queries, from a shortlist of the items and a bound on the others."""

from collections.abc import Iterator

import numpy as np

from lensfm.core.arrays import Array, positions_of
from lensfm.core.threads import serial_blas
from lensfm.interface.bounds import ScoreBounds
from lensfm.interface.scorer import query_batches
from lensfm.topn.ranking import Ranker, TopItems, leave_out, map_batches

SAMPLE = 200  # queries, on which a shortlist's length is chosen
LENGTHS = (1 / 32, 1 / 16, 1 / 8, 3 / 16, 1 / 4, 3 / 8)  # as shares of the candidates
# Past these, pruning costs more than it saves.
FEWEST_TO_PRUNE = 2000  # queries
SMALLEST_CATALOGUE = 8000
MOST_SCORED = 0.5  # the share of all scores that are still computed


class Shortlist:
    """Ranks the first `length` of some candidates, and tells where the others can't matter."""

    def __init__(self, ranker: Ranker, bounds: ScoreBounds, candidates: Array, length: int) -> None:
        self.ranker, self.length = ranker, length
        self.is_listed = np.bincount(candidates[:length], minlength=ranker.queries.n_items) > 0
        self.score = bounds.outside(candidates[length:])

    def items_for(self, rows: Array) -> Array:
        """Return the shortlist, and with repeats these queries' own items, which have no bound."""
        candidates, is_listed = self.ranker.candidates, self.is_listed.copy()
        if candidates.repeats:
            own = self.ranker.queries.history.items.take(rows).indices
            is_listed[own] = True if candidates.allowed is None else candidates.allowed[own]
        return np.flatnonzero(is_listed)

    def rank(self, rows: Array) -> tuple[TopItems, Array]:
        """Return these queries' best items, and whether each k-th score is above the bound."""
        ranker, queries, items = self.ranker, self.ranker.queries.take(rows), self.items_for(rows)
        scores, bound = self.score(queries, items)
        scores = np.ascontiguousarray(scores, np.float32)
        column = positions_of(items, queries.n_items)
        for left_out in ranker.left_out(rows):
            leave_out(scores, left_out.map_columns(column))
        own = ranker.capped_repeats(queries)
        own = None if own is None else own.map_columns(column)
        top, top_scores = ranker.candidates.among(items).best(scores, ranker.k, own)
        is_fallback = ~ranker.model.can_personalize(queries)
        is_exact = (top_scores[:, -1] > bound) & ~is_fallback
        return TopItems(rows, items[top], top_scores, is_fallback), is_exact


def _best_shortlist(ranker: Ranker) -> Shortlist | None:
    """Return the shortlist with which a sample of the queries needs the fewest scores."""
    queries, allowed = ranker.queries, ranker.candidates.allowed
    sample = np.linspace(0, len(queries) - 1, SAMPLE).astype(int)
    if (bounds := ranker.model.scorer.score_bounds(queries.take(sample))) is None:
        return None
    candidates = np.arange(queries.n_items) if allowed is None else np.flatnonzero(allowed)
    candidates = candidates[np.argsort(-bounds.typical[candidates], kind="stable")]
    best, least_scored = None, MOST_SCORED
    for length in (int(share * len(candidates)) for share in LENGTHS):
        if ranker.k <= length < least_scored * queries.n_items:
            shortlist = Shortlist(ranker, bounds, candidates, length)
            in_full = 1 - shortlist.rank(sample)[1].mean()
            scored = len(shortlist.items_for(sample)) / queries.n_items + in_full
            if scored < least_scored:
                best, least_scored = shortlist, scored
    return best


def pruned_batches(ranker: Ranker) -> Iterator[TopItems] | None:
    """Rank by a shortlist, or return None if the scorer or the request doesn't suit.

    A query for which the shortlist is not enough is ranked over all items.
    """
    n_queries, n_items = len(ranker.queries), ranker.queries.n_items
    if n_queries < FEWEST_TO_PRUNE or n_items < SMALLEST_CATALOGUE:
        return None
    with serial_blas():
        shortlist = _best_shortlist(ranker)
    if shortlist is None:
        return None

    def work(rows: Array) -> TopItems:
        lists, is_exact = shortlist.rank(rows)
        rest = np.flatnonzero(~is_exact)
        for part in query_batches(len(rest), n_items):
            in_full = ranker.rank_all(rows[rest[part]])
            lists.top[rest[part]], lists.top_scores[rest[part]] = in_full.top, in_full.top_scores
        return lists

    # A batch's own items can make its shortlist as long as the catalogue.
    width = n_items if ranker.candidates.repeats else shortlist.length
    return map_batches(work, query_batches(n_queries, width))
