"""95% intervals by resampling users, since one user's ratings are not independent."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.threads import parallel_map, serial_blas, slices
from lensfm.evaluation.metrics import metric_of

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
    statistics: Mapping[Key, Mapping[str, Array]], seed: int = 0
) -> dict[Key, dict[str, Estimate]]:
    """Estimate each model's metrics from their statistics. All get the same resamples."""
    models_with: dict[str, list[Key]] = defaultdict(list)
    for key, own in statistics.items():
        for name in own:
            models_with[name].append(key)
    estimates: dict[Key, dict[str, Estimate]] = {key: {} for key in statistics}
    if not models_with:
        return estimates
    resamplers = [
        metric_of(name).resampler([statistics[key][name] for key in keys])
        for name, keys in models_with.items()
    ]
    name, keys = next(iter(models_with.items()))
    users = len(metric_of(name).is_counted(statistics[keys[0]][name]))

    def resample(part: slice) -> Array:
        rng = np.random.default_rng([seed, part.start])
        picks = rng.integers(users, size=(part.stop - part.start, users), dtype=np.int32)
        weights = np.array([np.bincount(row, minlength=users) for row in picks], float)
        return np.hstack([under(weights) for under in resamplers])

    with serial_blas():
        columns = np.concatenate(parallel_map(resample, slices(RESAMPLES, 25))).T
    cells = [(key, name) for name, keys in models_with.items() for key in keys]
    draws = dict(zip(cells, columns, strict=True))
    for key, own in statistics.items():
        for name, each in own.items():
            if (value := metric_of(name).value(each)) is not None:
                enough = np.count_nonzero(metric_of(name).is_counted(each)) >= FEWEST_USERS
                estimates[key][name] = Estimate(value, draws[key, name] if enough else np.zeros(0))
    return estimates


def verdict(metric: str, difference: Estimate) -> str:
    """Say in words whether a difference in a metric is for the better."""
    if difference.interval is None:
        return "too few users to tell"
    if not difference.sign:
        return "the same" if difference.interval == (0, 0) else "no clear difference"
    return "better" if (difference.sign < 0) == metric_of(metric).lower_is_better else "worse"
