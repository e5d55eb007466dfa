"""The mean of the training values, for every pair."""

from dataclasses import dataclass

import numpy as np

from lensfm.core.arrays import Array
from lensfm.features.encoded import EncodedDataset
from lensfm.interface.likelihoods import Likelihood, likelihood_of
from lensfm.interface.queries import NewUsers, Pairs, Queries
from lensfm.interface.recommender import Recommender
from lensfm.interface.scorer import Scorer
from lensfm.interface.training_data import TrainingData


@dataclass(frozen=True)
class ConstantModel(Scorer):
    score: float

    def predict(self, pairs: Pairs) -> Array:
        return np.full(len(pairs), self.score)

    def can_personalize(self, queries: Queries) -> Array:
        return np.zeros(len(queries), bool)

    def fold_in(self, new: NewUsers) -> Scorer:
        return self


class Mean(Recommender):
    """Prediction: the mean of the training values. It has no keys."""

    def likelihood(self, dataset: EncodedDataset) -> Likelihood:
        return likelihood_of(dataset)

    def uses_order(self, data: TrainingData) -> bool:
        return False

    def fit(self, data: TrainingData) -> Scorer:
        mean = data.interactions.value.mean(keepdims=True)
        return ConstantModel(float(self.likelihood(data.dataset).link(mean)[0]))
