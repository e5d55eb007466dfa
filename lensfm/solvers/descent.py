"""The state of stochastic gradient descent, and its pass over a plain sparse matrix."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from lensfm.core.arrays import Array
from lensfm.core.threads import slices
from lensfm.solvers import sgd_kernels as kernels
from lensfm.solvers.sgd_kernels import Csr
from lensfm.solvers.simd import padded_zeros

# Runs one epoch, and returns its sum of squared errors.
Pass = Callable[[], float]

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


def unsigned(table: sparse.csr_array, first_column: int = 0) -> Csr:
    """Numba tests signed indices for wrapping around."""
    columns = (table.indices + first_column).astype(np.uint32)
    return table.indptr.astype(np.uint32), columns, table.data.astype(np.float32, copy=False)


def flat_pass(descent: Descent, blocks: Sequence[sparse.csr_array], targets: Array) -> Pass:
    """The exact FM on a plain sparse matrix. A second block of columns has no factors."""
    table = unsigned(sparse.block_diag(blocks, format="csr"))
    offsets = np.arange(len(blocks)) * len(targets)

    def run() -> float:
        order = descent.rng.permutation(len(targets))
        rows, shuffled = (order[:, None] + offsets).astype(np.uint32), targets[order]
        return sum(
            kernels.fm_steps(rows[part], shuffled[part], table, 1, True, *descent.state)
            for part in slices(len(targets), RATINGS_IN_A_CALL // 16)
        )

    return run
