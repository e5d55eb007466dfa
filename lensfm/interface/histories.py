"""Users' events as the rows of a sparse matrix."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from lensfm.core.arrays import Array, Csr, indptr_of, stable_order
from lensfm.data.interactions import Interactions


@dataclass(frozen=True)
class Histories:
    """Each user's items and ratings, as the rows of a CSR matrix.

    For a recommender that `uses_order`, they are in time order and have their `times`.
    """

    items: Csr
    values: Array
    times: Array | None = None  # in Unix seconds
    # True for an event at the time of the one before it. The order of such events means nothing.
    is_tied: Array | None = None

    @staticmethod
    def by_user(rows: Interactions, n_users: int) -> "Histories":
        """Group the rows by user, and keep their order."""
        is_grouped = np.all(rows.user[1:] >= rows.user[:-1])
        return Histories._of(rows, n_users, slice(None) if is_grouped else stable_order(rows.user))

    @staticmethod
    def in_time_order(rows: Interactions, n_users: int, tie_seed: int | None) -> "Histories":
        """Group the rows by user, and sort each one's by time; see `Interactions.time_order`."""
        order = rows.user_time_order(tie_seed)
        return replace(
            Histories._of(rows, n_users, order),
            times=None if rows.timestamp is None else rows.timestamp[order],
            is_tied=None if tie_seed is None else rows.is_tied(order),
        )

    @staticmethod
    def _of(rows: Interactions, n_users: int, order: Array | slice) -> "Histories":
        indptr = indptr_of(np.bincount(rows.user, minlength=n_users))
        return Histories(Csr(indptr, rows.item[order]), rows.value.astype(np.float32)[order])

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Histories":
        return replace(Histories(**state), items=Csr(**state["items"]))

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        """Yield each user's items and their ratings."""
        for first, end in pairwise(self.items.indptr.tolist()):
            yield self.items.indices[first:end], self.values[first:end]

    def _with_events(self, indptr: Array, events: Array | slice) -> "Histories":
        times, is_tied = (None if a is None else a[events] for a in (self.times, self.is_tied))
        return Histories(
            Csr(indptr, self.items.indices[events]), self.values[events], times, is_tied
        )

    def take(self, users: Array) -> "Histories":
        return self._with_events(*self.items.entries_of(users))

    def keep(self, events: Array) -> "Histories":
        """Return the histories with only the events in this mask."""
        kept = self._with_events(indptr_of(events)[self.items.indptr], events)
        if self.is_tied is None:
            return kept
        return replace(kept, is_tied=np.diff(np.cumsum(~self.is_tied)[events], prepend=0) == 0)

    @property
    def ages(self) -> Array:
        """For each event, the number of its user's events that follow it."""
        last = np.repeat(self.items.indptr[1:] - 1, self.items.sizes)
        return np.asarray(last - np.arange(len(last)))

    def decayed(self, decay: float) -> Array:
        """Return decay^n for each event that n follow. Events of one time share their mean."""
        weights = decay**self.ages
        if self.is_tied is None:
            return np.asarray(weights)
        moment = np.cumsum(~self.is_tied) - 1
        return np.asarray((np.bincount(moment, weights) / np.bincount(moment))[moment])

    def _interactions(self) -> Interactions:
        return Interactions(self.items.entry_rows, self.items.indices, self.values)

    def distinct(self) -> "Histories":
        """Return the histories with each item once, at its highest rating or weight."""
        rows = self._interactions()
        once = rows.one_per_pair(is_log=True)
        return self if once is rows else Histories.by_user(once, len(self))

    @property
    def is_repeat(self) -> Array:
        """True for each event of an item that its user has had before."""
        rows = self._interactions()
        if not rows.count_repeats():
            return np.zeros(len(rows), bool)
        position = np.arange(len(rows))
        return np.asarray(rows.last_of_pair(position[::-1]) != position)

    def with_rows(self, rows: Array, new: "Histories") -> "Histories":
        """Return these histories with `new` in these rows, which may be further ones."""

        def joined(own: Array | None, more: Array | None) -> Array | None:
            return None if own is None or more is None else np.append(own, more)

        both = Histories(
            self.items.append(new.items),
            np.append(self.values, new.values),
            joined(self.times, new.times),
            joined(self.is_tied, new.is_tied),
        )
        source = np.arange(max(len(self), int(rows.max()) + 1))
        source[rows] = len(self) + np.arange(len(rows))
        return both.take(source)

    def to_csr(self, n_items: int) -> Any:
        """Return the ratings as a SciPy matrix of [users, items]."""
        from scipy.sparse import csr_array

        parts = self.values, self.items.indices, self.items.indptr
        return csr_array(parts, shape=(len(self), n_items), copy=True)
