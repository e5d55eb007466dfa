"""Sums over each user's history: of its pairs of events for the fit, and of its rows of B."""

from typing import NamedTuple

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.jit import entries, kernel


class Events(NamedTuple):
    """Events user by user, with an index of them by item."""

    user: Array
    item: Array
    user_indptr: Array
    item_indptr: Array
    by_item: Array


class PairWeights(NamedTuple):
    """Events e <= f of one user weigh `earlier[e] * later[f] * by_lag[f - e]`.

    Pairs that are further apart than `by_lag` is long weigh nothing.
    """

    earlier: Array
    later: Array
    by_lag: Array


@kernel
def sum_pairs(
    events: Events, weights: PairWeights, items: Array, column: Array, step: int, out: Array
) -> None:
    """Write to `out[n, column[j]]` the weight of the pairs in which item j follows `items[n]`.

    With a `step` of -1, it is those in which j comes first. An item whose column is `out`'s width
    is left out.
    """
    own, other, by_lag = weights
    if step < 0:
        own, other = other, own
    row = np.empty(out.shape[1] + 1, np.float32)
    for n in range(len(items)):
        row[:] = 0
        for position in entries(events.item_indptr, items[n]):
            e = events.by_item[position]
            first, end = events.user_indptr[events.user[e]], events.user_indptr[events.user[e] + 1]
            weight = own[e]
            for lag in range(min(end - e if step > 0 else e + 1 - first, len(by_lag))):
                f = np.uint64(e + step * lag)
                row[column[events.item[f]]] += weight * other[f] * by_lag[lag]
        for j in range(out.shape[1]):
            out[n, j] = row[j]


@kernel
def add_rows(
    indptr: Array, rows: Array, x: Array, columns: Array, weights: Array, out: Array
) -> None:
    """Add to each query's scores x times the kept weights of each row in its history."""
    for query in range(len(out)):
        scores = out[query]
        for n in entries(indptr, query):
            own_columns, own_weights, factor = columns[rows[n]], weights[rows[n]], x[n]
            for k in range(len(own_columns)):
                scores[own_columns[k]] += factor * own_weights[k]
