"""95% intervals by resampling users, since one user's ratings are not independent."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.threads import parallel_map, serial_blas, slices
from lensfm.evaluation.metrics import metric_of

Key = TypeVar("Key", bound=Hashable)

RESAMPLES = 1000
SIGNIFICANCE = 0.05
FEWEST_USERS = 10  # below this, resampling says little


@dataclass(frozen=True)
class Estimate:
    """A metric or a difference of two, with its value under each resample of the users."""

    value: float
    draws: Array  # empty if there are too few users
    users: int = 0  # who have a part in it

    def __sub__(self, other: "Estimate") -> "Estimate":
        enough = len(self.draws) and len(other.draws)
        draws = self.draws - other.draws if enough else np.zeros(0)
        return Estimate(self.value - other.value, draws, min(self.users, other.users))

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        draws = self.draws[np.isfinite(self.draws)]
        if not len(draws):
            return None
        low, high = np.quantile(draws, [0.025, 0.975]).tolist()
        return low, high

    @property
    def p_value(self) -> float | None:
        """The two-sided p-value of a difference: a t-test, with the resamples' standard error."""
        from scipy.special import stdtr

        draws = self.draws[np.isfinite(self.draws)]
        if not len(draws):
            return None
        error = draws.std() * (self.users / (self.users - 1)) ** 0.5
        if not error:
            return float(not self.value)
        return float(2 * stdtr(self.users - 1, -abs(self.value) / error))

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
                counted = int(np.count_nonzero(metric_of(name).is_counted(each)))
                own_draws = draws[key, name] if counted >= FEWEST_USERS else np.zeros(0)
                estimates[key][name] = Estimate(value, own_draws, counted)
    return estimates


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Correct p-values for their number (Holm, 1979). One that is missing stays so."""
    corrected, highest = list(p_values), 0.0
    rising = sorted((p, n) for n, p in enumerate(p_values) if p is not None)
    for place, (p, n) in enumerate(rising):
        corrected[n] = highest = max(highest, min(1.0, (len(rising) - place) * p))
    return corrected


def verdict(metric: str, difference: Estimate) -> str:
    """Say in words whether a difference in a metric is for the better."""
    if difference.interval is None:
        return "too few users to tell"
    if not difference.sign:
        return "the same" if difference.interval == (0, 0) else "no clear difference"
    return "better" if (difference.sign < 0) == metric_of(metric).lower_is_better else "worse"
