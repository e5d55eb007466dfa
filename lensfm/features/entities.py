"""Users or items, with their attribute columns one-hot encoded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array, Csr, positions_of
from lensfm.core.limits import MAX_ATTRIBUTE_VALUES, check_count
from lensfm.data.dataset import EntityColumns, attribute_names

# A number is one-hot too: a bin for each value where there are few, else quantile bins.
FEW_NUMBERS = 24
QUANTILE_BINS = 16


@dataclass(frozen=True)
class Attribute:
    """One column of a users or items table, as a sparse matrix of [entities, labels].

    The matrix of categories is only a pattern. Other kinds of attribute give it values.
    """

    name: str
    labels: list[str]
    matrix: Csr
    n_features: int  # labels below this index occur in training, and so have weights
    edges: list[float] | None = None  # between the bins of a number; None for categories
    numbers: Array | None = None  # as they were before binning, with NaN for none

    @staticmethod
    def learn(name: str, values: Sequence[Any]) -> "Attribute":
        """Encode a number, a list of categories or None for each user or item."""
        present = [value for value in values if value is not None]
        if present and isinstance(present[0], float):
            edges = _edges(np.array(present))
            labels = _bin_labels(edges)
        else:
            edges, labels = None, sorted(set(chain.from_iterable(present)))
            check_count(len(labels), MAX_ATTRIBUTE_VALUES, f"distinct values of {name!r}")
        return Attribute(name, labels, Csr.from_lists([]), len(labels), edges).encode(values)

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Attribute":
        return replace(Attribute(**state), matrix=Csr(**state["matrix"]))

    def encode(self, values: Sequence[Any]) -> "Attribute":
        """Encode other users or items in the same columns. New labels are added after those."""
        numbers = None
        if self.edges is not None:
            numbers, names = np.array(values, float), _bin_labels(self.edges)
            bins = np.searchsorted(self.edges, numbers, side="right").tolist()
            values = [None if v is None else [names[b]] for v, b in zip(values, bins, strict=True)]
        labels = list(dict.fromkeys(chain(self.labels, *filter(None, values))))
        column = {label: position for position, label in enumerate(labels)}
        matrix = Csr.from_lists([sorted({column[v] for v in each or ()}) for each in values])
        return replace(self, labels=labels, matrix=matrix, numbers=numbers)

    def trained_on(self, n_rows: int) -> "Attribute":
        """Make features of just the labels that the first `n_rows` have, and put those first."""
        trained = np.zeros(len(self.labels), bool)
        trained[self.matrix.indices[: self.matrix.indptr[n_rows]]] = True
        order = np.argsort(~trained, kind="stable")
        matrix = self.matrix.map_columns(positions_of(order, len(order)))
        labels = [self.labels[each] for each in order.tolist()]
        return replace(self, labels=labels, matrix=matrix, n_features=int(trained.sum()))

    @cached_property
    def features(self) -> Csr:
        """The columns that have weights, with their values. Each of n categories is 1/sqrt(n)."""
        trained = self.matrix.keep(self.matrix.indices < self.n_features)
        return trained.with_unit_rows() if trained.data is None else trained

    def describe(self, row: int) -> str:
        """Return one row's labels, joined by `|`."""
        return "|".join(self.labels[n] for n in self.matrix.take(np.array([row])).indices)

    def take(self, rows: Array) -> "Attribute":
        numbers = None
        if self.numbers is not None:
            numbers = np.where(rows == UNKNOWN, np.nan, self.numbers[rows])
        return replace(self, matrix=self.matrix.take(rows), numbers=numbers)

    def append(self, more: "Attribute") -> "Attribute":
        """Add the rows of an attribute that `encode` made from this one."""
        numbers = None
        if self.numbers is not None and more.numbers is not None:
            numbers = np.append(self.numbers, more.numbers)
        return replace(more, matrix=self.matrix.append(more.matrix), numbers=numbers)


def _edges(numbers: Array) -> list[float]:
    edges = np.unique(numbers)
    if len(edges) > FEW_NUMBERS:
        shares = np.arange(QUANTILE_BINS) / QUANTILE_BINS
        edges = np.unique(np.append(np.quantile(numbers, shares, method="lower"), edges[1]))
    return edges[1:].tolist()


