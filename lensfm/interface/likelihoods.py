"""What a model predicts. Evaluation, tuning and the report ask the likelihood, and name none."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from lensfm.core.arrays import Array
from lensfm.data.interactions import Scale
from lensfm.features.encoded import EncodedDataset
from lensfm.interface.metric import AreaUnderCurve, MeanLoss, Metric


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

    def unit(self, values: Array) -> float:
        """Return what a solver may divide the values by, so that its settings suit any scale."""
        return 1.0

    def error_of(self, mean_loss: float) -> float:
        """Return the default metric of rows that have this mean loss."""
        return mean_loss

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

    def unit(self, values: Array) -> float:
        return float(values.std()) or 1.0

    def error_of(self, mean_loss: float) -> float:
        return float(np.sqrt(2 * mean_loss))

    def link(self, predictions: Array) -> Array:
        return predictions

    def predictions(self, scores: Array, scale: Scale) -> Array:
        return scores.clip(*scale)

    def loss_and_gradient(self, scores: Array, values: Array) -> tuple[Array, Array]:
        return np.square(scores - values) / 2, scores - values

    def why_not(self, dataset: EncodedDataset) -> str | None:
        return dataset.lacks_ratings


def _log_loss(label: Array, probability: Array) -> Array:
    of_label = np.where(label > 0, probability, 1 - probability)
    return np.asarray(-np.log(of_label.clip(np.finfo(float).eps)))


class Logistic(Likelihood):
    """A label is 1 with the probability 1 / (1 + exp(-score))."""

    name = "logistic"
    predicted = "label"
    calibration_title = "Reliability diagram"
    constant_baseline = "(base rate)"
    metrics = {
        "log_loss": MeanLoss(label="Log loss", group="Click prediction", loss=_log_loss),
        "auc": AreaUnderCurve(label="AUC", group="Click prediction"),
    }

    def link(self, predictions: Array) -> Array:
        inside = np.clip(predictions, 1e-12, 1 - 1e-12)
        return np.asarray(np.log(inside / (1 - inside)))

    def predictions(self, scores: Array, scale: Scale = (0, 1)) -> Array:
        return np.asarray(np.exp(-np.logaddexp(0, -scores)))

    def loss_and_gradient(self, scores: Array, values: Array) -> tuple[Array, Array]:
        return np.logaddexp(0, scores) - values * scores, self.predictions(scores) - values

    def why_not(self, dataset: EncodedDataset) -> str | None:
        return dataset.lacks_ratings


SQUARED_ERROR, LOGISTIC = SquaredError(), Logistic()
LIKELIHOODS: dict[str, Likelihood] = {each.name: each for each in (SQUARED_ERROR, LOGISTIC)}


def likelihood_of(dataset: EncodedDataset) -> Likelihood:
    """Return the likelihood that suits a dataset's values."""
    return LOGISTIC if dataset.has_labels else SQUARED_ERROR
