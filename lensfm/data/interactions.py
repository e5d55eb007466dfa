"""Ratings or events as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field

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
    event's weight. `timestamp` is in Unix seconds. `context` has each context column's codes.
    """

    user: Array
    item: Array
    value: Array
    timestamp: Array | None = None
    context: dict[str, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        dtypes = {"user": np.int32, "item": np.int32, "value": np.float64, "timestamp": np.int64}
        for name, dtype in dtypes.items():
            if (column := getattr(self, name)) is not None:
                object.__setattr__(self, name, _as_dtype(column, dtype, name))
        codes = {name: _as_dtype(each, np.int32, name) for name, each in self.context.items()}
        object.__setattr__(self, "context", codes)
        columns = [self.item, self.value, self.timestamp, *codes.values()]
        if any(each is not None and each.shape != self.user.shape for each in columns):
            raise ValueError("the columns of Interactions differ in length")

    @staticmethod
    def concatenate(parts: Sequence["Interactions"]) -> "Interactions":
        times = [part.timestamp for part in parts if part.timestamp is not None]
        return Interactions(
            np.concatenate([part.user for part in parts]),
            np.concatenate([part.item for part in parts]),
            np.concatenate([part.value for part in parts]),
            np.concatenate(times) if times else None,
            {n: np.concatenate([part.context[n] for part in parts]) for n in parts[0].context},
        )

    def __len__(self) -> int:
        return len(self.user)

    def take(self, rows: Array | slice) -> "Interactions":
        timestamp = None if self.timestamp is None else self.timestamp[rows]
        context = {name: codes[rows] for name, codes in self.context.items()}
        return Interactions(self.user[rows], self.item[rows], self.value[rows], timestamp, context)

    def time_order(self) -> Array:
        """Return the rows from the earliest to the latest. Equal times keep the file's order."""
        return np.arange(len(self)) if self.timestamp is None else stable_order(self.timestamp)

    def user_time_order(self) -> Array:
        """Return the rows user by user, and each user's in time order."""
        order = stable_order(self.user)
        if self.timestamp is None or not len(self):
            return order
        user, time = self.user[order], self.timestamp[order]
        if np.all((time[1:] >= time[:-1]) | (user[1:] != user[:-1])):
            return order
        by_time = self.time_order()
        return by_time[stable_order(self.user[by_time])]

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

    def one_per_pair(self, is_log: bool, by_context: bool = False) -> "Interactions":
        """Keep each pair's latest rating, or in an event log its event of the highest weight."""
        order = self.time_order()
        if is_log:
            order = order[np.argsort(self.value[order], kind="stable")]
        return self.take(self.last_of_pair(order, by_context) == np.arange(len(self)))
