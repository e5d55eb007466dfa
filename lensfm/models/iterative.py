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
from lensfm.evaluation.validation import Validation
from lensfm.models.base import Recommender, Scorer, TrainingData

Rank = Annotated[int, Field(ge=0, le=MAX_RANK)]
Epochs = Annotated[int, Field(ge=1, le=1_000_000)]
Curve = list[dict[str, Any]]


@dataclass(frozen=True)
class Epoch:
    training_rmse: float | None
    # Returns the weights as they are now, without changing the fit. Call it before the next epoch.
    weights: Callable[[], Any]


def to_scorer(weights: Any, data: TrainingData) -> Scorer:
    """Return an epoch's weights as a scorer. An FM's have yet to be summed into embeddings."""
    return weights if isinstance(weights, Scorer) else weights.precompute(data.split)


def check_finite(*values: Array | float) -> None:
    if not all(np.isfinite(each).all() for each in values):
        raise DivergedError("the weights left the range of finite numbers; raise regularization")


class IterativeRecommender(Recommender):
    """A subclass implements `run`."""

    features: list[str] = Field(min_length=1)
    epochs: Epochs = 1
    early_stopping: bool = False
    validation_curve: bool = False
    validation_fraction: float = Field(default=0.1, gt=0, le=0.5)
    patience: int = Field(default=8, ge=1)

    def run(self, data: TrainingData) -> Iterator[Epoch]:
        """Fit, and yield after each epoch."""
        raise NotImplementedError

    def fit(self, data: TrainingData) -> Scorer:
        """Fit on all rows. With early stopping, validation rows first choose the epochs."""
        solver, curve = self, []
        wants_curve = self.early_stopping or self.validation_curve
        if wants_curve and (validation := Validation.of(data, self.validation_fraction)):
            curve = self._validation_curve(validation)
            if self.early_stopping:
                solver = solver.model_copy(update={"epochs": self._best_epoch(curve)})
        refit: Curve = []
        for epoch in solver._epochs(data, "training"):
            refit.append({"epoch": len(refit) + 1, "training": epoch.training_rmse})
        data.log.update(epochs=len(refit), curve=curve or refit)
        weights = epoch.weights()
        del epoch  # and with it the solver's copies of the ratings
        return to_scorer(weights, data)

    def _epochs(self, data: TrainingData, label: str) -> Iterator[Epoch]:
        for epoch in progress(self.run(data), self.epochs, label):
            check_finite(epoch.training_rmse or 0)
            yield epoch

    def _validation_curve(self, validation: Validation) -> Curve:
        """Fit without the validation rows, and measure on them after each epoch."""
        curve: Curve = []
        for epoch in self._epochs(validation.data, "validating"):
            value = validation.measure(to_scorer(epoch.weights(), validation.data), self)
            curve.append(
                {"epoch": len(curve) + 1, "training": epoch.training_rmse, "validation": value}
            )
            if self.early_stopping and len(curve) - self._best_epoch(curve) >= self.patience:
                break
        return curve

    def _best_epoch(self, curve: Curve) -> int:
        """Return the epoch of the lowest validation RMSE, or of the highest NDCG."""
        best = min if self.predicts_ratings else max
        return int(best(curve, key=lambda point: point["validation"])["epoch"])
