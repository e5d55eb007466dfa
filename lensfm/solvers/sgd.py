"""The factorization machine, by stochastic gradient descent."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from lensfm.core.arrays import Array
from lensfm.core.errors import DivergedError
from lensfm.features.contexts import SESSIONS
from lensfm.features.groups import POOLED, SIDES
from lensfm.features.matrix import BlockMatrix
from lensfm.model.weights import Prior, Weights
from lensfm.solvers.base import NO_BIAS, Epoch, Epochs, Rank, StoppableSolver, standardise

if TYPE_CHECKING:
    from lensfm.solvers.descent import Descent, Pass

# A column that many users or items share, such as a genre, would be thrown about by its updates.
# Its rate is lowered, so that it moves in an epoch as far as with this many of them.
SHARED_UPDATES = 100


class GradientSolver(StoppableSolver):
    """The keys and the loop that `sgd` and `poly2` share."""

    epochs: Epochs = 20
    learning_rate: float = Field(default=0.02, gt=0)
    anneal: bool = True  # from twice the rate down to zero; not with early stopping
    regularization: float = Field(default=0.04, ge=0)
    shrinkage: float = Field(default=4.0, ge=0)

    def decay(self, updates: Array) -> Array:
        """Each column's L2 penalty at one update, given its updates in an epoch."""
        return self.regularization + self.shrinkage / np.maximum(updates, 1)

    def descend(self, descent: "Descent", one_pass: "Pass", ratings: int) -> Iterator[float]:
        """Each epoch's running RMSE."""
        for epoch in range(1, self.epochs + 1):
            still_ahead = 1 - (epoch - 0.5) / self.epochs
            annealed = self.anneal and not self.early_stopping
            descent.set_rate(self.learning_rate * (2 * still_ahead if annealed else 1))
            squared_error = one_pass()
            in_use = self.early_stopping or epoch == self.epochs  # only then are weights taken
            if not squared_error < 1e6 * ratings or (in_use and not descent.is_finite()):
                raise DivergedError(
                    f"diverged in epoch {epoch}; lower learning_rate (now {self.learning_rate:g})"
                )
            yield (squared_error / ratings) ** 0.5


class SGD(GradientSolver):
    """Prediction: `mean + sum_j w_j x_j + sum_{j<l} <v_j, v_l> x_j x_l`.

    Loss, for one rating with error e: `e**2 / 2 + sum_j decay_j * (w_j**2 + |v_j|**2) / 2`, over
    its features j. Update: a step of `learning_rate` against the gradient. With `history` or
    `audience`, pairs inside a block are left out. A column that training never saw adds nothing.
    """

    rank: Rank = 32
    init: Literal["normal", "uniform"] = "normal"
    init_std: float = Field(default=0.03, gt=0)
    biases: bool = True

    def first_factors(self, columns: int, rng: np.random.Generator) -> Array:
        if self.init == "uniform":
            return rng.random((columns, self.rank), np.float32)
        return rng.standard_normal((columns, self.rank), np.float32) * np.float32(self.init_std)

    def run(self, matrix: BlockMatrix) -> Iterator[Epoch]:
        from lensfm.solvers.descent import Descent
        from lensfm.solvers.visits import block_pass, stand_ins

        self.check_fits(matrix, 12 * (self.rank + 16), 16 + 4 * len(matrix.blocks))
        targets, intercept, unit = standardise(matrix.features.ratings.value, self.biases)
        rng = np.random.default_rng(self.seed)
        # Each stand-in for a history counts as a column with many ratings.
        updates, shared = (np.pad(each, (0, stand_ins(matrix))) for each in _updates(matrix))
        updates[matrix.shape[1] :] = np.inf
        rates = np.where(shared, np.minimum(1, SHARED_UPDATES / updates), 1)
        descent = Descent(self.first_factors(len(rates), rng), rates, self.decay(updates), rng)
        descent.learns_biases = self.biases

        def weights() -> Weights:
            blocks, first = {}, 0
            for name, block in matrix.blocks.items():
                span = slice(first, first := first + block.width)
                factors = descent.factors[span, : 0 if name in SESSIONS else self.rank]
                blocks[name] = np.column_stack([descent.bias[span], factors])[:, None]
            inner_pairs = not any(map(matrix.has, POOLED.values()))
            return Weights(intercept, unit, blocks, inner_pairs, prior=self._prior(matrix))

        for rmse in self.descend(descent, block_pass(descent, matrix, targets), len(targets)):
            yield Epoch(unit * rmse, weights)

    def _prior(self, matrix: BlockMatrix) -> Prior:
        # Few steps from a small start hold a vector back as a ridge of about this size does.
        constant = self.shrinkage + 0.5 / (self.learning_rate * self.epochs)
        slope = max(self.regularization, 1e-6)
        precision = np.full((1, 1 + self.rank), slope)
        precision[0, 0] = slope if self.biases else NO_BIAS
        sessions = [constant for name in SESSIONS if matrix.has(name) and self.biases]
        return Prior(precision, 1.0, constant / slope, sessions)


def _updates(matrix: BlockMatrix) -> tuple[Array, Array]:
    """For each column: how many ratings have it, and whether users or items share it."""
    counts, shared = [], []
    for block in matrix.blocks.values():
        by_row = matrix.counts(block.name)
        for group in block.groups:
            table, pooled = group.table, group.name in POOLED.values()
            sizes = np.diff(table.indptr)[: len(by_row)] * (not pooled)
            uses = np.bincount(
                table.indices[: sizes.sum()], np.repeat(by_row, sizes), table.shape[1]
            )
            counts.append(np.maximum(uses, 1.0))
            shared.append(np.full(len(uses), not pooled and group.name not in (*SIDES, *SESSIONS)))
    return np.concatenate(counts), np.concatenate(shared)
