"""What the solvers that predict ratings or labels share."""

from dataclasses import replace
from typing import Any

import numpy as np

from lensfm.core.errors import LensfmError
from lensfm.evaluation.validation import Validation
from lensfm.features.encoded import EncodedDataset
from lensfm.features.names import SIDES, Selection, select_features
from lensfm.interface.likelihoods import Likelihood, likelihood_of
from lensfm.interface.scorer import Scorer
from lensfm.interface.training_data import TrainingData
from lensfm.models.fm.base import FactorRecommender

LONG_TAIL = 6  # standard deviations above the mean, which no rating on a bounded scale reaches
CEILING_QUANTILE = 0.99
SMALLEST_SLOPE = 0.01  # which keeps the order of the predictions


class RatingRecommender(FactorRecommender):
    """Its scorer is a dataclass with a field `scaling`, which is a `TargetScaling`."""

    def likelihood(self, dataset: EncodedDataset) -> Likelihood:
        return likelihood_of(dataset)

    def why_not(self, dataset: EncodedDataset) -> str | None:
        """A model of just users and items needs both of those columns."""
        if dataset.lacks_pairs:
            names = set(select_features(self.features, dataset).names)
            if names <= set(SIDES) and names & set(dataset.reading.absent):
                return dataset.lacks_pairs
        return super().why_not(dataset)

    def check_features(self, selection: Selection) -> None:
        for name in selection.by_time:
            raise LensfmError(f"{self.solver} can't take `{name}`; softmax does")

    def fit(self, data: TrainingData) -> Scorer:
        """Fit the ratings. A long tail, as of play counts, is capped first.

        A few huge values would otherwise be fitted as if they were taste. The predictions are then
        shrunk towards the mean, by the slope of the validation ratings on them.
        """
        values = data.dataset.ratings.value
        has_tail = data.dataset.value_range[1] > values.mean() + LONG_TAIL * values.std()
        if data.dataset.has_labels or not has_tail:
            return super().fit(data)
        ceiling = float(np.quantile(values, CEILING_QUANTILE, method="higher"))
        ceiling = max(ceiling, values[values > values.min()].min())
        capped = replace(data.dataset.ratings, value=np.minimum(values, ceiling))
        inner = TrainingData(replace(data.dataset, ratings=capped), data.split, log=data.log)
        slope = 1.0
        if validation := Validation.of(inner, 0.2):
            found = validation.predictions(super().fit(validation.data), self)
            predicted, actual = found.score, found.test.rows.value
            centred = predicted - predicted.mean()
            slope = float(
                np.clip(centred @ actual / max(centred @ centred, 1e-300), SMALLEST_SLOPE, 1)
            )
        scorer: Any = super().fit(inner)
        scaling = replace(
            scorer.scaling,
            ceiling=ceiling,
            slope=slope,
            offset=float(
                values.mean() - (slope * capped.value.mean() + (1 - slope) * scorer.scaling.mean)
            ),
            std_factor=float(values.std() / capped.value.std()),
        )
        return replace(scorer, scaling=scaling)
