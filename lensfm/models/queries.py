"""What a scorer is asked about: users to score all items for, or (user, item) pairs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array, Csr, indptr_of, stable_order
from lensfm.core.errors import Unsupported
from lensfm.data.interactions import Interactions
from lensfm.features.entities import Entities


@dataclass(frozen=True)
class Histories:
    """Each user's items and ratings, as the rows of a CSR matrix.

    They are in time order for a recommender that `uses_order`.
    """

    items: Csr
    values: Array

    @staticmethod
    def of(rows: Interactions, n_users: int, in_time_order: bool) -> "Histories":
        if in_time_order:
            order: Array | slice = rows.user_time_order()
        else:
            order = (
                slice(None) if np.all(rows.user[1:] >= rows.user[:-1]) else stable_order(rows.user)
            )
        indptr = indptr_of(np.bincount(rows.user, minlength=n_users))
        return Histories(Csr(indptr, rows.item[order]), rows.value.astype(np.float32)[order])

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        """Yield each user's items and their ratings."""
        for first, end in pairwise(self.items.indptr.tolist()):
            yield self.items.indices[first:end], self.values[first:end]

    def take(self, users: Array) -> "Histories":
        indptr, entries = self.items.entries_of(users)
        return Histories(Csr(indptr, self.items.indices[entries]), self.values[entries])

    @property
    def ages(self) -> Array:
        """For each event, the number of its user's events that follow it."""
        last = np.repeat(self.items.indptr[1:] - 1, self.items.sizes)
        return np.asarray(last - np.arange(len(last)))

    def keep(self, events: Array) -> "Histories":
        """Return the histories with only the events in this mask."""
        indptr = indptr_of(events)[self.items.indptr]
        return Histories(Csr(indptr, self.items.indices[events]), self.values[events])

    def _interactions(self) -> Interactions:
        return Interactions(self.items.entry_rows, self.items.indices, self.values)

    def distinct(self) -> "Histories":
        """Return the histories with each item once, at its highest rating or weight."""
        rows = self._interactions()
        return (
            Histories.of(rows.one_per_pair(is_log=True), len(self), False)
            if rows.count_repeats()
            else self
        )

    @property
    def is_repeat(self) -> Array:
        """True for each event of an item that its user has had before."""
        rows = self._interactions()
        position = np.arange(len(rows))
        return (
            rows.last_of_pair(position[::-1]) != position if rows.count_repeats() else position < 0
        )

    def with_rows(self, rows: Array, new: "Histories") -> "Histories":
        """Return these histories with `new` in these rows, which may be further ones."""
        source = np.arange(max(len(self), int(rows.max()) + 1))
        source[rows] = len(self) + np.arange(len(rows))
        return Histories(self.items.append(new.items), np.append(self.values, new.values)).take(
            source
        )

    def to_csr(self, n_items: int) -> Any:
        """Return the ratings as a SciPy matrix of [users, items]."""
        from scipy.sparse import csr_array

        parts = self.values, self.items.indices, self.items.indptr
        return csr_array(parts, shape=(len(self), n_items), copy=True)


@dataclass(frozen=True)
class ModelIndex:
    """A model's users and items, and each user's history: all that it has apart from weights."""

    users: Entities
    items: Entities
    histories: Histories
    dislike: float | None  # a history with nothing above this rating has no likes


@dataclass(frozen=True)
class _ForUsers:
    index: ModelIndex
    row: Array  # of each user in `index`, or UNKNOWN
    # The rows of users who were folded in, if the scorer has no `fold_in` of its own.
    unfitted_rows: Array | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.row)

    @property
    def user(self) -> Array:
        """Each user's row in the training data, or -1, for which a table needs a last row."""
        if self.unfitted_rows is not None and np.isin(self.row, self.unfitted_rows).any():
            raise Unsupported(
                "this model has weights for each user, and no `fold_in` for a new one"
            )
        return self.row


@dataclass(frozen=True)
class Queries(_ForUsers):
    """The users to score all items for."""

    context: dict[str, Array] = field(default_factory=dict)  # each column's codes, or UNKNOWN

    timestamp = None  # a list is for a new day and session

    def take(self, part: Array | slice) -> "Queries":
        context = {name: codes[part] for name, codes in self.context.items()}
        return replace(self, row=self.row[part], context=context)

    @property
    def n_items(self) -> int:
        return len(self.index.items)

    @property
    def history(self) -> Histories:
        """One row for each query."""
        return self.index.histories.take(self.row)

    @property
    def history_sizes(self) -> Array:
        return _row_sizes(self.index.histories.items, self.row)

    @property
    def has_likes(self) -> Array:
        """True where the history has more than dislikes."""
        if self.index.dislike is None:
            return self.history_sizes > 0
        history = self.history
        likes = indptr_of(history.values > np.float32(self.index.dislike))
        return np.diff(likes[history.items.indptr]) > 0

    def has_attributes(self, names: Iterable[str]) -> Array:
        """Tell which users have a value that training saw in one of these attributes."""
        found = np.zeros(len(self), bool)
        for attribute in filter(None, map(self.index.users.attribute, names)):
            found |= _row_sizes(attribute.features, self.row) > 0
        return found


def _row_sizes(matrix: Csr, rows: Array) -> Array:
    return np.where(rows == UNKNOWN, 0, matrix.indptr[rows + 1] - matrix.indptr[rows])


@dataclass(frozen=True)
class Pairs(_ForUsers):
    """The (user, item) pairs to predict. An unknown item is -1, and a missing time is NO_TIME."""

    item: Array
    timestamp: Array | None = None
    context: dict[str, Array] = field(default_factory=dict)

    def by_query(self) -> tuple[Queries, Csr]:
        """Return the distinct (user, context) queries, and the positions of each one's pairs."""
        order, keys = np.arange(len(self)), [*self.context.values(), self.row]
        for key in keys:
            order = order[stable_order(key[order])]
        firsts = np.flatnonzero(np.any([np.diff(key[order], prepend=-2) for key in keys], axis=0))
        queries = Queries(self.index, self.row, self.context, unfitted_rows=self.unfitted_rows)
        return queries.take(order[firsts]), Csr(np.append(firsts, len(self)), order)


@dataclass(frozen=True)
class NewUsers:
    """Users to fold in. `index` has them already, in `rows`."""

    index: ModelIndex
    rows: Array
    ratings: Interactions  # its `user` counts through `rows`, and its `item` may be UNKNOWN
