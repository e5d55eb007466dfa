"""How often each two items are in one history, for all items or for one block after another."""

import numpy as np
from scipy import sparse

from lensfm.core.arrays import UNKNOWN, Array, indptr_of, positions_of, stable_order
from lensfm.core.threads import parallel_map, slices
from lensfm.models.ease.kernels import Events, PairWeights, sum_pairs

ROWS_IN_A_TASK = 64


def index_events(matrix: sparse.csr_array) -> Events:
    """Index the entries of a matrix of [users, items]."""
    return Events(
        user=np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr)),
        item=matrix.indices.astype(np.uint32),
        user_indptr=matrix.indptr.astype(np.int64),
        item_indptr=indptr_of(np.bincount(matrix.indices, minlength=matrix.shape[1])),
        by_item=stable_order(matrix.indices).astype(np.int32),
    )


class Cooccurrences:
    """The matrix whose entry (i, j) sums the weights of the pairs of events of i and then j.

    Popular items have most of the pairs, and are in most blocks. So the entries among the `shared`
    items are summed once and kept.
    """

    def __init__(self, events: Events, weights: PairWeights, shared: Array) -> None:
        self.events, self.n_items = events, len(events.item_indptr) - 1
        self.weights = PairWeights(*(each.astype(np.float32, copy=False) for each in weights))
        self.position, self.kept = positions_of(shared, self.n_items), self._sum(shared, shared, 1)

    def _sum(self, rows: Array, columns: Array, step: int) -> Array:
        column = np.full(self.n_items, len(columns), np.uint32)
        column[columns] = np.arange(len(columns))
        out = np.empty((len(rows), len(columns)), np.float32)
        parallel_map(
            lambda part: sum_pairs(self.events, self.weights, rows[part], column, step, out[part]),
            slices(len(rows), ROWS_IN_A_TASK),
        )
        return out

    def among(self, items: Array) -> Array:
        """Return the entries of these items, as [items, items]."""
        position = self.position[items]
        shared, rest = np.flatnonzero(position != UNKNOWN), np.flatnonzero(position == UNKNOWN)
        if not len(shared):
            return self._sum(items, items, 1)
        out = np.empty((len(items), len(items)), np.float32)
        out[rest] = self._sum(items[rest], items, 1)
        out[np.ix_(shared, rest)] = self._sum(items[rest], items[shared], -1).T
        out[np.ix_(shared, shared)] = self.kept[position[shared]].take(position[shared], axis=1)
        return out
