"""The state of stochastic gradient descent, and the orders in which it visits the ratings."""

from collections.abc import Callable, Sequence
from itertools import cycle

import numpy as np
from scipy import sparse

from lensfm.core.arrays import Array, starts_of
from lensfm.core.threads import parallel_map, slices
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
        """For each column: its first factors, its share of the rate, its L2 penalty at an update."""
        columns, rank = factors.shape
        self.factors = padded_zeros(columns, rank)
        self.factors[:, :rank] = factors
        self.scalars = np.zeros((columns, 4), np.float32)
        self.rates, self.decay, self.rng = rates, decay, rng
        self.learns_biases = True

    def set_rate(self, learning_rate: float) -> None:
        rates = learning_rate * self.rates
        self.scalars[:, kernels.RATE] = rates
        self.scalars[:, kernels.BIAS_RATE] = rates * self.learns_biases
        self.scalars[:, kernels.KEEP] = np.maximum(1 - rates * self.decay, 0)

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

    def seed(self) -> int:
        return int(self.rng.integers(2**63))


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
    users, items = matrix.blocks["user"], matrix.blocks["item"]
    features = matrix.features
    side = 2 * max(1, round((len(targets) / RATINGS_IN_A_CELL) ** 0.5 / 2))
    bands = _bands(features.user_counts, side) * side, _bands(features.item_counts, side)
    order, starts = kernels.shuffled_cells(users.rows, items.rows, *bands, side**2, descent.seed())
    targets = targets.take(order)
    only_ids = matrix.groups == ["user", "item"]
    if only_ids:
        rows = _rows(matrix, order, [0, users.width])
    else:
        rows, table = _rows(matrix, order), _table(matrix)

    def run_cell(cell: int) -> float:
        part = slice(starts[cell], starts[cell + 1])
        if only_ids:
            return kernels.mf_steps(rows[part], targets[part], *descent.state)
        shape = table, _factor_blocks(matrix), True
        return kernels.fm_steps(rows[part], targets[part], *shape, *descent.state)

    def run() -> float:
        # Cells of a diagonal share no user or item. Other features are shared, and would race.
        mapper = parallel_map if only_ids else map
        errors: list[float] = []
        for shift in descent.rng.permutation(side).tolist():
            errors += mapper(
                run_cell, [band * side + (band + shift) % side for band in range(side)]
            )
        return sum(errors)

    return run


def _bands(counts: Array, bands: int) -> Array:
    """Runs of neighbouring rows with about equal numbers of ratings."""
    middles = np.cumsum(counts) - counts / 2
    return np.minimum(middles * bands // counts.sum(), bands - 1).astype(np.int32)


def _factor_blocks(matrix: BlockMatrix) -> int:
    return sum(name not in SESSIONS for name in matrix.blocks)


def _rows(matrix: BlockMatrix, order: Array, offsets: Sequence[int] | None = None) -> Array:
    """Each rating's row in each block, counted through all the blocks' tables."""
    blocks = list(matrix.blocks.values())
    offsets = offsets or starts_of(np.array([block.size + 1 for block in blocks])).tolist()
    rows = np.empty((len(order), len(blocks)), np.uint32)

    def fill(part: slice) -> None:
        for position, block in enumerate(blocks):
            rows[part, position] = block.rows.take(order[part]) + offsets[position]

    parallel_map(fill, slices(len(order), 1 << 16))
    return rows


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
            cells = np.arange(block.size, dtype=np.int32), np.zeros(block.size, np.int32)
            order, runs = kernels.shuffled_cells(
                block.rows, block.rows, *cells, block.trained, descent.seed()
            )
            visits.append((runs, members, stand_in, _rows(matrix, order), targets.take(order)))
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
