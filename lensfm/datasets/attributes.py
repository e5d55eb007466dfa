"""A table of users or items: which columns are categories, numbers or mere labels."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from lensfm.core.errors import LensfmError
from lensfm.datasets.descriptor import Descriptor
from lensfm.datasets.tables import Column, Table, as_text
from lensfm.datasets.values import GROUPED, NUMBER, matches, plain, read_ids, read_numbers

# The id under the side's name, "title", and for each attribute a float or a list of categories.
Columns = dict[str, list[Any]]

NO_NUMBER = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "\\n", "unknown"}
# Text is free text, and no feature, if nearly every one of its values is different.
FREE_TEXT_SHARE = 0.9
FREE_TEXT_ROWS = 20


def read_attributes(table: Table, side: str, descriptor: Descriptor, notes: list[str]) -> Columns:
    given: Mapping[Any, str] = descriptor.columns
    key = table.find(side, given.get(side)) or table.find("id")
    key = key or table.require(side, given.get(side))
    codes, ids = read_ids(key)
    columns: Columns = {side: [ids[code] for code in codes.tolist()]}
    title = table.find("title", given.get("title"))
    kinds = {name.lower(): kind for name, kind in descriptor.attributes.items()}
    for column in table.columns:
        name = column.name.strip().lower()
        if column is key or column is title or kinds.get(name) == "ignore":
            continue
        if name in columns:
            raise LensfmError(f"{table.source} has two columns named {name!r}")
        values = _attribute(column, kinds.get(name), descriptor.decimal, notes) if name else None
        if values is None or name == "title":
            notes.append(f"column {column.name!r} of {table.source} is a label, not a feature")
            title = title or (column if name else None)
        elif any(value is not None for value in values):
            columns[name] = values
    labels = title.values.to_pylist() if title else [None] * len(table)
    columns["title"] = [as_text(label) or None for label in labels]
    return _one_row_each(columns, key, side, notes)


def _attribute(
    column: Column, kind: str | None, decimal: str | None, notes: list[str]
) -> list[Any] | None:
    """A float or a list of categories for each row, or None if the column is free text."""
    declared = kind or ("category" if pa.types.is_dictionary(column.values.type) else None)
    if declared != "category" and (numeric := _as_numbers(column, declared == "number", notes)):
        numbers = read_numbers(numeric, decimal, optional=True)
        return [None if np.isnan(number) else number for number in numbers.tolist()]
    lists = [_categories(cell) for cell in plain(column.values).to_pylist()]
    uses = Counter(chain.from_iterable(filter(None, lists)))
    free = uses.total() >= FREE_TEXT_ROWS and len(uses) > FREE_TEXT_SHARE * uses.total()
    return None if free and not declared else lists


def _as_numbers(column: Column, declared: bool, notes: list[str]) -> Column | None:
    """With "N/A" and the like as empty cells, or None if it holds other text."""
    values = plain(column.values)
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        return column
    cells = [as_text(cell) for cell in values.to_pylist()]
    text = pa.array([None if cell.lower() in NO_NUMBER else cell for cell in cells], pa.string())
    codes = matches(text, r"^0\d")  # such as the zip code 02134
    numeric = matches(text, rf"(?i){NUMBER}|{GROUPED}|^[-+]?inf$") & ~codes
    other = matches(text, ".") & ~numeric
    if declared or not other.any():
        return replace(column, values=pa.chunked_array([text]))
    if numeric.sum() > other.sum():
        row = int(other.argmax())
        notes.append(f"{column.locate(row)}: {cells[row]!r} makes {column.name!r} categories")
    return None


def _categories(cell: Any) -> list[str] | None:
    parts = cell if isinstance(cell, list) else as_text(cell).split("|")
    return [text for text in map(as_text, parts) if text] or None


def _one_row_each(columns: Columns, key: Column, side: str, notes: list[str]) -> Columns:
    first_row: dict[str, int] = {}
    for row, each in enumerate(columns[side]):
        first = first_row.setdefault(each, row)
        if first != row and any(values[row] != values[first] for values in columns.values()):
            key.refuse(row, f"is listed before with other values ({key.locate(first)})")
    if repeats := len(columns[side]) - len(first_row):
        notes.append(f"{repeats:,} rows of the {side}s table repeat an earlier one exactly")
    return {name: [values[row] for row in first_row.values()] for name, values in columns.items()}
