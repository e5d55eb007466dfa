"""The orders in which gradient descent visits the ratings of a block matrix."""

from collections.abc import Callable
from itertools import cycle, pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lensfm.core.arrays import Array, starts_of
from lensfm.core.threads import ordered_map, parallel_map, slices
from lensfm.features.groups import POOLED, SIDES, one_each
from lensfm.features.matrix import BlockMatrix, join_tables
from lensfm.solvers import sgd_kernels as kernels
from lensfm.solvers.descent import RATINGS_IN_A_CALL, Descent, Pass, unsigned
from lensfm.solvers.sgd_kernels import Csr

RATINGS_IN_A_CELL = 20_000  # enough to pay for waking a thread


class Cell(NamedTuple):
    """The ratings of one band of users and one band of items."""

    rows: Array
    targets: Array
    bands: tuple[int, int]  # numbered through both sides


class Runs(NamedTuple):
    """The ratings user by user, or item by item, as `pooled_steps` takes them."""

    starts: Array
    members: Csr
    first_stand_in: int
    rows: Array
    targets: Array


def stand_ins(matrix: BlockMatrix) -> int:
    """The columns that `block_pass` needs after the matrix's own."""
    return sum(matrix.blocks[side].trained for side in SIDES if matrix.has(POOLED[side]))


def block_pass(descent: Descent, matrix: BlockMatrix, targets: Array) -> Pass:
    if matrix.groups == ["user", "item"]:
        return _mf_pass(descent, matrix, targets)
    return (_pooled_pass if stand_ins(matrix) else _fm_pass)(descent, matrix, targets)


def _mf_pass(descent: Descent, matrix: BlockMatrix, targets: Array) -> Pass:
    """Cells that share no user and no item run side by side."""
    next_order = _grid(descent, matrix, targets, [0, matrix.blocks["user"].width])

    def steps(cell: Cell) -> float:
        return kernels.mf_steps(cell.rows, cell.targets, *descent.state)

    def run() -> float:
        cells = next_order()
        return sum(ordered_map(steps, cells, [cell.bands for cell in cells]))

    return run


def _fm_pass(descent: Descent, matrix: BlockMatrix, targets: Array) -> Pass:
    """On one thread, since all cells share features such as a genre."""
    next_order, table = _grid(descent, matrix, targets, _first_rows(matrix)), _table(matrix)
    blocks = len(matrix.factor_blocks)

    def steps(cell: Cell) -> float:
        return kernels.fm_steps(cell.rows, cell.targets, table, blocks, True, *descent.state)

    return lambda: sum(map(steps, next_order()))


def _pooled_pass(descent: Descent, matrix: BlockMatrix, targets: Array) -> Pass:
    """User by user for `history`, item by item for `audience`; with both, in turns."""
    table, orders = _table(matrix), []
    column, stand_in = 0, matrix.shape[1]
    for side in SIDES:
        block = matrix.blocks[side]
        for group in (each for each in block.groups if each.name == POOLED[side]):
            members = unsigned(group.table, column + block.spans[group.name].start)
            user, item = (
                np.arange(matrix.blocks[s].size, dtype=np.uint32) * (s == side) for s in SIDES
            )
            starts, rows, arranged = _arrange(
                descent, matrix, targets, (user, item), block.trained, _first_rows(matrix)
            )
            orders.append(Runs(starts, members, stand_in, rows, arranged))
            stand_in += block.trained
        column += block.width
    turns = cycle(orders)

    def rest(runs: Runs) -> None:
        """Pool the other side's stand-ins once, and hold them still for this epoch."""
        first, count = runs.first_stand_in, len(runs.starts) - 1
        descent.scalars[first : first + count] = 0, 0, 0, 1
        for owner in range(count):
            kernels.pool(runs.members, owner, first + owner, *descent.state)

    def run() -> float:
        runs = next(turns)
        for other in orders:
            if other is not runs:
                rest(other)
        owners = descent.rng.permutation(len(runs.starts) - 1)
        model = table, len(matrix.factor_blocks), False, *descent.state
        calls = np.array_split(owners, len(targets) // RATINGS_IN_A_CALL + 1)
        return sum(kernels.pooled_steps(some, *runs, *model) for some in calls)

    return run


def _grid(
    descent: Descent, matrix: BlockMatrix, targets: Array, offsets: list[int]
) -> Callable[[], list[Cell]]:
    """Cut the ratings into cells. Each call then gives them by diagonals, in a new order."""
    side = 2 * max(1, round((len(targets) / RATINGS_IN_A_CELL) ** 0.5 / 2))
    bands = _bands(matrix.counts("user"), side) * side, _bands(matrix.counts("item"), side)
    starts, rows, targets = _arrange(descent, matrix, targets, bands, side**2, offsets)
    cells = [
        Cell(rows[first:last], targets[first:last], (n // side, side + n % side))
        for n, (first, last) in enumerate(pairwise(starts.tolist()))
    ]
    return lambda: [
        cells[band * side + (band + shift) % side]
        for shift in descent.rng.permutation(side).tolist()
        for band in range(side)
    ]


def _bands(counts: Array, bands: int) -> Array:
    """Runs of neighbouring rows with about equal numbers of ratings."""
    middles = np.cumsum(counts) - counts / 2
    return np.minimum(middles * bands // counts.sum(), bands - 1).astype(np.uint32)


def _first_rows(matrix: BlockMatrix) -> list[int]:
    """Of each block in `_table`."""
    return starts_of(np.array([block.size + 1 for block in matrix.blocks.values()]))[:-1].tolist()


def _arrange(
    descent: Descent,
    matrix: BlockMatrix,
    targets: Array,
    cells: tuple[Array, Array],
    count: int,
    offsets: list[int],
) -> tuple[Array, Array, Array]:
    """(starts, rows, targets) of the ratings by cell, shuffled in each.

    A rating's cell is the sum of its user's and its item's entry in `cells`.
    """
    blocks = [block.rows.view(np.uint32) for block in matrix.blocks.values()]
    order, starts = kernels.sort_into_cells(blocks[0], blocks[1], *cells, count)
    rows, arranged = np.empty((len(order), len(blocks)), np.uint32), np.empty_like(targets)
    seed = int(descent.rng.integers(2**62))

    def fill(some: slice) -> None:
        kernels.shuffle_cells(order, starts[some.start : some.stop + 1], seed + some.start)
        part = slice(starts[some.start], starts[some.stop])
        picked = order[part].astype(np.intp)
        arranged[part] = targets.take(picked)
        for position, offset in enumerate(offsets):
            rows[part, position] = blocks[position].take(picked) + offset

    parallel_map(fill, slices(count, count * 2 * RATINGS_IN_A_CELL // len(order) + 1))
    return starts.astype(np.int64), rows, arranged


def _table(matrix: BlockMatrix) -> Csr:
    """All blocks' tables, one under another, with a stand-in for each history and audience."""
    tables, renumbered, column, stand_in = [], [], 0, matrix.shape[1]
    for block in matrix.blocks.values():
        parts = []
        for group in block.groups:
            if group.name == POOLED.get(block.name):
                parts.append(one_each(block.size, block.trained))
                renumbered.append(stand_in + np.arange(block.trained))
                stand_in += block.trained
            else:
                parts.append(group.table)
                renumbered.append(column + np.arange(len(group.labels)))
            column += len(group.labels)
        tables.append(join_tables(parts, block.size + 1))
    starts, columns, values = unsigned(sparse.block_diag(tables, format="csr"))
    return starts, np.concatenate(renumbered).astype(np.uint32)[columns], values
