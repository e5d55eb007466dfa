"""Which ratings count as liked: for the metrics, and as training targets of ranking models."""

from dataclasses import dataclass

import numpy as np

from lensfm.core.arrays import Array
from lensfm.data.interactions import Scale

LIKED_FROM = 0.75  # of the way up the scale: 4 stars on MovieLens

Preferences = tuple[float, float, float, float, float]  # for 1 to 5 stars
# The weight of an item in a history. That of a dislike is negative, and pushes similar items down.
HISTORY_WEIGHTS: Preferences = (-0.2, 0.2, 0.6, 1.0, 1.3)
# The weight of an item as something to predict.
TARGET_WEIGHTS: Preferences = (0.0, 0.05, 0.2, 1.0, 1.2)


def _liked_from(values: Array, scale: Scale) -> float:
    """Return the rating at LIKED_FROM of the scale, or the upper quartile if that is lower."""
    bar = scale[0] + LIKED_FROM * (scale[1] - scale[0])
    if 4 * np.count_nonzero(values >= bar) >= len(values):
        return bar
    return float(np.quantile(values, 0.75, method="lower"))


def relevance_threshold(values: Array, scale: Scale) -> float:
    """Return the lowest relevant rating for `relevance_threshold: auto`.

    On skewed data, such as play counts, it is the upper quartile. If that is the lowest rating,
    as with 0/1 labels and few ones, it is the next rating up.
    """
    threshold, lowest = _liked_from(values, scale), values.min()
    if threshold <= lowest < values.max():
        return float(values[values > lowest].min())
    return threshold


@dataclass(frozen=True)
class Grades:
    """A piecewise linear map from ratings, or events' weights, to grades in stars.

    A liked item has a grade of 4 or more, on any scale. Each ranking model then maps grades to its
    own training targets.
    """

    values: list[float]
    stars: list[float]
    dislike: float | None = None  # a history with nothing above this rating has no likes

    @staticmethod
    def of_ratings(values: Array, scale: Scale) -> "Grades":
        liked, threshold = _liked_from(values, scale), relevance_threshold(values, scale)
        if threshold > liked:
            # The lowest rating is three quarters of the data, and so a sign of interest too.
            two_valued = threshold == values.max()
            return Grades([liked, threshold], [3.0, 5.0], liked if two_valued else None)
        width = scale[1] - scale[0]
        low, high = liked - LIKED_FROM * width, liked + (1 - LIKED_FROM) * width
        return Grades([low, high], [1.0, 5.0], low if width else None)

    @staticmethod
    def of_positives(values: Array) -> "Grades":
        """Grade ratings that a filter kept as liked from 4 to 5."""
        return Grades([float(values.min()), float(values.max())], [4.0, 5.0])

    @staticmethod
    def of_weights(weights: Array) -> "Grades":
        """Grade the median weight as 4. Each factor of 4 in weight is one star, from 3 to 5."""
        median = float(np.median(weights))
        return Grades([median * 2.0**n for n in range(-2, 3)], [3.0, 3.5, 4.0, 4.5, 5.0])

    def __call__(self, values: Array) -> Array:
        if self.values[0] == self.values[-1]:
            return np.full(len(values), 4.0)
        return np.asarray(np.interp(values, self.values, self.stars))

    def to_targets(self, targets: tuple[float, ...]) -> list[list[float]]:
        """Compose this map with targets for 1 to 5 stars, and return [values, their targets]."""
        inner = [star for star in range(2, 5) if self.stars[0] < star < self.stars[-1]]
        values = np.union1d(self.values, np.interp(inner, self.stars, self.values))
        return [values.tolist(), np.interp(self(values), range(1, 6), targets).tolist()]


def interpolate(values: Array, points: list[list[float]]) -> Array:
    """Map values to float32 targets through the [values, targets] of `Grades.to_targets`."""
    return np.asarray(np.interp(values, points[0], points[1]), np.float32)
