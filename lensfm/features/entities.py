"""Users or items, with their attribute columns encoded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array, Csr
from lensfm.data.dataset import EntityColumns, attribute_columns
from lensfm.features.attributes import Attribute
from lensfm.features.content import TextAttribute, VectorAttribute

_CONTENT_KINDS = {"text": TextAttribute, "vector": VectorAttribute}


def _learn_attribute(name: str, values: Sequence[Any]) -> Attribute:
    """Encode a column as the kind of attribute that the type of its values stands for."""
    first = next((value for value in values if value is not None), None)
    if isinstance(first, str):
        return TextAttribute.learn(name, values)
    if isinstance(first, list) and isinstance(first[0], float):
        return VectorAttribute.learn(name, values)
    return Attribute.learn(name, values)


def _attribute_from_state(state: dict[str, Any]) -> Attribute:
    kind: Any = _CONTENT_KINDS[state["kind"]] if "kind" in state else Attribute
    attribute: Attribute = kind(**state | {"matrix": Csr(**state["matrix"])})
    return attribute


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
        attributes = [_learn_attribute(*each) for each in attribute_columns(columns, side).items()]
        return Entities(
            columns[side], columns["title"], attributes, integer_ids, columns.get("imdb")
        )

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Entities":
        return replace(
            Entities(**state), attributes=[*map(_attribute_from_state, state["attributes"])]
        )

    def encode(self, side: str, columns: EntityColumns, integer_ids: bool) -> "Entities":
        """Encode other users or items in the same attribute columns."""
        missing, given = [None] * len(columns[side]), attribute_columns(columns, side)
        attributes = [each.encode(given.get(each.name, missing)) for each in self.attributes]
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
