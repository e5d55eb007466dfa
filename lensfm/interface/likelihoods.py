"""What a model predicts. Evaluation, tuning and the report ask the likelihood, and name none."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from lensfm.core.arrays import Array
from lensfm.data.interactions import Scale
from lensfm.features.encoded import EncodedDataset
from lensfm.interface.metric import MeanLoss, Metric


class Likelihood(ABC):
    """How a row's value is distributed, given the model's score for it."""

    name: ClassVar[str]  # under which it is saved
    predicted: ClassVar[str]  # what a value is called, such as "rating"
    calibration_title: ClassVar[str]  # of the report's chart of mean values by prediction
    constant_baseline: ClassVar[str]  # the label of predicting the training mean
    # The metrics of its predictions by name. The first is the one that validation rows go by.
    metrics: ClassVar[dict[str, Metric]]

    @property
    def default_metric(self) -> str:
        return next(iter(self.metrics))

    @abstractmethod
    def link(self, predictions: Array) -> Array:
        """Return the scores that give these predictions."""

    @abstractmethod
    def predictions(self, scores: Array, scale: Scale) -> Array:
        """Return the expected values at these scores: the inverse of the link."""

    @abstractmethod
    def loss_and_gradient(self, scores: Array, values: Array) -> tuple[Array, Array]:
        """Return each row's negative log likelihood, and its derivative by the score."""

    @abstractmethod
    def why_not(self, dataset: EncodedDataset) -> str | None:
        """Say why a dataset has nothing of this kind to predict, or return None."""


class SquaredError(Likelihood):
    """A rating is normal around the score."""

    name = "squared_error"
    predicted = "rating"
    calibration_title = "Calibration"
    constant_baseline = "(mean rating)"
    metrics = {
        "rmse": MeanLoss(
            label="RMSE",
            group="Rating error",
            loss=lambda value, prediction: np.square(prediction - value),
            finish=np.sqrt,
        ),
        "mae": MeanLoss(
            label="MAE",
            group="Rating error",
            loss=lambda value, prediction: np.abs(prediction - value),
        ),
    }

    def link(self, predictions: Array) -> Array:
        return predictions

    def predictions(self, scores: Array, scale: Scale) -> Array:
        return scores.clip(*scale)

    def loss_and_gradient(self, scores: Array, values: Array) -> tuple[Array, Array]:
        return np.square(scores - values) / 2, scores - values

    def why_not(self, dataset: EncodedDataset) -> str | None:
        return dataset.lacks_ratings


SQUARED_ERROR = SquaredError()
LIKELIHOODS: dict[str, Likelihood] = {each.name: each for each in [SQUARED_ERROR]}


def likelihood_of(dataset: EncodedDataset) -> Likelihood:
    """Return the likelihood that suits a dataset's values."""
    return SQUARED_ERROR
