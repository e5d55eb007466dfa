"""What a metric is: what it needs from a model, and its value under any weights on the users."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from lensfm.core.arrays import Array

# Given weights of [resamples, users], returns the metric of each model as [resamples, models].
Resampler = Callable[[Array], Array]


class Needs(Enum):
    PREDICTIONS = auto()  # of each test row, by the model's likelihood
    SCORES = auto()  # of each user's test items, to put those in order
    LISTS = auto()  # of each user's best items in the catalogue


@dataclass(frozen=True, kw_only=True)
class Metric:
    """By default, a metric is a sum over users divided by a sum over users.

    Its statistics are then [2, users]: each user's part of the numerator and of the denominator.
    One of another form has statistics of its own, and overrides `resampler` and `is_counted`.
    """

    label: str
    group: str  # the heading that it stands under in the report
    needs: Needs
    lower_is_better: bool = False
    needs_training: bool = False  # it reads the training rows too
    is_main: bool = False  # it is shown in a terminal's table
    depends_on: tuple[str, ...] = ()  # the settings under which two values can be compared
    finish: Callable[[Array], Array] = np.positive  # is applied to the quotient

    def of_predictions(self, user: Array, value: Array, prediction: Array) -> Array:
        """Return the statistics of a metric that needs predictions. Users are numbered from 0."""
        raise NotImplementedError

    def resampler(self, statistics: Sequence[Array]) -> Resampler:
        """Prepare to compute the metric from several models' statistics, under many weights."""
        table = np.concatenate(statistics).T

        def under(weights: Array) -> Array:
            sums = weights @ table
            with np.errstate(invalid="ignore"):
                return self.finish(sums[:, ::2] / sums[:, 1::2])

        return under

    def is_counted(self, statistics: Array) -> Array:
        """Tell, for each user, whether they have a part in the metric."""
        return np.asarray(statistics[1] > 0)

    def value(self, statistics: Array) -> float | None:
        """Return the value with every user weighted 1, or None if it has none."""
        weights = np.ones((1, len(self.is_counted(statistics))))
        value = float(self.resampler([statistics])(weights)[0, 0])
        return value if np.isfinite(value) else None

    def by_user(self, statistics: Array) -> Array | None:
        """Return each user's own value, with NaN for one without; or None if users have none."""
        with np.errstate(invalid="ignore"):
            return self.finish(statistics[0] / statistics[1])

    def best(self, values: Iterable[float]) -> float:
        return min(values) if self.lower_is_better else max(values)


@dataclass(frozen=True, kw_only=True)
class MeanLoss(Metric):
    """The mean over the test rows of `loss(value, prediction)`."""

    loss: Callable[[Array, Array], Array]
    needs: Needs = Needs.PREDICTIONS
    lower_is_better: bool = True
    is_main: bool = True

    def of_predictions(self, user: Array, value: Array, prediction: Array) -> Array:
        return np.array([np.bincount(user, self.loss(value, prediction)), np.bincount(user)])


@dataclass(frozen=True, kw_only=True)
class AreaUnderCurve(Metric):
    """The chance that a positive row has a higher prediction than a negative one; a tie is half.

    A row's placement is the share of the rows of the other label that it is in order with. The
    statistics are each user's summed placements and number of rows, for the positives and then for
    the negatives. Under weights on the users, the value is the first-order expansion of the AUC in
    them (DeLong and others, 1988; Obuchowski, 1997), which needs no sort for each resample.
    """

    needs: Needs = Needs.PREDICTIONS
    is_main: bool = True

    def of_predictions(self, user: Array, value: Array, prediction: Array) -> Array:
        level, is_positive = np.unique(prediction, return_inverse=True)[1], value > 0
        positives, negatives = (np.bincount(level, rows) for rows in (is_positive, ~is_positive))
        below = (np.cumsum(negatives) - negatives / 2) / max(negatives.sum(), 1)
        above = 1 - (np.cumsum(positives) - positives / 2) / max(positives.sum(), 1)
        parts = below[level] * is_positive, is_positive, above[level] * ~is_positive, ~is_positive
        return np.array([np.bincount(user, each) for each in parts])

    def resampler(self, statistics: Sequence[Array]) -> Resampler:
        of_positives = Metric.resampler(self, [each[:2] for each in statistics])
        of_negatives = Metric.resampler(self, [each[2:] for each in statistics])
        unweighted = of_positives(np.ones((1, statistics[0].shape[1])))
        return lambda weights: of_positives(weights) + of_negatives(weights) - unweighted

    def is_counted(self, statistics: Array) -> Array:
        return np.asarray(statistics[1] + statistics[3] > 0)

    def by_user(self, statistics: Array) -> None:
        return None
