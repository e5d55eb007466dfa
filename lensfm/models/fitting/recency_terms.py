"""The `trend` and `repeat` terms of a fitted model's scores, as of its last training row."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array, find, positions_of
from lensfm.features.recency import PERIODS, periods_of, repeat_features
from lensfm.interface.bounds import ScoreBounds, ShortlistScorer
from lensfm.interface.queries import Queries
from lensfm.interface.scorer import Contribution


def own_items(queries: Queries, starts: Array, lag: int) -> tuple[Array, Array, Array]:
    """Return `repeat_features` of the histories, `lag` periods after the time of asking."""
    history = queries.history
    assert history.times is not None and queries.time is not None
    asked_in = np.repeat(periods_of(queries.time, starts), history.items.sizes)
    ages = np.clip(asked_in + lag - periods_of(history.times, starts), 0, PERIODS)
    return repeat_features(history.items, ages)


@dataclass(frozen=True)
class RecencyTerms:
    # [2, items + 1]: each item's term for users with a history and without, and last a new item's.
    trend: Array | None
    repeat_weights: Array | None  # of `repeat_features`
    starts: Array  # of the periods
    lag: int  # 1 if the lists are for the time after the present period, and else 0

    @staticmethod
    def from_state(state: dict[str, Any] | None) -> "RecencyTerms | None":
        return None if state is None else RecencyTerms(**state)

    @property
    def has_trend(self) -> bool:
        return self.trend is not None

    @property
    def has_repeat(self) -> bool:
        return self.repeat_weights is not None

    @staticmethod
    def kinds_of(queries: Queries) -> Array:
        """Return [queries, 2], with a 1 for the row of `trend` that each query takes."""
        is_empty = queries.history_sizes == 0
        return np.column_stack([~is_empty, is_empty]).astype(np.float32)

    def trend_terms(self, n_items: int) -> Array:
        """Return `trend` for a catalogue that may have grown: [2, items]."""
        if self.trend is None:
            return np.zeros((2, n_items), np.float32)
        return self.trend.take(np.arange(n_items), axis=1, mode="clip")

    def add_repeats(self, queries: Queries, scores: Array, items: Array | None = None) -> None:
        """Add the `repeat` terms to [queries, items], which has these items or else all."""
        if self.repeat_weights is not None:
            query, item, features = own_items(queries, self.starts, self.lag)
            column = item if items is None else positions_of(items, queries.n_items)[item]
            listed = column != UNKNOWN
            scores[query[listed], column[listed]] += (features @ self.repeat_weights)[listed]

    def _trend_at(self, queries: Queries, query: Array, item: Array) -> Array:
        if self.trend is None:
            return np.zeros(len(item))
        row = (queries.history_sizes == 0).astype(int)[query]
        return np.asarray(self.trend[row, np.minimum(item, self.trend.shape[1] - 1)])

    def _repeats_at(self, queries: Queries, query: Array, item: Array) -> Array:
        if self.repeat_weights is None:
            return np.zeros(len(item))
        own_query, own_item, features = own_items(queries, self.starts, self.lag)
        position = find((own_query << 32) + own_item, (query.astype(np.int64) << 32) + item)
        return np.asarray(np.append(features @ self.repeat_weights, 0)[position])

    def at(self, queries: Queries, query: Array, item: Array) -> Array:
        """Return the sum of both terms for pairs of a query's position and an item."""
        return np.asarray(
            self._trend_at(queries, query, item) + self._repeats_at(queries, query, item)
        )

    def explain(self, query: Queries, item: int) -> list[Contribution]:
        pair = np.zeros(1, int), np.array([item])
        times = int(np.count_nonzero(query.history.items.indices == item))
        return [
            Contribution("trend", "trending", float(self._trend_at(query, *pair)[0])),
            Contribution("repeat", times_bought(times), float(self._repeats_at(query, *pair)[0])),
        ]


@dataclass(frozen=True)
class BoundsWithRepeats:
    """Adds the `repeat` terms to a shortlist's scores. They are zero for the bounded items."""

    inner: ScoreBounds
    recency: RecencyTerms

    @property
    def typical(self) -> Array:
        return self.inner.typical

    def outside(self, others: Array) -> ShortlistScorer:
        without_repeats = self.inner.outside(others)

        def score(queries: Queries, items: Array) -> tuple[Array, Array]:
            scores, bound = without_repeats(queries, items)
            self.recency.add_repeats(queries, scores, items)
            return scores, bound

        return score


def times_bought(times: int) -> str:
    return "bought once" if times == 1 else f"bought {times} times"
