"""How ratings become the targets of a fit, and how its outputs become ratings again."""

from dataclasses import dataclass

import numpy as np

from lensfm.core.arrays import Array
from lensfm.interface.likelihoods import LOGISTIC

STARS_STD = 1.12  # of MovieLens's ratings, for which the defaults were chosen
WIDEST_RANGE = 12  # of the targets: on a longer tail, gradient steps blow up


@dataclass(frozen=True)
class TargetScaling:
    """A target is (min(rating, ceiling) - mean) / scale.

    An output y is the rating `intercept + output_scale * y`. That undoes the above, unless the
    ratings have a long tail: then `slope`, `offset` and `std_factor` correct for the ceiling.
    """

    mean: float = 0.0
    scale: float = 1.0
    ceiling: float | None = None
    slope: float = 1.0
    offset: float = 0.0
    std_factor: float = 1.0
    link: str | None = None  # for labels: "logit" or "probit", if that number is one

    @staticmethod
    def of(ratings: Array, centre: bool = True, are_labels: bool = False) -> "TargetScaling":
        """Make the errors spread like those of stars, so that the same settings suit any scale."""
        if are_labels:
            return TargetScaling(float(LOGISTIC.link(ratings.mean())), 2.0, link="logit")
        spread = max(ratings.std() / STARS_STD, np.ptp(ratings) / WIDEST_RANGE)
        scale = float(spread) or abs(float(ratings[0])) or 1.0
        return TargetScaling(float(ratings.mean()) if centre else 0.0, scale)

    def scores(self, outputs: Array) -> Array:
        """Turn outputs into ratings, or into logits."""
        scores = self.intercept + self.output_scale * outputs
        return probit_to_logit(scores) if self.link == "probit" else scores

    def targets(self, ratings: Array) -> Array:
        if self.link:
            return ratings.astype(np.float32)
        capped = ratings if self.ceiling is None else np.minimum(ratings, self.ceiling)
        return np.asarray((capped - self.mean) / self.scale, np.float32)

    @property
    def intercept(self) -> float:
        return self.mean + self.offset

    @property
    def output_scale(self) -> float:
        return self.scale * self.slope


def probit_to_logit(probits: Array) -> Array:
    from scipy.special import log_ndtr

    return np.asarray(log_ndtr(probits) - log_ndtr(-probits))
