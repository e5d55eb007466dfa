"""Users or items, with their attribute columns one-hot encoded."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array, Lists, positions_of
from lensfm.core.limits import MAX_ATTRIBUTE_VALUES, check_count

# A number is one-hot too: a bin for each value where there are few, else quantile bins.
FEW_NUMBERS = 24
QUANTILE_BINS = 16


@dataclass(frozen=True)
class Attribute:
    """`members` holds, for each user or item, its positions in `labels`."""

    name: str
    labels: list[str]
    edges: list[float] | None  # between the bins of a number; None for categories
    members: Lists

    @staticmethod
    def learn(name: str, values: Sequence[Any]) -> "Attribute":
        """From a number, a list of categories or None for each user or item."""
        present = [value for value in values if value is not None]
        if present and isinstance(present[0], float):
            edges = _edges(np.array(present))
            labels = _bin_labels(edges)
        else:
            edges, labels = None, sorted(set(chain.from_iterable(present)))
            check_count(len(labels), MAX_ATTRIBUTE_VALUES, f"distinct values of {name!r}")
        return Attribute(name, labels, edges, Lists.of([])).encode(values)

    def encode(self, values: Sequence[Any]) -> "Attribute":
        """The same columns for other users or items. A value without a column is left out."""
        if self.edges is not None:
            names = _bin_labels(self.edges)
            bins = np.searchsorted(self.edges, np.array(values, float), side="right")
            values = [None if v is None else [names[b]] for v, b in zip(values, bins, strict=True)]
        column = {label: position for position, label in enumerate(self.labels)}
        lists = [sorted({column[v] for v in each or () if v in column}) for each in values]
        return replace(self, members=Lists.of(lists))

    def seen_in_first(self, count: int) -> "Attribute":
        """Without the columns that none of the first `count` rows has."""
        used = np.unique(self.members.members[: self.members.starts[count]])
        members = self.members.renumbered(positions_of(used, len(self.labels)))
        return replace(self, labels=[self.labels[each] for each in used], members=members)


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
    """The users or the items. A rating refers to them by row."""

    ids: list[str]
    titles: list[str | None]
    attributes: list[Attribute]
    integer_ids: bool = False  # they came as integers, so they are shown as integers

    @staticmethod
    def learn(side: str, columns: Mapping[str, list[Any]], integer_ids: bool) -> "Entities":
        names = [name for name in columns if name not in (side, "title")]
        attributes = [Attribute.learn(name, columns[name]) for name in names]
        return Entities(columns[side], columns["title"], attributes, integer_ids)

    @staticmethod
    def restore(saved: dict[str, Any]) -> "Entities":
        attributes = [
            Attribute(**each | {"members": Lists(**each["members"])})
            for each in saved["attributes"]
        ]
        return Entities(saved["ids"], saved["titles"], attributes, saved["integer_ids"])

    def encode(self, side: str, columns: Mapping[str, list[Any]], integer_ids: bool) -> "Entities":
        """Other users or items, in the same attribute columns."""
        missing = [None] * len(columns[side])
        attributes = [each.encode(columns.get(each.name, missing)) for each in self.attributes]
        return Entities(columns[side], columns.get("title", missing), attributes, integer_ids)

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def _row(self) -> dict[str, int]:
        return dict(zip(self.ids, range(len(self)), strict=True))

    def rows_of(self, ids: Sequence[str]) -> Array:
        row = self._row.get
        return np.array([row(each, UNKNOWN) for each in ids], np.int32)

    def rows_meant(self, ids: Sequence[str]) -> Array:
        """For a query. 196.0, as a column of floats is saved, is 196 unless it is an id itself."""
        rows = self.rows_of(ids)
        unknown = np.flatnonzero(rows == UNKNOWN).tolist()
        rows[unknown] = self.rows_of([re.sub(r"^(\d+)\.0$", r"\1", ids[n]) for n in unknown])
        return rows

    @property
    def described(self) -> Array:
        """True where there is a title or an attribute, so that it is known without any rating."""
        known = np.array([title is not None for title in self.titles], bool)
        for attribute in self.attributes:
            known |= attribute.members.sizes > 0
        return known

    def take(self, rows: Array) -> "Entities":
        picked = rows.tolist()
        return replace(
            self,
            ids=[self.ids[row] for row in picked],
            titles=[self.titles[row] for row in picked],
            attributes=[replace(each, members=each.members.take(rows)) for each in self.attributes],
        )

    def joined(self, more: "Entities") -> "Entities":
        attributes = [
            replace(mine, members=mine.members.joined(theirs.members))
            for mine, theirs in zip(self.attributes, more.attributes, strict=True)
        ]
        integers = self.integer_ids and more.integer_ids
        return Entities(self.ids + more.ids, self.titles + more.titles, attributes, integers)
