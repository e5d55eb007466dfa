"""The state of stochastic gradient descent, and its epoch over a plain sparse matrix."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from lensfm.core.arrays import Array
from lensfm.core.jit import sparse_rows
from lensfm.core.simd import padded_zeros
from lensfm.core.threads import slices
from lensfm.models.fm.kernels import sgd as kernels
from lensfm.models.fm.scaling import TargetScaling

# Runs one epoch, and returns its sum of squared errors or logistic losses.
RunEpoch = Callable[[], float]

RATINGS_IN_A_CALL = 1 << 20  # few enough for Ctrl-C to be heard
LARGEST_WEIGHT = 1e4  # past this a fit has diverged; below it, no score overflows


class SgdState:
    def __init__(
        self,
        factors: Array,
        rates: Array | float,
        penalty: Array,
        rng: np.random.Generator,
        scaling: TargetScaling,
    ) -> None:
        """Start from these factors. `rates` multiply the learning rate, and `penalty` is L2."""
        n_columns, rank = factors.shape
        self.scaling = scaling
        self.factors = padded_zeros(n_columns, rank)
        self.factors[:, :rank] = factors
        self.scalars = np.zeros((n_columns, 4), np.float32)
        self.rates = np.broadcast_to(np.float32(rates), n_columns)
        self.penalty, self.rng, self.learns_biases = np.asarray(penalty, np.float32), rng, True

    def copy_columns(self, columns: Array, rates: Array) -> None:
        """Append copies of these columns, with these rates."""
        source = np.append(np.arange(len(self.factors)), columns)
        factors = padded_zeros(len(source), self.factors.shape[1])
        factors[:] = self.factors[source]
        self.factors = factors
        self.scalars, self.penalty = self.scalars[source], self.penalty[source]
        self.rates = np.append(self.rates, np.float32(rates))

    def set_rate(self, learning_rate: float) -> None:
        rates = np.float32(learning_rate) * self.rates
        self.scalars[:, kernels.RATE] = rates
        self.scalars[:, kernels.BIAS_RATE] = rates if self.learns_biases else 0
        self.scalars[:, kernels.WEIGHT_DECAY] = np.maximum(1 - rates * self.penalty, 0)

    @property
    def bias(self) -> Array:
        return self.scalars[:, kernels.BIAS]

    @property
    def parameters(self) -> kernels.Parameters:
        scaling = self.scaling
        link = kernels.Link(bool(scaling.link), np.float32(scaling.mean), np.float32(scaling.scale))
        return kernels.Parameters(self.scalars, self.factors, link)

    def is_bounded(self) -> bool:
        extremes = [
            f(each, initial=0) for each in (self.bias, self.factors) for f in (np.min, np.max)
        ]
        return bool(np.abs(extremes).max() < LARGEST_WEIGHT)


def flat_epoch(state: SgdState, blocks: Sequence[sparse.csr_array], targets: Array) -> RunEpoch:
    """Plan epochs of the exact FM on a flat matrix. A second block of columns has no factors."""
    design = kernels.Design(sparse_rows(sparse.block_diag(blocks, format="csr")), 1, True)
    offsets = np.arange(len(blocks)) * len(targets)

    def run() -> float:
        order = state.rng.permutation(len(targets))
        rows, shuffled = (order[:, None] + offsets).astype(np.uint32), targets[order]
        return sum(
            kernels.fm_steps(rows[part], shuffled[part], design, state.parameters)
            for part in slices(len(targets), RATINGS_IN_A_CALL // 16)
        )

    return run
