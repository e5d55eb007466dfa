"""The FM by alternating least squares (Zhou and others, 2008)."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from lensfm.core.threads import parallel_map
from lensfm.features.encoded import EncodedDataset
from lensfm.features.matrix import build_matrix
from lensfm.features.names import Selection
from lensfm.interface.training_data import TrainingData
from lensfm.models.fitting.iterative import Epoch, Epochs, Rank
from lensfm.models.fm.base import check_fit_memory, require_ids
from lensfm.models.fm.rating import RatingRecommender
from lensfm.models.fm.scaling import TargetScaling
from lensfm.models.fm.weights import FMWeights, Prior


class ALS(RatingRecommender):
    """Prediction: the FM without the pairs of two features of one block.

    Loss: the squared errors, plus `regularization * sqrt(n + 10) * (w^2 / 2 + |v|^2)` for each
    user, item and context with n ratings. The other features and the sessions have fixed ridges,
    which are multiples of `regularization`. Update: each vector in turn becomes the exact minimum.
    """

    rank: Rank = 32
    epochs: Epochs = 15
    regularization: float = Field(default=1.15, gt=0)
    feature_ridge: float = Field(default=40, gt=0)
    session_ridge: float = Field(default=20, gt=0)
    init_std: float = Field(default=0.1, gt=0)

    def why_not(self, dataset: EncodedDataset) -> str | None:
        if dataset.has_labels:
            return "least squares give no probabilities"
        return super().why_not(dataset)

    def check_features(self, selection: Selection) -> None:
        super().check_features(selection)
        require_ids(selection)

    def run(self, data: TrainingData) -> Iterator[Epoch]:
        from lensfm.models.fm.alternating import AlsState

        matrix = build_matrix(data.dataset, self.features)
        check_fit_memory(matrix, vector_bytes=24 * (self.rank + 16), rating_bytes=80)
        ratings = matrix.features.ratings.value
        scaling = TargetScaling.of(ratings)
        state = AlsState(matrix, self.rank, scaling.targets(ratings), with_means=False)
        state.initialize(np.random.default_rng(self.seed), self.init_std)
        precision = np.full((1, 1 + self.rank), self.regularization)
        precision[0, 0] /= 2
        session_precision = self.session_ridge * self.regularization
        prior = Prior(precision, 0.5, 10.0, [session_precision] * len(state.sessions))
        for block in state.blocks.values():
            block.set_prior(prior)
            block.group_precision[:] = self.feature_ridge * self.regularization
        for session in state.sessions.values():
            session.precision = session_precision
        with_features = [block for block in state.blocks.values() if block.groups]

        def weights() -> FMWeights:
            return FMWeights(matrix, scaling, state.point_weights(), prior)

        for _ in range(self.epochs):
            for name in state.blocks:
                state.update_vectors(name)
            parallel_map(lambda block: block.update_features(), with_features)
            rmse = state.update_residuals()
            state.update_sessions()
            yield Epoch(scaling.scale * rmse, weights)
