"""The Bayesian factorization machine (Freudenthaler and others, 2011), by Gibbs sampling."""

from collections.abc import Iterator
from statistics import NormalDist
from typing import Self

import numpy as np
from pydantic import Field

from lensfm.features.matrix import build_matrix
from lensfm.features.names import Selection
from lensfm.interface.training_data import TrainingData
from lensfm.models.fitting.iterative import Epoch, Epochs, Rank
from lensfm.models.fm.base import check_fit_memory, require_ids
from lensfm.models.fm.rating import RatingRecommender
from lensfm.models.fm.scaling import TargetScaling
from lensfm.models.fm.weights import FMWeights

MIN_FLOAT_BUDGET = 20_000_000  # floats in the snapshots, whatever `max_floats_per_rating` says
SMALLEST_RANK = 14  # to which that limit lowers the rank


class Gibbs(RatingRecommender):
    """Prediction: the posterior mean of the FM without the pairs of two features of one block.

    For labels, that is the probit. chain.py has the model and one sweep. The first tenth of the
    sweeps is discarded, or for labels the first quarter.
    """

    rank: Rank = 46
    epochs: Epochs = 200
    snapshots: int = Field(default=6, ge=1, le=1000)
    max_floats_per_rating: float = Field(default=20, gt=0)
    over_relaxation: float = Field(default=1.8, ge=1, lt=2)
    degrees_of_freedom: float = Field(default=50, gt=0)

    def check_features(self, selection: Selection) -> None:
        super().check_features(selection)
        require_ids(selection)

    def resolve(self, data: TrainingData) -> Self:
        """Keep the model in proportion to the data, where many users have few ratings each.

        Such data can't tell many factors apart. So the snapshots fall to 2, and then the rank.
        """
        allowed = max(MIN_FLOAT_BUDGET, self.max_floats_per_rating * len(data.dataset.ratings))
        per_row = int(allowed / (data.n_users + data.n_items))
        snapshots = int(np.clip(per_row // (self.rank + 1), min(2, self.snapshots), self.snapshots))
        rank = min(self.rank, max(SMALLEST_RANK, per_row // snapshots - 1))
        return self.model_copy(update={"snapshots": snapshots, "rank": rank})

    def run(self, data: TrainingData) -> Iterator[Epoch]:
        from lensfm.models.fm.chain import Chain
        from lensfm.models.fm.posterior import Posterior

        matrix = build_matrix(data.dataset, self.features)
        # These factors were fitted to the peak memory on dense and on sparse data.
        vector_bytes = (13 + 7 * self.snapshots) * (self.rank + 2)
        check_fit_memory(matrix, vector_bytes, rating_bytes=64 + 4 * len(matrix.factor_blocks) ** 2)
        ratings = matrix.features.ratings.value
        scaling = TargetScaling.of(ratings)
        if data.dataset.has_labels:
            scaling = TargetScaling(NormalDist().inv_cdf(ratings.mean()), link="probit")
        chain = Chain(
            matrix,
            self.rank,
            scaling.targets(ratings),
            self.seed,
            self.over_relaxation,
            self.degrees_of_freedom,
            probit_intercept=scaling.mean if scaling.link else None,
        )
        burn_in = self.epochs // (4 if scaling.link else 10)  # latent values mix slowly
        posterior = Posterior(chain, self.epochs - burn_in, self.snapshots)

        def weights() -> FMWeights:
            if posterior.recorded:
                return posterior.weights(matrix, scaling)
            present = Posterior(chain, 1, 1)  # during the burn-in, the last draw is all there is
            present.record()
            return present.weights(matrix, scaling)

        for sweep in range(self.epochs):
            error = chain.sweep()
            if sweep >= burn_in:
                posterior.record()
            yield Epoch(scaling.scale * error, weights)
        chain.state.release_ratings()
