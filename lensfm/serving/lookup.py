"""Items by id, title or IMDb id, and by the values of their attributes."""

import operator
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array
from lensfm.core.errors import LensfmError, suggest
from lensfm.data.ids import as_id, as_text
from lensfm.data.titles import SUGGESTIONS, TitleIndex
from lensfm.features.entities import Attribute, Entities

# "genres=Comedy" or "price<20", or values by attribute, of which an item needs any one.
Conditions = str | Iterable[str] | Mapping[str, Any]

_COMPARISONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}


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
            return f"{text!r} matches several items; give the year or id of one: {listed}"
        return f"no item has the id or title {text!r}" + f"; did you mean {listed}?" * bool(rows)

    def where(self, conditions: Conditions) -> Array:
        """Return a mask of the items that meet all conditions."""
        if isinstance(conditions, Mapping):
            parsed = [
                (
                    name,
                    "=",
                    list(value) if isinstance(value, list | tuple | set | range) else [value],
                )
                for name, value in conditions.items()
            ]
        else:
            parsed = [
                _parse(each)
                for each in ([conditions] if isinstance(conditions, str) else conditions)
            ]
        mask = np.ones(len(self.items), bool)
        for name, sign, values in parsed:
            attribute = self.items.attribute(name.strip().lower())
            if attribute is None:
                names = [each.name for each in self.items.attributes]
                hint = suggest(name, names) if names else "they have none"
                raise LensfmError(f"the items have no attribute {name!r}; {hint}")
            met = np.any([_meets(attribute, sign, value) for value in values], axis=0)
            mask &= ~met if sign == "!=" else met
        return mask


def _parse(condition: str) -> tuple[str, str, list[Any]]:
    parts = re.fullmatch(r"(.+?)(<=|>=|!=|=|<|>)=?(.+)", condition)
    if not parts:
        raise LensfmError(
            f"{condition!r} should be like genres=Comedy, genres!=Horror or year>1990"
        )
    return parts[1], parts[2], list(parts[3].split("|"))


def _meets(attribute: Attribute, sign: str, value: Any) -> Array:
    if attribute.edges is not None:
        if attribute.numbers is None:
            raise LensfmError(f"this model kept only the bins of {attribute.name!r}; fit it again")
        try:
            return np.asarray(_COMPARISONS.get(sign, operator.eq)(attribute.numbers, float(value)))
        except (ValueError, TypeError):
            raise LensfmError(f"{attribute.name!r} holds numbers, and {value!r} is none") from None
    if sign in _COMPARISONS:
        raise LensfmError(f"{attribute.name!r} holds categories, so it takes only = and !=")
    text = as_id(value) or as_text(value)
    is_wanted = np.array([label.casefold() == text.casefold() for label in attribute.labels])
    if not is_wanted.any():
        hint = "put | between values" if "," in text else suggest(text, attribute.labels[:1000])
        raise LensfmError(f"no item has the {attribute.name} {text!r}; {hint}")
    matrix = attribute.matrix
    return np.bincount(matrix.entry_rows, is_wanted[matrix.indices], len(matrix)) > 0
