"""The closed-form solutions behind `solver: ease`, from a users x items matrix of preferences."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from lensfm.core.arrays import Array, indptr_of, stable_order
from lensfm.core.progress import progress
from lensfm.core.threads import parallel_map, slices
from lensfm.models.ease.kernels import EventPairs, add_cooccurrences

# Given a range of history items, returns their rows of the item-item matrix B.
Rows = Callable[[slice], Array]

BLOCK = 256  # rows that one thread takes at a time


def invert_in_place(matrix: Array) -> None:
    """Invert a symmetric positive definite matrix, by block Gauss-Jordan elimination.

    LAPACK's threads would make the last bits depend on their number. Only the lower triangle is
    updated, which halves the work, and it ends as minus the inverse.
    """
    blocks = slices(len(matrix), BLOCK)
    for pivot in progress(blocks, len(blocks), "inverting"):
        column = np.vstack([matrix[pivot, : pivot.start].T, matrix[pivot.start :, pivot]])
        inverse = np.linalg.inv(column[pivot])
        inverse = (inverse + inverse.T) / 2

        def eliminate(
            rows: slice, pivot: slice = pivot, column: Array = column, inverse: Array = inverse
        ) -> None:
            factors = column[rows] @ inverse
            if rows != pivot:
                matrix[rows, : rows.stop] -= factors @ column[: rows.stop].T
                matrix[rows, pivot] = factors

        parallel_map(eliminate, blocks[::-1])
        matrix[pivot, : pivot.start] = matrix[: pivot.start, pivot].T
        matrix[pivot, pivot] = -inverse
    for rows in blocks:
        matrix[rows, : rows.stop] *= -1
        matrix[: rows.start, rows] = matrix[rows, : rows.start].T


def _cooccurrences(events: sparse.csr_array, later: Array, by_lag: Array) -> Array:
    """Sum `events.data[e] * later[f] * by_lag[f - e]` over each user's pairs: [items, items]."""
    n_items, item = events.shape[1], events.indices.astype(np.uint32)
    history_end = np.repeat(events.indptr[1:].astype(np.int32), np.diff(events.indptr))
    weights = (each.astype(np.float32, copy=False) for each in (events.data, later, by_lag))
    pairs = EventPairs(item, history_end, *weights)
    indptr = indptr_of(np.bincount(events.indices, minlength=n_items))
    by_item = stable_order(events.indices).astype(np.int32)
    out = np.zeros((n_items, n_items), np.float32)
    parallel_map(
        lambda rows: add_cooccurrences(rows.start, indptr, by_item, pairs, out[rows]),
        slices(n_items, BLOCK // 4),
    )
    return out


def _inverse_gram(events: sparse.csr_array, later: Array, by_lag: Array, ridge: Array) -> Array:
    """Return (G + diag(ridge))^-1, where G sums the pairs of events in both of their orders."""
    gram = _cooccurrences(events, later, np.append(by_lag[0] / 2, by_lag[1:]))
    for rows in slices(len(gram), BLOCK):
        gram[rows, : rows.stop] += gram[: rows.stop, rows].T
    gram[np.diag_indices_from(gram)] += ridge
    invert_in_place(gram)
    return gram


def unordered_weights(preferences: sparse.csr_array, ridge: Array) -> Rows:
    """Minimize |X - XB|^2 + sum_i ridge_i |B_i|^2 with a zero diagonal (Steck, 2019).

    With P = (X'X + diag(ridge))^-1, B_ij = -P_ij / P_jj. Where there are far fewer users than
    items, P comes from the inverse of a users x users matrix, by the Woodbury identity.
    """
    n_users, n_items = preferences.shape
    if 2 * n_users > n_items:
        longest = np.diff(preferences.indptr).max()
        inverse = _inverse_gram(preferences, preferences.data, np.ones(longest), ridge)
        diagonal, inverse_rows = inverse.diagonal(), inverse.__getitem__
    else:
        # P = R - R X' K X R, with R = diag(1 / ridge) and K = (X R X' + I)^-1.
        root = ridge.astype(np.float32) ** -0.5
        by_item = sparse.csr_array((preferences * root).T)
        longest = np.diff(by_item.indptr).max()
        kernel = _inverse_gram(by_item, by_item.data, np.ones(longest), np.ones(n_users))
        by_item = sparse.csr_array(by_item * root[:, None])
        solved = by_item @ kernel
        diagonal = root**2 - (by_item * solved).sum(axis=1)

        def inverse_rows(rows: slice) -> Array:  # type: ignore[misc]
            return np.asarray(by_item @ -solved[rows].T).T

    def weights(rows: slice) -> Array:
        block = np.divide(inverse_rows(rows), -diagonal, order="C")
        np.fill_diagonal(block[:, rows], 0)
        return block

    return weights


def ordered_weights(
    events: sparse.csr_array, targets: Array, ridge: Array, by_lag: Array, ahead: Array
) -> Rows:
    """Regress the items that follow each event on the history up to it: B = (Z'Z + R)^-1 Z'Y.

    Each row of `events` is in time order. The row of Z at event t weighs an earlier event e by
    `by_lag[t - e]`, which falls geometrically. The row of Y weighs event t + 1 + n by
    `targets[t + 1 + n] * ahead[n]`. Neither matrix is built: both products are sums over pairs.
    """
    decay = by_lag[1]
    following = np.repeat(events.indptr[1:], np.diff(events.indptr)) - 1 - np.arange(events.nnz)
    # A pair of events is in every later row of Z, with a weight that falls by decay^2 for each.
    later_rows = (1 - decay ** (2.0 * following)) / (1 - decay**2)
    inverse = _inverse_gram(events, events.data * later_rows, by_lag, ridge)
    cross = _cooccurrences(events, targets, np.append(0, np.convolve(by_lag, ahead)))
    if np.count_nonzero(cross) < 0.02 * cross.size:
        transposed = sparse.csr_array(sparse.csr_array(cross).T)
        return lambda rows: np.ascontiguousarray((transposed @ inverse[:, rows]).T)
    return lambda rows: inverse[rows] @ cross


def largest_weights(weights: Rows, n_rows: int, n_items: int, kept: int) -> tuple[Array, Array]:
    """Return the columns and values of the entries of the first rows that are largest in size."""
    dropped = n_items - kept

    def prune(rows: slice) -> tuple[Array, Array]:
        block = weights(rows)
        # A size's leading bits and the column make one key, and NumPy partitions keys fastest.
        keys = block.view(np.uint32) << 1 & 0xFFFF0000 | np.arange(n_items, dtype=np.uint32)
        keys.partition(dropped, axis=1)
        columns = np.sort(keys[:, dropped:].astype(np.uint16), axis=1)
        return columns, np.take_along_axis(block, columns, axis=1)

    columns, values = zip(*parallel_map(prune, slices(n_rows, BLOCK // 4)), strict=True)
    return np.concatenate(columns), np.concatenate(values)
