"""Ratings and ragged lists as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Scale = tuple[float, float]

# The row of an id or context that is not known. Every table ends with a row for that case.
UNKNOWN = -1
NO_TIME = np.iinfo(np.int64).min


@dataclass(frozen=True)
class Ratings:
    """`user` and `item` are rows of the users and items tables; `timestamp` is Unix seconds."""

    user: Array
    item: Array
    value: Array
    timestamp: Array | None = None

    def __len__(self) -> int:
        return len(self.value)

    def take(self, rows: Array) -> "Ratings":
        timestamp = None if self.timestamp is None else self.timestamp[rows]
        return Ratings(self.user[rows], self.item[rows], self.value[rows], timestamp)


@dataclass(frozen=True)
class Lists:
    """One list of integers for each owner: list n is `members[starts[n]:starts[n + 1]]`."""

    starts: Array
    members: Array

    @staticmethod
    def of(lists: Sequence[Sequence[int]]) -> "Lists":
        members = np.fromiter(chain.from_iterable(lists), np.int32)
        return Lists(starts_of(np.fromiter(map(len, lists), np.int64)), members)

    @staticmethod
    def grouped(owner: Array, member: Array, owners: int) -> "Lists":
        """From (owner, member) pairs; each list comes out sorted."""
        pairs, bits = sorted_pairs(owner, member)
        firsts = np.arange(min(owners, int(owner.max(initial=0)) + 1), dtype=pairs.dtype) << bits
        starts = np.full(owners + 1, len(pairs))
        starts[: len(firsts)] = np.searchsorted(pairs, firsts)
        pairs &= (1 << bits) - 1
        return Lists(starts, pairs.astype(np.int32))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def sizes(self) -> Array:
        return np.diff(self.starts)

    @property
    def owners(self) -> Array:
        return np.repeat(np.arange(len(self), dtype=np.int32), self.sizes)

    def take(self, rows: Array) -> "Lists":
        """The lists of these owners. UNKNOWN has an empty one."""
        if len(rows) and rows[0] != UNKNOWN and np.all(np.diff(rows) == 1):
            starts = self.starts[rows[0] : rows[-1] + 2]
            return Lists(starts - starts[0], self.members[starts[0] : starts[-1]])
        sizes = np.where(rows == UNKNOWN, 0, self.starts[rows + 1] - self.starts[rows])
        starts = starts_of(sizes)
        shifts = np.repeat(self.starts[rows] - starts[:-1], sizes)
        return Lists(starts, self.members[np.arange(starts[-1]) + shifts])

    def renumbered(self, numbers: Array) -> "Lists":
        """Replace member m by `numbers[m]`, and drop those that become UNKNOWN."""
        members = numbers[self.members].astype(np.int32)
        kept = members != UNKNOWN
        return Lists(starts_of(kept)[self.starts], members[kept])

    def joined(self, more: "Lists") -> "Lists":
        starts = np.concatenate([self.starts, self.starts[-1] + more.starts[1:]])
        return Lists(starts, np.concatenate([self.members, more.members]))


def liked_from(values: Array, scale: Scale) -> float:
    """The lowest rating that counts as liked: three quarters of the way up the scale.

    On skewed data, such as play counts, it is lower, so that a quarter of the ratings reach it.
    """
    bar = scale[0] + 0.75 * (scale[1] - scale[0])
    if 4 * np.count_nonzero(values >= bar) >= len(values):
        return bar
    return float(np.quantile(values, 0.75, method="lower"))


def starts_of(sizes: Array) -> Array:
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def positions_of(rows: Array, length: int) -> Array:
    """For each of range(length), its position in `rows`, or UNKNOWN."""
    positions = np.full(length, UNKNOWN, np.int32)
    positions[rows] = np.arange(len(rows))
    return positions


def find(keys: Array, wanted: Array) -> Array:
    """The position of each wanted key among sorted keys, or UNKNOWN."""
    if not len(keys):
        return np.full(len(wanted), UNKNOWN)
    order = np.argsort(wanted)  # searching in order spares cache misses
    places = np.empty(len(wanted), np.int64)
    places[order] = np.searchsorted(keys, wanted[order]).clip(max=len(keys) - 1)
    return np.where(keys[places] == wanted, places, UNKNOWN)


def sorted_pairs(high: Array, low: Array) -> tuple[Array, int]:
    """Pairs packed as `high << bits | low`, sorted. NumPy sorts values far faster than indices."""
    bits = int(low.max(initial=0)).bit_length()
    narrow = int(high.max(initial=0)).bit_length() + bits < 32
    pairs: Array = high.astype(np.int32 if narrow else np.int64)
    pairs <<= bits
    pairs |= low
    pairs.sort()
    return pairs, bits


def stable_order(keys: Array) -> Array:
    """A stable argsort of integers."""
    if np.all(keys[1:] >= keys[:-1]):
        return np.arange(len(keys))
    shifted = keys - keys.min()
    if int(shifted.max(initial=0)).bit_length() + len(keys).bit_length() > 63:
        return np.argsort(keys, kind="stable")
    pairs, bits = sorted_pairs(shifted, np.arange(len(keys), dtype=np.int32))
    pairs &= (1 << bits) - 1
    return pairs
