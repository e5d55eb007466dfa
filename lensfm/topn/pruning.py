"""Exact top-N without scoring every item, as in LEMP (Teflioudi and others, 2015).

With p and q the means of the query and item vectors, the score <p_u, q_i> is

    <p_u, q> + <p, q_i - q> + <p_u - p, q_i - q>.

The first term is the same for all items, the second for all users, and the third is at most
|p_u - p| |q_i - q| by the Cauchy-Schwarz inequality. Few items come near the top under that bound.
Below, |p_u - p| is called the query's radius.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array, positions_of
from lensfm.core.threads import serial_blas
from lensfm.interface.scorer import query_batches
from lensfm.topn.ranking import Ranker, TopItems, map_batches, top_k

ROUNDING = 1e-4  # of a float32 inner product, at most, as a share of the product of the lengths
SHORTLIST_DIVISORS = (16, 4)  # of the catalogue's size
# Below these, pruning costs more than it saves.
FEWEST_TO_PRUNE = 2000  # queries
SHORTEST = 500  # items on the first shortlist


@dataclass(frozen=True)
class Shortlist:
    """Some of the items, and a bound on the scores of the others."""

    items: Array  # rising
    positions: Array  # of each item of the catalogue among them, or UNKNOWN
    columns: Array  # [width, len(items)]: their vectors
    others_best: Array  # the most that the last two terms reach among the others, for each radius


class ScoreBounds:
    """Chooses shortlists, and bounds the scores of the items that are not on them."""

    def __init__(self, sample: Array, columns: Array) -> None:
        """Take sample query vectors, [queries, width], and all item vectors, [width, items]."""
        self.columns = columns
        self.query_mean, self.item_mean = sample.mean(axis=0), columns.mean(axis=1)
        self.varies = np.ptp(columns, axis=1) > 0  # elsewhere q_i - q is zero
        centred = columns - self.item_mean[:, None]
        self.mean_scores = self.query_mean @ centred
        self.lengths = np.linalg.norm(centred, axis=0)
        self.margin = ROUNDING * (self.lengths.max() + np.linalg.norm(self.item_mean))
        radii = self._radii(sample)
        self.typical_radius, self.radii = np.median(radii), np.linspace(0, 2 * radii.max(), 33)

    def _radii(self, vectors: Array) -> Array:
        return np.asarray(np.linalg.norm((vectors - self.query_mean) * self.varies, axis=1))

    def shortlists(self, candidates: Array, sizes: list[int]) -> list[Shortlist]:
        """Choose, for each size, the candidate items whose bound is highest for a typical query."""
        bounds = (self.mean_scores + self.typical_radius * self.lengths)[candidates]
        ranked = candidates[np.argsort(-bounds, kind="stable")]
        return [self._shortlist(ranked[:size], ranked[size:]) for size in sizes]

    def _shortlist(self, chosen: Array, others: Array) -> Shortlist:
        items, means, lengths = np.sort(chosen), self.mean_scores[others], self.lengths[others]
        best = [np.max(means + radius * lengths, initial=-np.inf) for radius in self.radii]
        positions = positions_of(items, self.columns.shape[1])
        return Shortlist(items, positions, self.columns.take(items, axis=1), np.array(best))

    def outside(self, shortlist: Shortlist, vectors: Array) -> Array:
        """Return, for each query vector, a score that no candidate off the shortlist reaches."""
        # A maximum of straight lines is convex, so interpolating it errs upwards.
        best = np.interp(self._radii(vectors), self.radii, shortlist.others_best, right=np.inf)
        lengths = np.linalg.norm(vectors, axis=1) + np.linalg.norm(self.query_mean)
        return np.asarray(best + vectors @ self.item_mean + self.margin * lengths)


def pruned_batches(ranker: Ranker) -> Iterator[TopItems] | None:
    """Rank by ever longer shortlists, or return None if the scorer or the request doesn't suit.

    A query is done once its k-th score is above the bound on all other items.
    """
    scorer, queries, k = ranker.model.scorer, ranker.queries, ranker.k
    allowed, n_items = ranker.candidates.allowed, queries.n_items
    candidates = np.arange(n_items) if allowed is None else np.flatnonzero(allowed)
    sizes = [n_items // divisor for divisor in SHORTLIST_DIVISORS]
    if len(queries) < FEWEST_TO_PRUNE or sizes[0] < max(SHORTEST, 8 * k) or len(candidates) < k:
        return None
    if ranker.candidates.is_capped:
        return None
    with serial_blas():
        sample = scorer.as_product(queries.take(slice(None, None, len(queries) // 200)))
        if sample is None:
            return None
        bounds = ScoreBounds(*sample)
    shortlists = bounds.shortlists(candidates, sizes)

    def work(rows: Array) -> TopItems:
        own = queries.take(rows)
        product, is_fallback = scorer.as_product(own), ~ranker.model.can_personalize(own)
        assert product
        top, scores = np.empty((len(rows), k), int), np.empty((len(rows), k), np.float32)
        is_done = np.zeros(len(rows), bool)
        for shortlist in shortlists:
            for some in _in_batches(~is_done & ~is_fallback, len(shortlist.items)):
                vectors = product[0][some]
                top[some], scores[some] = _rank_shortlist(ranker, rows[some], vectors, shortlist)
                is_done[some] = scores[some, -1] >= bounds.outside(shortlist, vectors)
        for some in _in_batches(~is_done, n_items):
            batch = ranker.rank_all(rows[some])
            top[some], scores[some] = batch.top, batch.top_scores
        return TopItems(rows, top, scores, is_fallback)

    return map_batches(work, query_batches(len(queries), sizes[0]))


def _in_batches(mask: Array, n_items: int) -> list[Array]:
    positions = np.flatnonzero(mask)
    return [positions[part] for part in query_batches(len(positions), n_items)]


def _rank_shortlist(
    ranker: Ranker, rows: Array, vectors: Array, shortlist: Shortlist
) -> tuple[Array, Array]:
    """Return the best items of a shortlist for these rows' query vectors, and their scores."""
    scores = np.asarray(vectors @ shortlist.columns, np.float32)
    for items in ranker.left_out(rows):
        column = shortlist.positions[items.indices]
        listed = column != UNKNOWN
        scores[items.entry_rows[listed], column[listed]] = -np.inf
    top, top_scores = top_k(scores, ranker.k)
    return shortlist.items[top], top_scores
