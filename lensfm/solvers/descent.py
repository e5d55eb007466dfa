"""The state of stochastic gradient descent, and the orders in which it visits the ratings."""

from collections.abc import Callable, Sequence
from itertools import cycle, pairwise

import numpy as np
from scipy import sparse

from lensfm.core.arrays import Array, starts_of
from lensfm.core.threads import ordered_map, parallel_map, slices
from lensfm.features.contexts import SESSIONS
from lensfm.features.groups import POOLED, one_each
from lensfm.features.matrix import BlockMatrix, join_tables
from lensfm.solvers import sgd_kernels as kernels
from lensfm.solvers.sgd_kernels import Csr
from lensfm.solvers.simd import padded_zeros

# Runs one epoch, and returns its sum of squared errors.
Pass = Callable[[], float]

RATINGS_IN_A_CELL = 20_000  # enough to pay for waking a thread
RATINGS_IN_A_CALL = 1 << 20  # few enough for Ctrl-C to be heard


class Descent:
    def __init__(
        self, factors: Array, rates: Array | float, decay: Array, rng: np.random.Generator
    ) -> None:
        """`rates` is each column's share of the learning rate, `decay` its L2 penalty."""
        columns, rank = factors.shape
        self.factors = padded_zeros(columns, rank)
        self.factors[:, :rank] = factors
        self.scalars = np.zeros((columns, 4), np.float32)
        self.rates, self.decay = np.float32(rates), np.float32(rates * decay)
        self.rng, self.learns_biases = rng, True

    def set_rate(self, learning_rate: float) -> None:
        self.scalars[:, kernels.RATE] = learning_rate * self.rates
        self.scalars[:, kernels.BIAS_RATE] = learning_rate * self.learns_biases * self.rates
        self.scalars[:, kernels.KEEP] = np.maximum(1 - learning_rate * self.decay, 0)

    @property
    def bias(self) -> Array:
        return self.scalars[:, kernels.BIAS]

    @property
    def state(self) -> tuple[Array, Array]:
        return self.scalars, self.factors

    def is_finite(self) -> bool:
        """With room to spare, so that no score overflows either."""
        extremes = [
            f(each, initial=0) for each in (self.bias, self.factors) for f in (np.min, np.max)
        ]
        return bool(np.abs(extremes).max() < 1e4)


def _unsigned(table: sparse.csr_array, first_column: int = 0) -> Csr:
    """Numba tests signed indices for wrapping around."""
    columns = (table.indices + first_column).astype(np.uint32)
    return table.indptr.astype(np.uint32), columns, table.data.astype(np.float32, copy=False)


def flat_pass(descent: Descent, blocks: Sequence[sparse.csr_array], targets: Array) -> Pass:
    """The exact FM on a plain sparse matrix. A second block of columns has no factors."""
    table = _unsigned(sparse.block_diag(blocks, format="csr"))
    offsets = np.arange(len(blocks)) * len(targets)

    def run() -> float:
        order = descent.rng.permutation(len(targets))
        rows, shuffled = (order[:, None] + offsets).astype(np.uint32), targets[order]
        return sum(
            kernels.fm_steps(rows[part], shuffled[part], table, 1, True, *descent.state)
            for part in slices(len(targets), RATINGS_IN_A_CALL // 16)
        )

    return run


def stand_ins(matrix: BlockMatrix) -> int:
    """The columns that `block_pass` needs after the matrix's own."""
    return sum(matrix.blocks[side].trained for side in POOLED if matrix.has(POOLED[side]))


def block_pass(descent: Descent, matrix: BlockMatrix, targets: Array) -> Pass:
    if stand_ins(matrix):
        return _pooled_pass(descent, matrix, targets)
    side = 2 * max(1, round((len(targets) / RATINGS_IN_A_CELL) ** 0.5 / 2))
    cells = _bands(matrix.counts("user"), side) * side, _bands(matrix.counts("item"), side)
    only_ids = matrix.groups == ["user", "item"]
    offsets = [0, matrix.blocks["user"].width] if only_ids else _first_rows(matrix)
    starts, rows, targets = _arrange(descent, matrix, targets, cells, side**2, offsets)
    shape = None if only_ids else (_table(matrix), _factor_blocks(matrix), True)

    parts = [slice(*ends) for ends in pairwise(starts.tolist())]
    cell_data = [(rows[part], targets[part]) for part in parts]

    def run() -> float:
        shifts = descent.rng.permutation(side).tolist()
        visits = [(band, (band + shift) % side) for shift in shifts for band in range(side)]
        data = [cell_data[user * side + item] for user, item in visits]
        if shape:  # other features are shared between cells, and threads would race for them
            return sum(kernels.fm_steps(*each, *shape, *descent.state) for each in data)
        touched = [(user, side + item) for user, item in visits]
        return sum(ordered_map(lambda each: kernels.mf_steps(*each, *descent.state), data, touched))

    return run


def _bands(counts: Array, bands: int) -> Array:
    """Runs of neighbouring rows with about equal numbers of ratings."""
    middles = np.cumsum(counts) - counts / 2
    return np.minimum(middles * bands // counts.sum(), bands - 1).astype(np.uint32)


def _factor_blocks(matrix: BlockMatrix) -> int:
    return sum(name not in SESSIONS for name in matrix.blocks)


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
    starts, columns, values = _unsigned(sparse.block_diag(tables, format="csr"))
    return starts, np.concatenate(renumbered).astype(np.uint32)[columns], values


def _pooled_pass(descent: Descent, matrix: BlockMatrix, targets: Array) -> Pass:
    """User by user for `history`, item by item for `audience`; with both, in turns."""
    table, visits = _table(matrix), []
    column, stand_in = 0, matrix.shape[1]
    for side, name in POOLED.items():
        block = matrix.blocks[side]
        for group in (each for each in block.groups if each.name == name):
            members = _unsigned(group.table, column + block.spans[name].start)
            user, item = (
                np.arange(matrix.blocks[s].size, dtype=np.uint32) * (s == side) for s in POOLED
            )
            layout = (user, item), block.trained, _first_rows(matrix)
            runs, rows, arranged = _arrange(descent, matrix, targets, *layout)
            visits.append((runs, members, stand_in, rows, arranged))
            stand_in += block.trained
        column += block.width
    turns = cycle(visits)

    def run() -> float:
        visit = next(turns)
        for runs, members, first, *_ in (other for other in visits if other is not visit):
            descent.scalars[first : first + len(runs) - 1] = 0, 0, 0, 1  # it rests for this epoch
            for owner in range(len(runs) - 1):
                kernels.pool(members, owner, first + owner, *descent.state)
        owners = descent.rng.permutation(len(visit[0]) - 1)
        state = table, _factor_blocks(matrix), False, *descent.state
        calls = np.array_split(owners, len(targets) // RATINGS_IN_A_CALL + 1)
        return sum(kernels.pooled_steps(some, *visit, *state) for some in calls)

    return run
