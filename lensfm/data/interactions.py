"""Ratings or events as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from lensfm.core.arrays import Array, sorted_pairs, stable_order

Scale = tuple[float, float]

NO_TIME = np.iinfo(np.int64).min


def _as_dtype(values: Array, dtype: type, name: str) -> Array:
    """Convert a column to the dtype that kernels take, unless that would change a value."""
    column: Array = np.asarray(values).astype(dtype, order="C", copy=False)
    if column is not values and not np.array_equal(column, values, equal_nan=True):
        raise TypeError(f"the values of {name} don't fit {np.dtype(dtype)}")
    return column


@dataclass(frozen=True)
class Interactions:
    """One row for each rating or event, in the order of the file. Repeated pairs are kept.

    `user` and `item` are rows of the users and items tables, and `value` is the rating or the
    event's weight. `timestamp` is in Unix seconds, and `nanosecond` has their fractions if
    there are any. `context` has each context column's codes. Impressions can have many such
    columns, so those of few values are int16.
    """

    user: Array
    item: Array
    value: Array
    timestamp: Array | None = None
    context: dict[str, Array] = field(default_factory=dict)
    nanosecond: Array | None = None

    def __post_init__(self) -> None:
        dtypes = {"user": np.int32, "item": np.int32, "value": np.float64, "timestamp": np.int64}
        for name, dtype in dtypes.items():
            if (column := getattr(self, name)) is not None:
                object.__setattr__(self, name, _as_dtype(column, dtype, name))
        codes = {
            name: each if np.asarray(each).dtype == np.int16 else _as_dtype(each, np.int32, name)
            for name, each in self.context.items()
        }
        object.__setattr__(self, "context", codes)
        columns = [self.item, self.value, self.timestamp, *codes.values()]
        if any(each is not None and each.shape != self.user.shape for each in columns):
            raise ValueError("the columns of Interactions differ in length")

    @staticmethod
    def concatenate(parts: Sequence["Interactions"]) -> "Interactions":
        """Stack parts of one table, which all have the same columns."""
        times = [part.timestamp for part in parts if part.timestamp is not None]
        fractions = [part.nanosecond for part in parts if part.nanosecond is not None]
        return Interactions(
            np.concatenate([part.user for part in parts]),
            np.concatenate([part.item for part in parts]),
            np.concatenate([part.value for part in parts]),
            np.concatenate(times) if times else None,
            {n: np.concatenate([part.context[n] for part in parts]) for n in parts[0].context},
            np.concatenate(fractions) if fractions else None,
        )

    def __len__(self) -> int:
        return len(self.user)

    def take(self, rows: Array | slice) -> "Interactions":
        timestamp = None if self.timestamp is None else self.timestamp[rows]
        context = {name: codes[rows] for name, codes in self.context.items()}
        nanosecond = None if self.nanosecond is None else self.nanosecond[rows]
        columns = self.user[rows], self.item[rows], self.value[rows]
        return Interactions(*columns, timestamp, context, nanosecond)

    def dated(self, default: int) -> "Interactions":
        """Return the rows with both columns of time. Rows that have none get this one."""
        timestamp = np.full(len(self), default) if self.timestamp is None else self.timestamp
        nanosecond = np.zeros(len(self), np.int32) if self.nanosecond is None else self.nanosecond
        return replace(self, timestamp=timestamp, nanosecond=nanosecond)

    @property
    def times_differ(self) -> bool:
        times = (each for each in (self.timestamp, self.nanosecond) if each is not None)
        return len(self) > 0 and any(np.ptp(each) for each in times)

    def time_order(self, tie_seed: int | None = None) -> Array:
        """Return the rows from the earliest to the latest.

        Rows of one time, or without any, are shuffled by the seed. Without a seed they keep the
        order of the file, so whatever learns from order must pass `Split.tie_seed`.
        """
        order = None if tie_seed is None else np.random.default_rng(tie_seed).permutation(len(self))
        for key in (self.nanosecond, self.timestamp):
            if key is not None:
                order = stable_order(key) if order is None else order[stable_order(key[order])]
        return np.arange(len(self)) if order is None else order

    def user_time_order(self, tie_seed: int | None = None) -> Array:
        """Return the rows user by user, and each user's as in `time_order`."""
        if tie_seed is None and self.nanosecond is None:
            order = stable_order(self.user)
            if self.timestamp is None or not len(self):
                return order
            user, time = self.user[order], self.timestamp[order]
            if np.all((time[1:] >= time[:-1]) | (user[1:] != user[:-1])):
                return order
        by_time = self.time_order(tie_seed)
        return by_time[stable_order(self.user[by_time])]

    def is_tied(self, order: Array) -> Array:
        """Tell, for each row in `order`, whether it has the user and time of the one before."""
        tied = np.arange(len(order)) > 0
        for key in (self.user, self.timestamp, self.nanosecond):
            if key is not None:
                tied[1:] &= np.diff(key[order]) == 0
        return tied

    def pair_keys(self) -> Array:
        """Return one integer for each row, which is the same for the same (user, item) pair."""
        return (
            self.user.astype(np.int64) << int(self.item.max(initial=0)).bit_length()
        ) + self.item

    def count_repeats(self) -> int:
        """Count the rows that repeat the (user, item) pair of another row."""
        pairs, _ = sorted_pairs(self.user, self.item)
        return int(np.count_nonzero(pairs[1:] == pairs[:-1]))

    def last_of_pair(self, order: Array, by_context: bool = False) -> Array:
        """Return, for each row, the row of its (user, item) pair that comes last in `order`.

        With `by_context`, the same pair in another context is another pair.
        """
        keys = [*(self.context.values() if by_context else ()), self.pair_keys()]
        for key in keys:
            order = order[stable_order(key[order])]
        is_last = np.ones(len(self), bool)
        is_last[:-1] = np.any([np.diff(key[order]) != 0 for key in keys], axis=0)
        last = np.empty(len(self), np.int64)
        last[order] = order[is_last][np.cumsum(is_last) - is_last]
        return last

    def stands_for_pair(self, is_log: bool, by_context: bool = False) -> Array:
        """Mark each pair's latest rating, or in an event log its event of the highest weight."""
        order = self.time_order()
        if is_log:
            order = order[np.argsort(self.value[order], kind="stable")]
        return np.asarray(self.last_of_pair(order, by_context) == np.arange(len(self)))

    def one_per_pair(self, is_log: bool, by_context: bool = False) -> "Interactions":
        return self.take(self.stands_for_pair(is_log, by_context)) if self.count_repeats() else self
