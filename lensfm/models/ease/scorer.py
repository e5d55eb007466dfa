"""Scores from a fitted item-item matrix."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array, Csr, positions_of
from lensfm.data.relevance import interpolate
from lensfm.features.entities import Entities
from lensfm.interface.histories import Histories
from lensfm.interface.queries import NewUsers, Pairs, Queries
from lensfm.interface.scorer import Contribution, Scorer, predict_by_query

NEGLIGIBLE = 1e-3  # a decayed weight at which a history is cut off
# NumPy's `add.at` holds the GIL, but a smaller job than this is done before Numba is imported.
MANY_QUERIES, MANY_WEIGHTS = 8, 5_000_000


@dataclass(frozen=True, eq=False)
class EaseModel(Scorer):
    """The score of item i is sum_j x_j B_ji, over the items j of the history.

    x_j is the item's preference, times decay^n if n events follow it. Only the largest entries of
    each row of B are kept.
    """

    items: Array  # those of the catalogue that B has a row and a column for
    neighbours: Array  # [rows, kept]: the column of each kept entry
    weights: Array  # [rows, kept], as float16 in units of `unit`
    unit: float
    preferences: list[list[float]]
    decay: float

    def _inputs(self, queries: Queries) -> Histories:
        """Return the histories, with rows of B in place of items and x in place of ratings."""
        history = queries.history if self.decay < 1 else queries.history.distinct()
        decayed = history.decayed(self.decay)
        row = positions_of(self.items, queries.n_items)[history.items.indices]
        x = interpolate(history.values, self.preferences) * decayed * self.unit
        inputs = Histories(Csr(history.items.indptr, row), x)
        return inputs.keep((row != UNKNOWN) & (decayed >= NEGLIGIBLE))

    @cached_property
    def _float32_weights(self) -> Array:
        return self.weights.astype(np.float32)

    @cached_property
    def _neighbour_items(self) -> Array:
        return self.items.take(self.neighbours)

    def _scores(self, queries: Queries, columns: Array, n_columns: int) -> Array:
        """Return xB as [queries, n_columns], where the kept entries of B are in these `columns`."""
        scores = np.zeros((len(queries), n_columns), np.float32)
        inputs = self._inputs(queries)
        weights, x = self._float32_weights, inputs.values.astype(np.float32)
        if len(queries) >= MANY_QUERIES and weights.size >= MANY_WEIGHTS:
            from lensfm.models.ease.kernels import add_rows

            unsigned = columns.view(f"u{columns.itemsize}")
            add_rows(inputs.items.indptr, inputs.items.indices, x, unsigned, weights, scores)
            return scores
        for out, (rows, own) in zip(scores, Histories(inputs.items, x), strict=True):
            terms = weights.take(rows, axis=0) * own[:, None]
            np.add.at(out, columns.take(rows, axis=0).ravel().astype(np.intp), terms.ravel())
        return scores

    def score_items(self, queries: Queries) -> Array:
        return self._scores(queries, self._neighbour_items, queries.n_items)

    def predict(self, pairs: Pairs) -> Array:
        column = positions_of(self.items, max(self.items.max(), pairs.item.max(initial=0)) + 2)

        def look_up(queries: Queries, query: Array, item: Array) -> Array:
            scores = self._scores(queries, self.neighbours, len(self.items))
            return np.where(column[item] == UNKNOWN, 0, scores[query, column[item]])

        return predict_by_query(pairs, look_up, len(self.items))

    def can_personalize(self, queries: Queries) -> Array:
        return queries.has_likes & (self._inputs(queries).items.sizes > 0)

    def similarities(self, items: Array) -> Array:
        """An item's similarities are its row of B."""
        rows = positions_of(self.items, max(self.items.max(), items.max()) + 1)[items]
        similarity = np.full((len(items), self.items.max() + 1), np.nan, np.float32)
        known = np.flatnonzero(rows != UNKNOWN)[:, None]
        similarity[known, self.items] = 0
        weights = self.unit * self.weights[rows[known[:, 0]]].astype(np.float32)
        similarity[known, self.items[self.neighbours[rows[known[:, 0]]]]] = weights
        return similarity

    def explain(self, query: Queries, item: int) -> list[Contribution]:
        ((rows, x),) = self._inputs(query)
        is_target = self.items[self.neighbours[rows]] == item
        terms = (self.weights[rows].astype(float) * is_target).sum(axis=1) * x
        labels = map(query.items.label, self.items[rows].tolist())
        return [Contribution("history", *each) for each in zip(labels, terms.tolist(), strict=True)]

    def fold_in(self, new: NewUsers) -> Scorer:
        return self  # it reads nothing but the history

    def with_items(self, items: Entities, rows: Array) -> Scorer:
        return self

    @property
    def ranks_new_items(self) -> bool:
        return False
