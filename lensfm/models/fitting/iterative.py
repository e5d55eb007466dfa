"""Recommenders that fit in epochs: their loop, learning curves and early stopping."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from lensfm.core.arrays import Array
from lensfm.core.errors import DivergedError
from lensfm.core.limits import MAX_RANK
from lensfm.core.progress import progress
from lensfm.evaluation.metrics import default_metric, metric_of
from lensfm.evaluation.validation import Validation
from lensfm.interface.recommender import Recommender
from lensfm.interface.scorer import Scorer
from lensfm.interface.training_data import TrainingData

Rank = Annotated[int, Field(ge=0, le=MAX_RANK)]
Epochs = Annotated[int, Field(ge=1, le=1_000_000)]
Curve = list[dict[str, Any]]


@dataclass(frozen=True)
class Epoch:
    training_error: float | None  # by the default metric of the likelihood, if there is one
    # Returns the weights as they are now, without changing the fit. Call it before the next epoch.
    weights: Callable[[], Any]


def check_finite(*values: Array | float) -> None:
    if not all(np.isfinite(each).all() for each in values):
        raise DivergedError("the weights left the range of finite numbers; raise regularization")


class IterativeRecommender(Recommender):
    """A subclass implements `run`, and `to_scorer` unless its epochs yield scorers."""

    features: list[str] = Field(min_length=1)
    epochs: Epochs = 1
    early_stopping: bool = False
    validation_curve: bool = False
    validation_fraction: float = Field(default=0.1, gt=0, le=0.5)
    patience: int = Field(default=8, ge=1)

    def run(self, data: TrainingData) -> Iterator[Epoch]:
        """Fit, and yield after each epoch."""
        raise NotImplementedError

    def to_scorer(self, weights: Any, data: TrainingData) -> Scorer:
        """Return an epoch's weights as a scorer."""
        return weights

    def fit(self, data: TrainingData) -> Scorer:
        """Fit on all rows. With early stopping, validation rows first choose the epochs."""
        solver, curve = self, Curve()
        wants_curve = self.early_stopping or self.validation_curve
        if wants_curve and (validation := Validation.of(data, self.validation_fraction)):
            curve, best_epoch = self._validation_curve(validation)
            if self.early_stopping:
                solver = solver.model_copy(update={"epochs": best_epoch})
        refit: Curve = []
        for epoch in solver._epochs(data, "training"):
            refit.append({"epoch": len(refit) + 1, "training": epoch.training_error})
        data.log.update(epochs=len(refit), curve=curve or refit)
        weights = epoch.weights()
        del epoch  # and with it the solver's copies of the ratings
        return self.to_scorer(weights, data)

    def _epochs(self, data: TrainingData, label: str) -> Iterator[Epoch]:
        for epoch in progress(self.run(data), self.epochs, label):
            check_finite(epoch.training_error or 0)
            yield epoch

    def _validation_curve(self, validation: Validation) -> tuple[Curve, int]:
        """Fit without the validation rows. Return their metric by epoch, and the best epoch."""
        metric = metric_of(default_metric(self.likelihood(validation.data.dataset)))
        curve: Curve = []
        values: list[float] = []
        for number, epoch in enumerate(self._epochs(validation.data, "validating"), 1):
            values.append(
                validation.measure(self.to_scorer(epoch.weights(), validation.data), self)
            )
            curve.append(
                {"epoch": number, "training": epoch.training_error, "validation": values[-1]}
            )
            best_epoch = 1 + values.index(metric.best(values))
            if self.early_stopping and number - best_epoch >= self.patience:
                break
        return curve, best_epoch
