"""What a scorer is asked about: queries to score all items for, or (user, item) pairs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from lensfm.core.arrays import Array, Csr, indptr_of, stable_order, with_rows
from lensfm.core.errors import Unsupported
from lensfm.data.interactions import Interactions
from lensfm.features.attributes import Attribute
from lensfm.features.entities import Entities
from lensfm.interface.histories import Histories


@dataclass(frozen=True)
class _ForUsers:
    row: Array  # of each user in the model's index, or UNKNOWN
    # The rows of users who were folded in, if the scorer has no `fold_in` of its own.
    unfitted_rows: Array | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.row)

    @property
    def user(self) -> Array:
        """Each user's row in the scorer's tables, or -1, for which a table needs a last row."""
        if self.unfitted_rows is not None and np.isin(self.row, self.unfitted_rows).any():
            raise Unsupported(
                "this model has weights for each user, and no `fold_in` for a new one"
            )
        return self.row


@dataclass(frozen=True)
class Queries(_ForUsers):
    """Requests to score all items. Each holds all that is known of who asks, and when."""

    history: Histories
    attributes: dict[str, Attribute]  # of the users
    context: dict[str, Array]  # each column's codes, or UNKNOWN
    time: Array | None  # of asking, in Unix seconds
    items: Entities  # the catalogue
    dislike: float | None  # a history with nothing above this rating has no likes

    timestamp = None  # a list is for no one day or session of the `day` and `session` features

    def take(self, part: Array | slice) -> "Queries":
        positions = np.arange(*part.indices(len(self))) if isinstance(part, slice) else part
        return replace(
            self,
            row=self.row[part],
            history=self.history.take(positions),
            attributes={name: each.take(positions) for name, each in self.attributes.items()},
            context={name: codes[part] for name, codes in self.context.items()},
            time=None if self.time is None else self.time[part],
        )

    @property
    def n_items(self) -> int:
        return len(self.items)

    @property
    def history_sizes(self) -> Array:
        return self.history.items.sizes

    @property
    def has_likes(self) -> Array:
        """True where the history has more than dislikes."""
        if self.dislike is None:
            return self.history_sizes > 0
        likes = indptr_of(self.history.values > np.float32(self.dislike))
        return np.diff(likes[self.history.items.indptr]) > 0

    def has_attributes(self, names: Iterable[str]) -> Array:
        """Tell which users have a value that training saw in one of these attributes."""
        found = np.zeros(len(self), bool)
        for name in self.attributes.keys() & set(names):
            found |= self.attributes[name].features.sizes > 0
        return found

    def pairs(self) -> "Pairs":
        """Return each query's pair with every item."""
        query = np.repeat(np.arange(len(self)), self.n_items)
        return Pairs(
            self.row[query],
            np.tile(np.arange(self.n_items), len(self)),
            None,
            {name: codes[query] for name, codes in self.context.items()},
            lambda pairs: self.take(query[pairs]),
            unfitted_rows=self.unfitted_rows,
        )


@dataclass(frozen=True)
class Pairs(_ForUsers):
    """The (user, item) pairs to predict. An unknown item is -1, and a missing time is NO_TIME."""

    item: Array
    timestamp: Array | None
    context: dict[str, Array]
    queries_of: Callable[[Array], Queries]  # given the positions of some pairs

    def by_query(self) -> tuple[Queries, Csr]:
        """Return the distinct (user, context) queries, and the positions of each one's pairs."""
        order, keys = np.arange(len(self)), [*self.context.values(), self.row]
        for key in keys:
            order = order[stable_order(key[order])]
        firsts = np.flatnonzero(np.any([np.diff(key[order], prepend=-2) for key in keys], axis=0))
        queries = replace(self.queries_of(order[firsts]), unfitted_rows=self.unfitted_rows)
        return queries, Csr(np.append(firsts, len(self)), order)


@dataclass(frozen=True)
class ModelIndex:
    """Users with their histories, and the catalogue: what queries are made from.

    A model has one for its own users. A visitor gets a small one, which shares the catalogue.
    """

    users: Entities
    items: Entities
    histories: Histories
    dislike: float | None
    now: int | None = None  # the time of the last training row
    # Queries are asked now, or under a split of each user's own time, at the user's last event.
    asks_at_last_event: bool = False

    def queries(self, rows: Array, context: dict[str, Array] | None = None) -> Queries:
        """Return the queries of these users. That of UNKNOWN has no history and no attributes."""
        history = self.histories.take(rows)
        time = None if self.now is None else np.full(len(rows), self.now)
        if self.asks_at_last_event and time is not None and history.times is not None:
            has_events = history.items.sizes > 0
            time[has_events] = history.times[history.items.indptr[1:][has_events] - 1]
        return Queries(
            rows,
            history,
            {each.name: each.take(rows) for each in self.users.attributes},
            context or {},
            time,
            self.items,
            self.dislike,
        )

    def pairs(self, rows: Interactions) -> Pairs:
        def queries_of(pairs: Array) -> Queries:
            context = {name: codes[pairs] for name, codes in rows.context.items()}
            return self.queries(rows.user[pairs], context)

        return Pairs(rows.user, rows.item, rows.timestamp, rows.context, queries_of)


@dataclass(frozen=True)
class NewUsers:
    """Users to fold in. `index` has them already, in `rows`, and may have no other users."""

    index: ModelIndex
    rows: Array
    ratings: Interactions  # its `user` counts through `rows`, and its `item` may be UNKNOWN

    def put(self, table: Array, values: Array) -> Array:
        """Return a table with a row for each user of `index`, and these values for the new ones."""
        return with_rows(table, self.rows, values, len(self.index.users))
