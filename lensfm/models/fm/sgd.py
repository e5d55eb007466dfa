"""The factorization machine (Rendle, 2010), by stochastic gradient descent."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from lensfm.core.arrays import Array
from lensfm.core.errors import DivergedError
from lensfm.features.contexts import SESSIONS
from lensfm.features.matrix import BlockMatrix, build_matrix
from lensfm.features.names import IMPLICIT_GROUP, SIDES
from lensfm.interface.training_data import TrainingData
from lensfm.models.fitting.iterative import Epoch, Epochs, Rank
from lensfm.models.fm.base import check_fit_memory
from lensfm.models.fm.rating import RatingRecommender
from lensfm.models.fm.scaling import TargetScaling
from lensfm.models.fm.weights import NO_BIAS, FMWeights, Prior

if TYPE_CHECKING:
    from lensfm.models.fm.sgd_state import RunEpoch, SgdState


class GradientSolver(RatingRecommender):
    """The keys and the loop that `sgd` and `poly2` share."""

    epochs: Epochs = 20
    learning_rate: float = Field(default=0.02, gt=0)
    anneal: bool = True  # from twice the rate down to zero; not with early stopping
    regularization: float = Field(default=0.04, ge=0)
    shrinkage: float = Field(default=4.0, ge=0)

    def penalty(self, updates: Array, scaling: TargetScaling) -> Array:
        """Return each column's L2 penalty at one update, given its updates in an epoch.

        For labels it is in proportion to the loss's curvature, which is small at a low base rate.
        """
        curvature = np.cosh(scaling.mean / 2) ** -2 if scaling.link else 1
        return self.regularization * curvature + self.shrinkage / np.maximum(updates, 1)

    def descend(self, state: "SgdState", run_epoch: "RunEpoch", n_ratings: int) -> Iterator[float]:
        """Run the epochs, and yield the RMSE or log loss of the rows that each met on its way."""
        for epoch in range(1, self.epochs + 1):
            still_ahead = 1 - (epoch - 0.5) / self.epochs
            annealed = self.anneal and not self.early_stopping
            state.set_rate(self.learning_rate * (2 * still_ahead if annealed else 1))
            loss = run_epoch() / n_ratings
            is_scored = self.early_stopping or self.validation_curve or epoch == self.epochs
            if not loss < 1e6 or (is_scored and not state.is_bounded()):
                raise DivergedError(
                    f"diverged in epoch {epoch}; lower learning_rate (now {self.learning_rate:g})"
                )
            yield loss if state.scaling.link else state.scaling.scale * loss**0.5


class SGD(GradientSolver):
    """Prediction: mean + sum_j w_j x_j + sum_{j<l} <v_j, v_l> x_j x_l.

    Loss, for one rating with error e: e^2 / 2 + sum_j penalty_j (w_j^2 + |v_j|^2) / 2, over its
    features j. For a label, the prediction is a logit, and the logistic loss replaces e^2 / 2.
    Update: a step of `learning_rate` against the gradient. With `history` or `audience`, two
    features of one block don't interact, as in SVD++ (Koren, 2008).
    """

    rank: Rank = 32
    init: Literal["normal", "uniform"] = "normal"
    init_std: float = Field(default=0.03, gt=0)
    biases: bool = True
    # A column that many users or items share, such as a genre, would be thrown about by its
    # updates. Its rate is lowered, so that it moves in an epoch as far as with this many of them.
    shared_updates: float = Field(default=100, gt=0)

    def initial_factors(self, n_columns: int, rng: np.random.Generator) -> Array:
        if self.init == "uniform":
            return rng.random((n_columns, self.rank), np.float32)
        return rng.standard_normal((n_columns, self.rank), np.float32) * np.float32(self.init_std)

    def run(self, data: TrainingData) -> Iterator[Epoch]:
        from lensfm.models.fm.schedule import n_implicit_sums, plan_epoch
        from lensfm.models.fm.sgd_state import SgdState

        matrix = build_matrix(data.dataset, self.features)
        check_fit_memory(
            matrix, vector_bytes=12 * (self.rank + 16), rating_bytes=16 + 4 * len(matrix.blocks)
        )
        ratings = matrix.features.ratings.value
        scaling = TargetScaling.of(ratings, self.biases, data.dataset.has_labels)
        rng = np.random.default_rng(self.seed)
        updates, is_shared = (
            np.pad(each, (0, n_implicit_sums(matrix))) for each in _updates(matrix)
        )
        updates[matrix.shape[1] :] = np.inf  # an implicit sum gets no `shrinkage`
        rates = np.where(is_shared, np.minimum(1, self.shared_updates / updates), 1)
        factors = self.initial_factors(len(rates), rng)
        state = SgdState(factors, rates, self.penalty(updates, scaling), rng, scaling)
        state.learns_biases = self.biases

        def weights() -> FMWeights:
            blocks, first = {}, 0
            for name, block in matrix.blocks.items():
                span = slice(first, first := first + block.width)
                factors = state.factors[span, : 0 if name in SESSIONS else self.rank]
                blocks[name] = np.column_stack([state.bias[span], factors])[:, None]
            within_block_pairs = not n_implicit_sums(matrix)
            return FMWeights(matrix, scaling, blocks, self._prior(matrix), within_block_pairs)

        run_epoch = plan_epoch(state, matrix, scaling.targets(ratings))
        for error in self.descend(state, run_epoch, len(ratings)):
            yield Epoch(error, weights)

    def _prior(self, matrix: BlockMatrix) -> Prior:
        """Return the ridge that this descent amounts to: `regularization` * n + a constant."""
        # Few steps from a small start hold a vector back as a ridge of about this size does.
        constant = self.shrinkage + 0.5 / (self.learning_rate * self.epochs)
        slope = max(self.regularization, 1e-6)
        precision = np.full((1, 1 + self.rank), slope)
        precision[0, 0] = slope if self.biases else NO_BIAS
        sessions = [constant for name in SESSIONS if matrix.has(name) and self.biases]
        return Prior(precision, 1.0, constant / slope, sessions)


def _updates(matrix: BlockMatrix) -> tuple[Array, Array]:
    """Return, for each column, how many ratings have it, and whether users or items share it."""
    counts, is_shared = [], []
    for block in matrix.blocks.values():
        by_row = matrix.counts(block.name)
        for group in block.groups:
            table, is_implicit = group.table, group.name in IMPLICIT_GROUP.values()
            sizes = np.diff(table.indptr)[: len(by_row)]
            if is_implicit:  # whose columns are stepped through their sums
                sizes = np.zeros_like(sizes)
            uses = np.bincount(
                table.indices[: sizes.sum()], np.repeat(by_row, sizes), table.shape[1]
            )
            counts.append(np.maximum(uses, 1.0))
            is_id = group.name in (*SIDES, *SESSIONS) and block.n_trained > 1
            is_shared.append(np.full(len(uses), not (is_implicit or is_id)))
    return np.concatenate(counts), np.concatenate(is_shared)
