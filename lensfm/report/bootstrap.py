"""95% intervals by resampling users, since one user's ratings are not independent."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.threads import parallel_map, serial_blas, slices
from lensfm.evaluation.metrics import METRICS, value_of

Key = TypeVar("Key", bound=Hashable)

RESAMPLES = 1000
FEWEST_USERS = 10  # below this, resampling says little


@dataclass(frozen=True)
class Estimate:
    value: float
    draws: Array  # of the value, under each resample; empty if there are too few users

    def __sub__(self, other: "Estimate") -> "Estimate":
        enough = len(self.draws) and len(other.draws)
        return Estimate(
            self.value - other.value, self.draws - other.draws if enough else np.zeros(0)
        )

    @property
    def interval(self) -> tuple[float, float] | None:
        draws = self.draws[np.isfinite(self.draws)]
        if not len(draws):
            return None
        low, high = np.quantile(draws, [0.025, 0.975]).tolist()
        return low, high

    @property
    def sign(self) -> int:
        """Of a difference: 0 unless its whole interval is on one side of zero."""
        low, high = self.interval or (0, 0)
        return (low > 0) - (high < 0)


def bootstrap(
    terms: Mapping[Key, Mapping[str, Array]], seed: int = 0
) -> dict[Key, dict[str, Estimate]]:
    """Each model's metrics, from terms over the same users. All get the same resamples."""
    cells = [(key, name) for key in terms for name in terms[key]]
    table = np.concatenate([terms[key][name] for key, name in cells]).T
    users = len(table)

    def resample(part: slice) -> Array:
        rng = np.random.default_rng([seed, part.start])
        picks = rng.integers(users, size=(part.stop - part.start, users), dtype=np.int32)
        return np.asarray(
            np.array([np.bincount(row, minlength=users) for row in picks], float) @ table
        )

    with serial_blas():
        sums = np.concatenate(parallel_map(resample, slices(RESAMPLES, 25)))
    estimates: dict[Key, dict[str, Estimate]] = {key: {} for key in terms}
    for (key, name), total, weight in zip(cells, sums.T[::2], sums.T[1::2], strict=True):
        if (value := value_of(name, terms[key][name])) is not None:
            with np.errstate(invalid="ignore"):
                draws = METRICS[name].finish(total / weight)
            enough = np.count_nonzero(terms[key][name][1]) >= FEWEST_USERS
            estimates[key][name] = Estimate(value, draws if enough else draws[:0])
    return estimates


def verdict(metric: str, difference: Estimate) -> str:
    if difference.interval is None:
        return "too few users to tell"
    if not difference.sign:
        return "the same" if difference.interval == (0, 0) else "no clear difference"
    return "better" if (difference.sign < 0) == METRICS[metric].is_error else "worse"
