"""Validation rows, on which a fit chooses its settings."""

import logging
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from lensfm.core.arrays import Array
from lensfm.evaluation.settings import Evaluation
from lensfm.evaluation.testset import Predictions, TestSet
from lensfm.features.holdout import Holdout, TooFewRows
from lensfm.models.base import Recommender, Scorer, TrainingData
from lensfm.models.trained import TrainedModel

MOST_USERS = 5000  # for whom the catalogue is ranked


@dataclass
class Validation:
    data: TrainingData  # without the validation rows
    holdout: Holdout
    _prepared: dict[bool, tuple[TrainedModel, TestSet]] = field(default_factory=dict)

    @classmethod
    def carve(cls, data: TrainingData, fraction: float) -> Self | None:
        """Hold out this fraction in the way of the split, or return None if there are too few."""
        try:
            holdout = Holdout.of(data.dataset, data.split.for_validation(fraction))
        except TooFewRows:
            logging.getLogger(__name__).warning("too few ratings to carve validation rows from")
            return None
        return cls(TrainingData(holdout.training(), data.split, data.repeats), holdout)

    def predictions(self, scorer: Scorer, recommender: Recommender) -> Predictions:
        """Score the validation rows with a scorer that was fitted on `data`."""
        if recommender.uses_order not in self._prepared:
            model = TrainedModel.of(scorer, recommender, self.data)
            settings = Evaluation(repeats=self.data.repeats, max_catalog_users=MOST_USERS)
            self._prepared[recommender.uses_order] = model, TestSet(self.holdout, model, settings)
        model, test = self._prepared[recommender.uses_order]
        return Predictions(replace(model, scorer=scorer), test)

    def ratings(self, scorer: Scorer, recommender: Recommender) -> tuple[Array, Array]:
        """Return the predicted and the actual validation ratings."""
        found = self.predictions(scorer, recommender)
        return found.score, found.test.rows.value

    def measure(self, scorer: Scorer, recommender: Recommender) -> float:
        """Return the RMSE of a rating model, or else the NDCG at 10 over the catalogue."""
        found = self.predictions(scorer, recommender)
        if recommender.predicts_ratings:
            errors = found.score.clip(*found.model.scale) - found.test.rows.value
            return float(np.sqrt(np.square(errors).mean()))
        return found.value("catalog_ndcg_at_k") or 0.0
