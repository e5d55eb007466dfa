"""Decayed counts of events: an item's trend, and a user's own repeats of an item.

Time is counted in periods, each of which holds an equal share of the training events. So the same
half-lives suit any dataset, and a stray date such as 1970 or 2099 moves nothing.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lensfm.core.arrays import Array, Csr, indptr_of

PERIODS = 256
HALF_LIVES = (1.0, 4.0, 16.0, 64.0, np.inf)  # in periods
PSEUDO_COUNT = 0.3  # is added to an item's count before the log is taken
# How the half-life of plain trending is chosen.
TRENDING_HALF_LIVES = (256.0, 128.0, 64.0, 32.0, 16.0, 8.0, 4.0, 2.0, 1.0)
VALIDATION_CUTS, VALIDATION_PERIODS, JUDGED_ITEMS = 3, 26, 20


def decay_table() -> Array:
    """Return the weight of an event by its age in periods: [PERIODS + 1, half-lives]."""
    return np.asarray(0.5 ** (np.arange(PERIODS + 1)[:, None] / np.array(HALF_LIVES)), np.float32)


def period_starts(times: Array) -> Array:
    """Return the times at which the second and each later period start."""
    return np.asarray(np.sort(times)[np.arange(1, PERIODS) * len(times) // PERIODS])


def periods_of(times: Array, starts: Array) -> Array:
    """Return each time's period. Equal times are in the same one."""
    return np.searchsorted(starts, times, side="right").astype(np.int32)


@dataclass(frozen=True)
class Trend:
    """Each period's items, with the summed weight of their events. It is no larger than those."""

    starts: Array  # see `period_starts`
    end: int  # the time of the last event
    by_period: Csr  # [PERIODS, items]

    @staticmethod
    def of(item: Array, times: Array, weights: Array) -> "Trend":
        starts = period_starts(times)
        keys = (periods_of(times, starts).astype(np.int64) << 32) + item
        keys, position = np.unique(keys, return_inverse=True)
        indptr = indptr_of(np.bincount(keys >> 32, minlength=PERIODS))
        sums = np.bincount(position, weights).astype(np.float32)
        return Trend(
            starts, int(times.max()), Csr(indptr, (keys & 0xFFFFFFFF).astype(np.int32), sums)
        )

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Trend":
        return Trend(state["starts"], state["end"], Csr(**state["by_period"]))

    def periods_before(self, times: Array) -> Array:
        """Return the number of periods that are over at each time. From `end` on, all are."""
        return np.where(times >= self.end, PERIODS, periods_of(times, self.starts))

    def counts(self, n_items: int, half_life: float, periods: Array) -> Array:
        """Return the decayed counts after some rising numbers of periods: [numbers, items]."""
        indptr, items, weights = self.by_period.indptr, self.by_period.indices, self.by_period.data
        assert weights is not None
        found, counts, done = np.empty((len(periods), n_items), np.float32), np.zeros(n_items), 0
        for row, end in enumerate(periods.tolist()):
            own = slice(indptr[done], indptr[end])
            ages = np.arange(end - done, 0, -1)
            decays = np.repeat(0.5 ** (ages / half_life), np.diff(indptr[done : end + 1]))
            counts *= 0.5 ** ((end - done) / half_life)
            counts += np.bincount(items[own], weights[own] * decays, n_items)
            found[row], done = counts, end
        return found

    def shares(self, n_items: int, half_life: float, periods: Array) -> Array:
        """Return `counts` as each item's share of them."""
        counts = self.counts(n_items, half_life, periods)
        return np.asarray(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-9))

    def best_half_life(self, n_items: int) -> float:
        """Return the half-life whose top items were had most in the time that followed.

        The last few stretches of the training rows serve in turn as validation rows.
        """
        cuts = PERIODS - VALIDATION_PERIODS * np.arange(VALIDATION_CUTS, -1, -1)
        later = np.diff(self.counts(n_items, np.inf, cuts), axis=0)
        discounts = 1 / np.log2(np.arange(min(n_items, JUDGED_ITEMS)) + 2)

        def gain(half_life: float) -> float:
            top = np.argsort(-self.counts(n_items, half_life, cuts[:-1]), kind="stable")
            return float((np.take_along_axis(later, top[:, : len(discounts)], 1) @ discounts).sum())

        return max(TRENDING_HALF_LIVES, key=gain)

    def features(self, n_items: int, periods: int = PERIODS) -> Array:
        """Return log(count + PSEUDO_COUNT) after so many periods, as [items, half-lives]."""
        counts = [self.counts(n_items, each, np.array([periods]))[0] for each in HALF_LIVES]
        return np.asarray(np.log(np.column_stack(counts) + np.float32(PSEUDO_COUNT)))


def repeat_features(items: Csr, ages: Array) -> tuple[Array, Array, Array]:
    """Describe each user's own items, given the age in periods of each event of their histories.

    Returns each distinct pair's user and item, and [pairs, half-lives + 1]: log(1 + the decayed
    number of events), and last a 1 for having had the item at all.
    """
    keys = (items.entry_rows.astype(np.int64) << 32) + items.indices
    keys, pair = np.unique(keys, return_inverse=True)
    counts = [np.bincount(pair, decays[ages], len(keys)) for decays in decay_table().T]
    features = np.column_stack([*np.log1p(counts), np.ones(len(keys))]).astype(np.float32)
    return keys >> 32, keys & 0xFFFFFFFF, features
