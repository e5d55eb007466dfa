"""Alternating least squares."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from lensfm.core.threads import parallel_map
from lensfm.features.matrix import BlockMatrix
from lensfm.model.weights import Prior, Weights
from lensfm.solvers.base import Epoch, Epochs, Rank, StoppableSolver, standardise

# Ridges, as multiples of `regularization`.
BIAS_RIDGE = 0.5
FEATURE_RIDGE = 40
SESSION_RIDGE = 20


class ALS(StoppableSolver):
    """Prediction: the FM less the pairs inside a block.

    Loss: the squared errors, plus `regularization * sqrt(n + 10) * (w**2 / 2 + |v|**2)` for each
    user, item and day with n ratings, and a fixed ridge on the other weights. Update: each vector
    in turn becomes the exact minimum. An unknown id gets what its other features give.
    """

    rank: Rank = 32
    epochs: Epochs = 15
    regularization: float = Field(default=1.15, gt=0)

    def run(self, matrix: BlockMatrix) -> Iterator[Epoch]:
        from lensfm.solvers.alternating import Alternation

        self.check_fits(matrix, 24 * (self.rank + 16), 80)
        targets, intercept, unit = standardise(matrix.features.ratings.value)
        state = Alternation(matrix, self.rank, targets, with_means=False)
        state.start(np.random.default_rng(self.seed), 0.1)
        precision = np.full((1, 1 + self.rank), self.regularization)
        precision[0, 0] *= BIAS_RIDGE
        sessions = [SESSION_RIDGE * self.regularization] * len(state.sessions)
        prior = Prior(precision, 0.5, 10.0, sessions)
        for axis in state.axes.values():
            axis.set_prior(prior)
            axis.group_precision[:] = FEATURE_RIDGE * self.regularization
        for session, each in zip(state.sessions.values(), sessions, strict=True):
            session.precision = each

        def weights() -> Weights:
            return Weights(intercept, unit, state.point_weights(), prior=prior)

        for _ in range(self.epochs):
            for name in state.axes:
                state.solve(name)
            parallel_map(
                lambda a: a.regress(state.size), [a for a in state.axes.values() if a.groups]
            )
            rmse = state.update_residuals()
            state.solve_sessions()
            yield Epoch(unit * rmse, weights)
