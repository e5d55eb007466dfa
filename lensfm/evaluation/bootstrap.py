"""95% intervals by resampling users, since one user's ratings are not independent."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.threads import parallel_map, serial_blas, slices
from lensfm.evaluation.metrics import metric_of, value_of

Key = TypeVar("Key", bound=Hashable)

RESAMPLES = 1000
FEWEST_USERS = 10  # below this, resampling says little


@dataclass(frozen=True)
class Estimate:
    """A metric or a difference of two, with its value under each resample of the users."""

    value: float
    draws: Array  # empty if there are too few users

    def __sub__(self, other: "Estimate") -> "Estimate":
        enough = len(self.draws) and len(other.draws)
        return Estimate(
            self.value - other.value, self.draws - other.draws if enough else np.zeros(0)
        )

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        draws = self.draws[np.isfinite(self.draws)]
        if not len(draws):
            return None
        low, high = np.quantile(draws, [0.025, 0.975]).tolist()
        return low, high

    @property
    def sign(self) -> int:
        """The sign of a difference: 0 unless its whole interval is on one side of zero."""
        low, high = self.interval or (0, 0)
        return (low > 0) - (high < 0)


def bootstrap(
    per_user: Mapping[Key, Mapping[str, Array]], seed: int = 0
) -> dict[Key, dict[str, Estimate]]:
    """Estimate each model's metrics from their per-user forms. All get the same resamples."""
    cells = [(key, name) for key in per_user for name in per_user[key]]
    if not cells:
        return {key: {} for key in per_user}
    table = np.concatenate([per_user[key][name] for key, name in cells]).T
    users = len(table)

    def resample(part: slice) -> Array:
        rng = np.random.default_rng([seed, part.start])
        picks = rng.integers(users, size=(part.stop - part.start, users), dtype=np.int32)
        return np.asarray(
            np.array([np.bincount(row, minlength=users) for row in picks], float) @ table
        )

    with serial_blas():
        sums = np.concatenate(parallel_map(resample, slices(RESAMPLES, 25)))
    estimates: dict[Key, dict[str, Estimate]] = {key: {} for key in per_user}
    for (key, name), total, weight in zip(cells, sums.T[::2], sums.T[1::2], strict=True):
        if (value := value_of(name, per_user[key][name])) is not None:
            with np.errstate(invalid="ignore"):
                draws = metric_of(name).finish(total / weight)
            enough = np.count_nonzero(per_user[key][name][1]) >= FEWEST_USERS
            estimates[key][name] = Estimate(value, draws if enough else draws[:0])
    return estimates


def verdict(metric: str, difference: Estimate) -> str:
    """Say in words whether a difference in a metric is for the better."""
    if difference.interval is None:
        return "too few users to tell"
    if not difference.sign:
        return "the same" if difference.interval == (0, 0) else "no clear difference"
    return "better" if (difference.sign < 0) == metric_of(metric).is_error else "worse"
