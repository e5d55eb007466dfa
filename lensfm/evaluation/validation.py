"""Validation rows, on which a fit chooses its settings."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

from lensfm.evaluation.metrics import default_metric
from lensfm.evaluation.predictions import Predictions
from lensfm.evaluation.settings import Evaluation
from lensfm.evaluation.testset import TestSet
from lensfm.features.holdout import Holdout, TooFewRows
from lensfm.interface.recommender import Recommender
from lensfm.interface.scorer import Scorer
from lensfm.interface.trained import TrainedModel
from lensfm.interface.training_data import TrainingData

Chosen = TypeVar("Chosen", bound=Recommender)

MOST_USERS = 5000  # for whom the catalogue is ranked


@dataclass
class Validation:
    data: TrainingData  # without the validation rows
    holdout: Holdout
    _prepared: dict[bool, tuple[TrainedModel, TestSet]] = field(default_factory=dict)

    @classmethod
    def of(cls, data: TrainingData, fraction: float) -> Self | None:
        """Take the given validation rows, or hold out this fraction; None if there are too few."""
        try:
            holdout = data.held_out or Holdout.for_validation(data.dataset, data.split, fraction)
        except TooFewRows:
            logging.getLogger(__name__).warning("too few ratings to carve validation rows from")
            return None
        return cls(TrainingData(holdout.training(), data.split, data.repeats), holdout)

    def predictions(self, scorer: Scorer, recommender: Recommender) -> Predictions:
        """Score the validation rows with a scorer that was fitted on `data`."""
        uses_order = recommender.uses_order(self.data)
        if uses_order not in self._prepared:
            model = TrainedModel.of(scorer, recommender, self.data)
            settings = Evaluation(repeats=self.data.repeats, max_catalog_users=MOST_USERS)
            self._prepared[uses_order] = model, TestSet(self.holdout, model, settings)
        model, test = self._prepared[uses_order]
        return Predictions(replace(model, scorer=scorer), test)

    def measure(self, scorer: Scorer, recommender: Recommender) -> float:
        """Return the default metric of the model's likelihood, or NDCG at 10 if it only ranks."""
        metric = default_metric(recommender.likelihood(self.data.dataset))
        return self.predictions(scorer, recommender).value(metric) or 0.0


def best_ranker(candidates: Sequence[Chosen], data: TrainingData) -> Chosen:
    """Try the candidates in turn while the validation NDCG rises, and return the best."""
    best, highest = candidates[0], -1.0
    if len(candidates) > 1 and (validation := Validation.of(data, 0.2)):
        for candidate in candidates:
            value = validation.measure(candidate.fit(validation.data.with_new_log()), candidate)
            if value <= highest:
                break
            best, highest = candidate, value
    return best
