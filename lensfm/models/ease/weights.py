"""The closed-form solutions behind `solver: ease`, from a users x items matrix of preferences."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from lensfm.core.arrays import Array
from lensfm.core.progress import progress
from lensfm.core.threads import parallel_map, slices
from lensfm.models.ease.cooccurrences import Cooccurrences, index_events
from lensfm.models.ease.kernels import Events, PairWeights

# Given a range of history items, returns their rows of the item-item matrix B.
Rows = Callable[[slice], Array]
# Given some items, solves exactly for the regression with only those as inputs and targets.
# Other items' events still count toward the distance between two events.
Solver = Callable[[Array], Rows]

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


def _gram_halves(
    events: Events, earlier: Array, later: Array, by_lag: Array, shared: Array
) -> Cooccurrences:
    """Return the H for which the Gram matrix, which has each pair in both orders, is H + H'."""
    weights = PairWeights(earlier, later, np.append(by_lag[0] / 2, by_lag[1:]))
    return Cooccurrences(events, weights, shared)


def _unordered_halves(matrix: sparse.csr_array, shared: Array) -> Cooccurrences:
    by_lag = np.ones(np.diff(matrix.indptr).max())
    return _gram_halves(index_events(matrix), matrix.data, matrix.data, by_lag, shared)


def _inverse_gram(half: Array, ridge: Array) -> Array:
    """Turn H into (H + H' + diag(ridge))^-1, in place."""
    for rows in slices(len(half), BLOCK):
        half[rows, : rows.stop] += half[: rows.stop, rows].T
    half[np.diag_indices_from(half)] += ridge
    invert_in_place(half)
    return half


def _zero_diagonal_solution(inverse_rows: Rows, diagonal: Array) -> Rows:
    def weights(rows: slice) -> Array:
        block = np.divide(inverse_rows(rows), -diagonal, order="C")
        np.fill_diagonal(block[:, rows], 0)
        return block

    return weights


def unordered_solver(preferences: sparse.csr_array, ridge: Array, shared: Array) -> Solver:
    """Minimize |X - XB|^2 + sum_i ridge_i |B_i|^2 with a zero diagonal (Steck, 2019).

    With P = (X'X + diag(ridge))^-1, B_ij = -P_ij / P_jj.
    """
    halves = _unordered_halves(preferences, shared)

    def solve(items: Array) -> Rows:
        if 2 * preferences.shape[0] <= len(items):
            return _solve_by_users(preferences[:, items], ridge[items])
        inverse = _inverse_gram(halves.among(items), ridge[items])
        return _zero_diagonal_solution(inverse.__getitem__, inverse.diagonal())

    return solve


def _solve_by_users(preferences: sparse.csr_array, ridge: Array) -> Rows:
    """Get P from a users x users inverse, by the Woodbury identity, where users are few.

    P = R - R X' K X R, with R = diag(1 / ridge) and K = (X R X' + I)^-1.
    """
    users, root = np.arange(preferences.shape[0]), ridge.astype(np.float32) ** -0.5
    by_item = sparse.csr_array((preferences * root).T)
    kernel = _inverse_gram(_unordered_halves(by_item, users[:0]).among(users), np.ones(len(users)))
    by_item = sparse.csr_array(by_item * root[:, None])
    solved = by_item @ kernel
    diagonal = root**2 - (by_item * solved).sum(axis=1)
    return _zero_diagonal_solution(lambda rows: np.asarray(by_item @ -solved[rows].T).T, diagonal)


def ordered_solver(
    history: sparse.csr_array,
    targets: Array,
    ridge: Array,
    by_lag: Array,
    ahead: Array,
    shared: Array,
) -> Solver:
    """Regress the items that follow each event on the history up to it: B = (Z'Z + R)^-1 Z'Y.

    Each row of `history` is in time order. The row of Z at event t weighs an earlier event e by
    `by_lag[t - e]`, which falls geometrically. The row of Y weighs event t + 1 + n by
    `targets[t + 1 + n] * ahead[n]`. Neither matrix is built: both products are sums over pairs.
    """
    events, x, decay = index_events(history), history.data, by_lag[1]
    following = history.indptr[1:][events.user] - 1 - np.arange(history.nnz)
    # A pair of events is in every later row of Z, with a weight that falls by decay^2 for each.
    later_rows = (1 - decay ** (2.0 * following)) / (1 - decay**2)
    halves = _gram_halves(events, x, x * later_rows, by_lag, shared)
    to_targets = PairWeights(x, targets, np.append(0, np.convolve(by_lag, ahead)))
    crosses = Cooccurrences(events, to_targets, shared)

    def solve(items: Array) -> Rows:
        inverse, cross = _inverse_gram(halves.among(items), ridge[items]), crosses.among(items)
        if np.count_nonzero(cross) < 0.02 * cross.size:
            transposed = sparse.csr_array(sparse.csr_array(cross).T)
            return lambda rows: np.ascontiguousarray((transposed @ inverse[:, rows]).T)
        return lambda rows: inverse[rows] @ cross

    return solve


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
