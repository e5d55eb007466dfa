"""Items by id, title or IMDb id, and by the values of their attributes."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array
from lensfm.core.errors import LensfmError, suggest
from lensfm.data.conditions import Condition
from lensfm.data.ids import as_id, feature_name
from lensfm.data.titles import SUGGESTIONS, TitleIndex
from lensfm.features.attributes import Attribute
from lensfm.features.content import VectorAttribute
from lensfm.features.entities import Entities
from lensfm.serving.arguments import as_list

# "genres=Comedy" or "price<20", or values by attribute, of which an item needs any one.
Conditions = str | Iterable[str] | Mapping[str, Any]


class ItemLookup:
    def __init__(self, items: Entities, counts: Array) -> None:
        self.items = items
        year = items.attribute("year")
        years = (
            None if year is None or year.numbers is None else np.nan_to_num(year.numbers).tolist()
        )
        self.titles = TitleIndex(items.titles, years, counts)

    @cached_property
    def by_imdb(self) -> dict[str | None, int]:
        return {number: row for row, number in enumerate(self.items.imdb or ()) if number}

    def by_title(self, title: str, year: float | None = None) -> int:
        """Return the one film of this title, or UNKNOWN. Of duplicates, it is the most rated."""
        rows = self.titles.find(title, year)
        years = set(map(self.titles.year, rows))
        return rows[0] if len(rows) == 1 or (len(years) == 1 and None not in years) else UNKNOWN

    def find(self, item: Any) -> int:
        """Return the row of an id, or else of a title, or raise an error with suggestions."""
        (row,) = self.items.rows_of([as_id(item)]).tolist()
        if row == UNKNOWN and isinstance(item, str):
            row = self.by_title(item)
        if row == UNKNOWN:
            raise LensfmError(
                self.why_not(item) if isinstance(item, str) else f"the model has no item {item!r}"
            )
        return int(row)

    def why_not(self, text: str) -> str:
        """Say why a text names no one item, and which items it may mean."""
        several = self.titles.find(text)
        rows = (several or self.titles.suggest(text))[:SUGGESTIONS]
        listed = ", ".join(f"{self.items.titles[n]!r} (id {self.items.ids[n]})" for n in rows)
        if several:
            return f"{text!r} matches several items; give the id, or the year, of one: {listed}"
        hint = f"; did you mean {listed}?" if rows else ""
        return f"no item has the id or title {text!r}{hint}"

    def rows_of(self, names: list[str]) -> Array:
        """Return the row of each id, or else of a title that is no number, or UNKNOWN."""
        rows = self.items.rows_of(names)
        for position in np.flatnonzero(rows == UNKNOWN).tolist():
            if not names[position].isdigit():
                rows[position] = self.by_title(names[position])
        return rows

    def where(self, conditions: Conditions) -> Array:
        """Return a mask of the items that meet all conditions."""
        if isinstance(conditions, Mapping):
            parsed = [
                Condition(name, "=", list(as_list(value))) for name, value in conditions.items()
            ]
        else:
            parsed = [Condition.parse(each) for each in as_list(conditions)]
        mask = np.ones(len(self.items), bool)
        for condition in parsed:
            mask &= _meets(item_attribute(self.items, condition.name), condition)
        return mask


def item_attribute(items: Entities, name: str) -> Attribute:
    """Return the attribute that a request names, or raise an error with suggestions."""
    if attribute := items.attribute(feature_name(name)):
        return attribute
    names = [each.name for each in items.attributes]
    hint = suggest(name, names) if names else "they have none"
    raise LensfmError(f"the items have no attribute {name!r}; {hint}")


def _meets(attribute: Attribute, condition: Condition) -> Array:
    if isinstance(attribute, VectorAttribute):
        raise LensfmError(f"{attribute.name!r} is a vector, which no condition can test")
    if attribute.edges is not None:
        if attribute.numbers is None:
            raise LensfmError(f"this model kept only the bins of {attribute.name!r}; fit it again")
        return condition.on_numbers(attribute.numbers)
    is_named, matrix = condition.named_labels(attribute.labels, "item"), attribute.matrix
    has_one = np.bincount(matrix.entry_rows, is_named[matrix.indices], len(matrix)) > 0
    return ~has_one if condition.sign == "!=" else has_one
