"""The order in which SGD visits the ratings, and which of them run side by side.

The schedule is DSGD's (Gemulla and others, 2011). Users and items are each cut into n ranges, and
so the ratings into n x n blocks. A stratum is n blocks that share no user and no item.
"""

from itertools import cycle, pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lensfm.core.arrays import Array, indptr_of
from lensfm.core.jit import SparseRows, sparse_rows
from lensfm.core.threads import ordered_map, parallel_map, slices
from lensfm.features.groups import one_hot
from lensfm.features.matrix import BlockMatrix, join_tables
from lensfm.features.names import IMPLICIT_GROUP, SIDES
from lensfm.models.fm.kernels import sgd as kernels
from lensfm.models.fm.sgd_state import RATINGS_IN_A_CALL, RunEpoch, SgdState

RATINGS_IN_A_BLOCK = 20_000  # enough to pay for waking a thread


class RatingBlock(NamedTuple):
    """The ratings of one range of users and one range of items."""

    rows: Array
    targets: Array
    ranges: tuple[int, int]  # numbered through both sides


class Grid:
    """The ratings in n x n blocks, shuffled inside each."""

    def __init__(
        self, state: SgdState, matrix: BlockMatrix, targets: Array, offsets: list[int]
    ) -> None:
        """Cut the ratings. A rating's row in each block's table is shifted by that one's offset."""
        self.rng = state.rng
        self.n = n = 2 * max(1, round((len(targets) / RATINGS_IN_A_BLOCK) ** 0.5 / 2))
        self.range_of = {side: _equal_ranges(matrix.counts(side), n) for side in SIDES}
        parts = self.range_of["user"] * n, self.range_of["item"]
        indptr, rows, targets = _sort_ratings(state, matrix, targets, parts, n**2, offsets)
        self.blocks = [
            RatingBlock(rows[first:end], targets[first:end], (number // n, n + number % n))
            for number, (first, end) in enumerate(pairwise(indptr.tolist()))
        ]

    def strata(self) -> list[list[RatingBlock]]:
        """Return the diagonals of the grid, in a new random order."""
        n, shifts = self.n, self.rng.permutation(self.n).tolist()
        return [[self.blocks[row * n + (row + shift) % n] for row in range(n)] for shift in shifts]


def n_implicit_sums(matrix: BlockMatrix) -> int:
    """Count the columns that the state needs after the matrix's, for histories and audiences."""
    return sum(matrix.blocks[side].n_trained for side in SIDES if matrix.has(IMPLICIT_GROUP[side]))


def plan_epoch(state: SgdState, matrix: BlockMatrix, targets: Array) -> RunEpoch:
    """Sort the ratings for these feature groups, and return the function that runs one epoch."""
    if matrix.groups == ["user", "item"]:
        return _mf_epoch(state, matrix, targets)
    return (_implicit_epoch if n_implicit_sums(matrix) else _fm_epoch)(state, matrix, targets)


def _mf_epoch(state: SgdState, matrix: BlockMatrix, targets: Array) -> RunEpoch:
    grid = Grid(state, matrix, targets, [0, matrix.blocks["user"].width])
    parameters = state.parameters

    def steps(block: RatingBlock) -> float:
        return kernels.mf_steps(block.rows, block.targets, parameters)

    def run() -> float:
        blocks = [block for stratum in grid.strata() for block in stratum]
        return sum(ordered_map(steps, blocks, [block.ranges for block in blocks]))

    return run


def _fm_epoch(state: SgdState, matrix: BlockMatrix, targets: Array) -> RunEpoch:
    """Plan epochs with features that users or items share, such as a genre.

    On a large grid, each range of users or items gets its own copy of those columns, and the copies
    are merged after each stratum. A context is shared by all blocks, and keeps them on one thread.
    """
    grid, table = Grid(state, matrix, targets, _first_rows(matrix)), _stacked_table(matrix)
    replicas = None
    if grid.n > 2 and len(matrix.factor_blocks) == len(SIDES):
        table, replicas = _replicate_shared_columns(state, matrix, grid, table)
    design, parameters = kernels.Design(table, len(matrix.factor_blocks), True), state.parameters

    def steps(block: RatingBlock) -> float:
        return kernels.fm_steps(block.rows, block.targets, design, parameters)

    def run_stratum(blocks: list[RatingBlock]) -> float:
        if replicas is None:
            return sum(map(steps, blocks))
        losses = sum(parallel_map(steps, blocks))
        kernels.merge_replicas(replicas, parameters)
        return losses

    return lambda: sum(map(run_stratum, grid.strata()))


def _replicate_shared_columns(
    state: SgdState, matrix: BlockMatrix, grid: Grid, table: SparseRows
) -> tuple[SparseRows, kernels.Replicas]:
    """Add the copies to the state, and return the table that uses them."""
    ranges, counts = (
        np.concatenate([np.append(of_side(side), 0) for side in SIDES])
        for of_side in (grid.range_of.__getitem__, matrix.counts)
    )
    row = np.repeat(np.arange(len(ranges)), np.diff(table.indptr[: len(ranges) + 1]))
    column = table.indices[: len(row)].astype(np.int64)
    shared = np.flatnonzero((np.bincount(column)[column] > 1) & (counts[row] > 0))
    # Each range's copies are kept together, so that no two threads write to one cache line.
    n_columns = len(state.factors)
    keys = ranges[row[shared]].astype(np.int64) * n_columns + column[shared]
    keys, copy = np.unique(keys, return_inverse=True)
    original, updates = keys % n_columns, np.bincount(copy, counts[row[shared]])
    # A copy gets a part of the column's updates, so it moves faster, and counts for that much less.
    rates = np.minimum(
        1, state.rates[original] * np.bincount(original, updates)[original] / updates
    )
    shares = (state.rates[original] / rates).astype(np.float32)
    copies = (n_columns + np.arange(len(keys))).astype(np.uint32)
    state.copy_columns(original, rates)
    indices = table.indices.copy()
    indices[shared] = copies[copy]
    columns, sizes = np.unique(original, return_counts=True)
    order = np.argsort(original, kind="stable")
    by_column = SparseRows(indptr_of(sizes).astype(np.uint32), copies[order], shares[order])
    return table._replace(indices=indices), kernels.Replicas(by_column, columns)


class ByOwner(NamedTuple):
    """The ratings user by user, or item by item, in the order of `implicit_steps`'s arguments."""

    indptr: Array
    rows: Array
    targets: Array
    sums: kernels.ImplicitSums


def _implicit_epoch(state: SgdState, matrix: BlockMatrix, targets: Array) -> RunEpoch:
    """Plan epochs that go user by user for `history`, item by item for `audience`, or in turns."""
    if matrix.groups == ["user", "history", "item"]:
        design, offsets = None, [0, matrix.blocks["user"].width]
    else:
        design = kernels.Design(_stacked_table(matrix), len(matrix.factor_blocks), False)
        offsets = _first_rows(matrix)
    orders, first_column, first_sum = [], 0, matrix.shape[1]
    for side in SIDES:
        block = matrix.blocks[side]
        for group in (each for each in block.groups if each.name == IMPLICIT_GROUP[side]):
            start = first_column + block.spans[group.name].start
            sums = kernels.ImplicitSums(
                sparse_rows(group.table[: block.n_trained], start), first_sum
            )
            user, item = (
                np.arange(matrix.blocks[s].size, dtype=np.uint32) * (s == side) for s in SIDES
            )
            ratings = _sort_ratings(state, matrix, targets, (user, item), block.n_trained, offsets)
            orders.append(ByOwner(*ratings, sums))
            first_sum += block.n_trained
        first_column += block.width
    turns, parameters = cycle(orders), state.parameters

    def freeze(order: ByOwner) -> None:
        """Compute the other side's sums once, and hold them still for this epoch."""
        first = order.sums.first_column
        state.scalars[first : first + len(order.indptr) - 1] = 0, 0, 0, 1
        kernels.refresh_sums(order.sums, parameters)

    def run() -> float:
        order = next(turns)
        for other in orders:
            if other is not order:
                freeze(other)
        owners = state.rng.permutation(len(order.indptr) - 1)
        calls = np.array_split(owners, len(targets) // RATINGS_IN_A_CALL + 1)
        return sum(kernels.implicit_steps(some, *order, design, parameters) for some in calls)

    return run


def _equal_ranges(counts: Array, n_ranges: int) -> Array:
    """Cut the rows into ranges with about equal numbers of ratings, and return each row's range."""
    middles = np.cumsum(counts) - counts / 2
    return np.minimum(middles * n_ranges // counts.sum(), n_ranges - 1).astype(np.uint32)


def _first_rows(matrix: BlockMatrix) -> list[int]:
    """Return where each block's table starts in `_stacked_table`."""
    return indptr_of(np.array([block.size + 1 for block in matrix.blocks.values()]))[:-1].tolist()


def _sort_ratings(
    state: SgdState,
    matrix: BlockMatrix,
    targets: Array,
    parts: tuple[Array, Array],
    n_groups: int,
    offsets: list[int],
) -> tuple[Array, Array, Array]:
    """Sort the ratings into groups, shuffle each, and return their (indptr, rows, targets).

    A rating's group is the sum of its user's and its item's entry in `parts`.
    """
    blocks = [block.rows.view(np.uint32) for block in matrix.blocks.values()]
    order, indptr = kernels.sort_into_blocks(blocks[0], blocks[1], *parts, n_groups)
    rows, sorted_targets = np.empty((len(order), len(blocks)), np.uint32), np.empty_like(targets)
    seed = int(state.rng.integers(2**62))

    def fill(groups: slice) -> None:
        kernels.shuffle_blocks(order, indptr[groups.start : groups.stop + 1], seed + groups.start)
        part = slice(indptr[groups.start], indptr[groups.stop])
        picked = order[part].astype(np.intp)
        sorted_targets[part] = targets.take(picked)
        for position, offset in enumerate(offsets):
            rows[part, position] = blocks[position].take(picked) + offset

    parallel_map(fill, slices(n_groups, n_groups * 2 * RATINGS_IN_A_BLOCK // len(order) + 1))
    return indptr.astype(np.int64), rows, sorted_targets


def _stacked_table(matrix: BlockMatrix) -> SparseRows:
    """Stack all blocks' tables, with one implicit sum in place of each history and audience."""
    tables, columns, first_column, first_sum = [], [], 0, matrix.shape[1]
    for block in matrix.blocks.values():
        parts = []
        for group in block.groups:
            if group.name == IMPLICIT_GROUP.get(block.name):
                parts.append(one_hot(block.size, block.n_trained))
                columns.append(first_sum + np.arange(block.n_trained))
                first_sum += block.n_trained
            else:
                parts.append(group.table)
                columns.append(first_column + np.arange(len(group.labels)))
            first_column += len(group.labels)
        tables.append(join_tables(parts, block.size + 1))
    table = sparse_rows(sparse.block_diag(tables, format="csr"))
    return table._replace(indices=np.concatenate(columns).astype(np.uint32)[table.indices])
