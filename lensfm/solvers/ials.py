"""Matrix factorization for implicit feedback (Hu et al. 2008; Rendle et al. 2021)."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from pydantic import Field

from lensfm.core.arrays import liked_from
from lensfm.core.errors import LensfmError
from lensfm.core.limits import MAX_RANK
from lensfm.core.threads import parallel_map, serial_blas, slices
from lensfm.features.matrix import BlockMatrix
from lensfm.model.weights import Prior, Weights
from lensfm.solvers.base import NO_BIAS, Epoch, Epochs, Solver

# How far a rating is from the lowest liked one, as a share of the scale, and its preference.
PREFERENCES = {-0.75: 0.0, -0.25: 0.4, 0.0: 1.0, 0.25: 1.4}


class ImplicitALS(Solver):
    """Score: `<p_u, q_i>`, which ranks items and is no rating.

    Loss: `(<p, q> - preference)**2` for each rating, `unobserved_weight * <p, q>**2` for every
    pair, and for each user or item with n ratings a ridge in proportion to
    `n + unobserved_weight * partners`. Update: each vector in turn becomes the exact minimum.
    An unknown id has a vector of zero.
    """

    ranks_only: ClassVar[bool] = True

    rank: int = Field(default=62, ge=1, le=MAX_RANK)
    epochs: Epochs = 12
    regularization: float = Field(default=1.0, gt=0)
    unobserved_weight: float = Field(default=0.3, gt=0)

    def run(self, matrix: BlockMatrix) -> Iterator[Epoch]:
        from lensfm.solvers.alternating import Alternation

        if matrix.groups != ["user", "item"]:
            raise LensfmError("ials takes `features: [user, item]`")
        self.check_fits(matrix, 24 * (self.rank + 16), 80)
        ratings, (low, high) = matrix.features.ratings.value, matrix.features.scale
        liked = liked_from(ratings, (low, high))
        knots = [liked + (high - low) * share for share in PREFERENCES]
        levels = list(PREFERENCES.values())
        targets = np.concatenate(
            parallel_map(
                lambda part: np.interp(ratings[part], knots, levels).astype(np.float32),
                slices(len(ratings), 1 << 16),
            )
        )
        state = Alternation(matrix, self.rank, targets, with_means=False)
        state.start(np.random.default_rng(self.seed), 0.1 / self.rank**0.5)
        users, items = state.axes.values()
        # The ridge is a threshold on singular values, so it follows those of noise of this shape.
        mean_ridge = self.regularization * (len(targets) ** 2 / users.rows / items.rows) ** 0.25
        for axis, other in ((items, users), (users, items)):
            offset = self.unobserved_weight * other.rows
            ridge = mean_ridge / (len(targets) / axis.rows + offset)
            precision = np.array([[NO_BIAS] + [ridge] * self.rank])
            prior = Prior(precision, 1.0, offset, [], self.unobserved_weight, [knots, levels])
            axis.set_prior(prior)

        def weights() -> Weights:
            return Weights(0.0, 1.0, state.point_weights(), prior=prior)

        for _ in range(self.epochs):
            for axis, other in ((items, users), (users, items)):
                with serial_blas():
                    axis.shared_gram[:] = self.unobserved_weight * (other.vectors.T @ other.vectors)
                state.solve(axis.block.name)
            yield Epoch(None, weights)
