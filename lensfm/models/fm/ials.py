"""Matrix factorization for implicit feedback (Hu and others, 2008; Rendle and others, 2021)."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from lensfm.core.errors import LensfmError
from lensfm.core.limits import MAX_RANK
from lensfm.core.threads import parallel_map, serial_blas, slices
from lensfm.data.relevance import interpolate
from lensfm.evaluation.validation import best_ranker
from lensfm.features.matrix import build_matrix
from lensfm.features.names import Selection
from lensfm.interface.training_data import DataShape, TrainingData
from lensfm.models.fitting.iterative import Epoch, Epochs
from lensfm.models.fm.base import FactorRecommender, check_fit_memory
from lensfm.models.fm.scaling import TargetScaling
from lensfm.models.fm.weights import NO_BIAS, FMWeights, Prior

RIDGES = (1.0, 2.0, 4.0, 8.0)
FLOATS_PER_ROW = 24  # the most that the vectors of an `auto` rank hold for each training row
OVER_RELAXATION = 1.2  # with which coordinate descent keeps up with exact solutions


class ImplicitALS(FactorRecommender):
    """Score: <p_u, q_i>, which ranks items and is no rating.

    Loss: (<p, q> - preference)^2 for each rating, `unobserved_weight` * <p, q>^2 for every pair,
    and for a user with n ratings a ridge in proportion to n + `unobserved_weight` * items; likewise
    for an item. Update: coordinate descent (Bayer and others, 2017). The last update solves for
    each user's vector exactly, so that it is the one that fold-in gives for the same history.
    """

    rank: Annotated[int, Field(ge=1, le=MAX_RANK)] | Literal["auto"] = "auto"
    epochs: Epochs = 12
    regularization: Annotated[float, Field(gt=0)] | Literal["auto"] = "auto"
    unobserved_weight: Annotated[float, Field(gt=0)] | Literal["auto"] = "auto"
    preferences: tuple[float, float, float, float, float] = (0, 0.2, 0.4, 1, 1.4)  # of 1 to 5 stars

    def check_features(self, selection: Selection) -> None:
        if selection.names != ["user", "item"]:
            raise LensfmError("ials takes `features: [user, item]`")

    def resolve(self, data: TrainingData) -> Self:
        """The rank and the weight follow the data's density.

        On sparse data, the ridge is doubled for as long as the validation NDCG rises.
        """
        shape = data.shape
        weight = round(0.3 * shape.density_ratio**0.75, 6)
        start = self.with_auto({"rank": _rank_for(shape), "unobserved_weight": weight})
        ridges = RIDGES if self.regularization == "auto" and shape.is_sparse else RIDGES[:1]
        return best_ranker([start.with_auto({"regularization": each}) for each in ridges], data)

    def run(self, data: TrainingData) -> Iterator[Epoch]:
        from lensfm.models.fm.alternating import AlsState
        from lensfm.models.fm.kernels.regression import EXACT

        rank, unobserved_weight = int(self.rank), float(self.unobserved_weight)
        matrix = build_matrix(data.pairs, self.features)
        check_fit_memory(matrix, vector_bytes=24 * (rank + 16), rating_bytes=80)
        ratings = matrix.features.ratings.value
        preferences = data.grades.to_targets(self.preferences)
        parts = slices(len(ratings), 1 << 16)
        targets = np.concatenate(
            parallel_map(lambda p: interpolate(ratings[p], preferences), parts)
        )
        state = AlsState(matrix, rank, targets, with_means=False)
        state.initialize(np.random.default_rng(self.seed), 0.1 / rank**0.5)
        users, items = state.blocks.values()
        # The ridge is a threshold on singular values, so it follows those of noise of this shape.
        noise_level = (len(targets) ** 2 / users.n_rows / items.n_rows) ** 0.25
        mean_ridge = float(self.regularization) * noise_level
        for block, other in ((items, users), (users, items)):
            offset = unobserved_weight * other.n_rows
            ridge = mean_ridge / (len(targets) / block.n_rows + offset)
            precision = np.array([[NO_BIAS] + [ridge] * rank])
            prior = Prior(precision, 1.0, offset, [], unobserved_weight, preferences)
            block.set_prior(prior)

        def weights() -> FMWeights:
            return FMWeights(matrix, TargetScaling(), state.point_weights(), prior)

        over_relaxed = EXACT._replace(relaxation=OVER_RELAXATION)
        for epoch in range(1, self.epochs + 1):
            for block, other in ((items, users), (users, items)):
                with serial_blas():
                    block.shared_gram[:] = unobserved_weight * (other.vectors.T @ other.vectors)
                if epoch == self.epochs and block is users:
                    state.update_vectors("user")
                else:
                    state.update_vectors(block.name, over_relaxed, by_coordinate=True)
            yield Epoch(None, weights)


def _rank_for(shape: DataShape) -> int:
    """Return 62, 126, 190 or 254. A thinly filled matrix has more niches to tell apart."""
    affordable = FLOATS_PER_ROW * shape.rows / (shape.users + shape.items)
    wanted = min(64 / shape.density_ratio**0.5, affordable)
    return 64 * int(np.clip(round(wanted / 64), 1, 4)) - 2  # with two more columns, whole vectors