def _bin_labels(edges: list[float]) -> list[str]:
    bounds = ["", *(repr(edge).removesuffix(".0") for edge in edges), ""]
    return [f"[{low}..{high})" for low, high in pairwise(bounds)]


@dataclass(frozen=True)
class Entities:
    """The users or the items. Interactions refer to them by row."""

    ids: list[str]
    titles: list[str | None]
    attributes: list[Attribute]
    integer_ids: bool = False  # they came as integers, so they are returned as integers
    imdb: list[str | None] | None = None

    @staticmethod
    def learn(side: str, columns: EntityColumns, integer_ids: bool) -> "Entities":
        attributes = [Attribute.learn(n, columns[n]) for n in attribute_names(columns, side)]
        return Entities(
            columns[side], columns["title"], attributes, integer_ids, columns.get("imdb")
        )

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Entities":
        return replace(
            Entities(**state), attributes=[*map(Attribute.from_state, state["attributes"])]
        )

    def encode(self, side: str, columns: EntityColumns, integer_ids: bool) -> "Entities":
        """Encode other users or items in the same attribute columns."""
        missing = [None] * len(columns[side])
        attributes = [each.encode(columns.get(each.name, missing)) for each in self.attributes]
        imdb = self.imdb and columns.get("imdb", missing)
        return Entities(columns[side], columns.get("title", missing), attributes, integer_ids, imdb)

    def __len__(self) -> int:
        return len(self.ids)

    def attribute(self, name: str) -> Attribute | None:
        return next((each for each in self.attributes if each.name == name), None)

    @cached_property
    def _row(self) -> dict[str, int]:
        return dict(zip(self.ids, range(len(self)), strict=True))

    def rows_of(self, ids: Sequence[str]) -> Array:
        """Return the row of each id, or UNKNOWN."""
        row = self._row.get
        return np.array([row(each, UNKNOWN) for each in ids], np.int32)

    def label(self, row: int) -> str:
        """Return the title, or the id where there is none."""
        return self.titles[row] or self.ids[row]

    @property
    def described(self) -> Array:
        """True where there is a title or an attribute, so that it is known without any rating."""
        known = np.array([title is not None for title in self.titles], bool)
        for attribute in self.attributes:
            known |= attribute.matrix.sizes > 0
        return known

    def take(self, rows: Array) -> "Entities":
        picked = rows.tolist()
        return replace(
            self,
            ids=[self.ids[row] for row in picked],
            titles=[self.titles[row] for row in picked],
            attributes=[each.take(rows) for each in self.attributes],
            imdb=self.imdb and [self.imdb[row] for row in picked],
        )

    def append(self, more: "Entities") -> "Entities":
        """Add users or items that `encode` made from these."""
        pairs = zip(self.attributes, more.attributes, strict=True)
        return Entities(
            self.ids + more.ids,
            self.titles + more.titles,
            [mine.append(theirs) for mine, theirs in pairs],
            self.integer_ids and more.integer_ids,
            self.imdb and self.imdb + (more.imdb or []),
        )

    def update(self, new: "Entities") -> tuple["Entities", Array]:
        """Add the new ids. A known one takes the title and the attributes that `new` has for it.

        Returns the result, and the row in it of each of `new`.
        """
        rows = self.rows_of(new.ids)
        is_added = rows == UNKNOWN
        rows[is_added] = len(self) + np.arange(is_added.sum())

        def source(has_value: Array) -> Array:
            """Return each row's position among these entities followed by the new ones."""
            positions = np.arange(len(self) + is_added.sum())
            positions[rows[is_added | has_value]] = len(self) + np.flatnonzero(is_added | has_value)
            return positions

        both = self.append(new)
        attributes = [
            joined.take(source(own.matrix.sizes > 0))
            for joined, own in zip(both.attributes, new.attributes, strict=True)
        ]
        labelled = replace(both, attributes=[]).take(
            source(np.array([bool(t) for t in new.titles], bool))
        )
        return replace(labelled, attributes=attributes), rows
