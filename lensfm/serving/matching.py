"""The items in a table's rows, by id, title or IMDb id."""

from collections.abc import Callable

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array
from lensfm.data.attributes import imdb_number
from lensfm.data.ids import as_id, as_text
from lensfm.data.tables import Column, Table
from lensfm.data.titles import normalize, split_year
from lensfm.data.values import read_ids
from lensfm.serving.lookup import ItemLookup


def _cells(column: Column | None, n_rows: int) -> list[str]:
    return [as_text(cell) for cell in column.values.to_pylist()] if column else [""] * n_rows


def match_items(table: Table, lookup: ItemLookup) -> tuple[Array, Callable[[int], tuple[str, str]]]:
    """Return each row's item or UNKNOWN, and a function that gives a row's place and name."""
    by_id = table.find("item") or table.find("id")
    by_title, by_imdb = table.find("title"), table.find("imdb")
    column = by_title or by_id or by_imdb or table.require("item")
    codes, names = read_ids(column, optional=column is by_title and bool(by_id or by_imdb))
    if column is by_id and not by_imdb:
        rows = lookup.items.rows_of(names)
        is_text = np.array([not name.isdigit() for name in names], bool) & (rows == UNKNOWN)
        if not (is_text.any() and any(lookup.items.titles)):
            return rows[codes], lambda row: (column.locate(row), names[codes[row]])
        # A column of mostly titles is one of titles, in which "1917" is no id.
        by_id, by_title = None if 2 * is_text[codes].sum() > len(table) else by_id, column
    columns = by_id, by_title, table.named("Original Title"), by_imdb, table.find("year")
    keys = list(zip(*(_cells(each, len(table)) for each in columns), strict=True))

    def match(item_id: str, title: str, original_title: str, imdb_id: str, year: str) -> int:
        if (row := lookup.by_imdb.get(imdb_number(imdb_id))) is not None:
            return row
        (row,) = lookup.items.rows_of([as_id(item_id)]).tolist()
        own_title = None if row == UNKNOWN else lookup.items.titles[row]
        # An id beside another title is some other site's id.
        agrees = not (title and own_title) or title == item_id or _same_name(title, own_title or "")
        if row != UNKNOWN and agrees:
            return int(row)
        given_year = int(as_id(year)) if as_id(year).isdigit() else None
        rows = (lookup.by_title(each, given_year) for each in (title, original_title) if each)
        return next((row for row in rows if row != UNKNOWN), UNKNOWN)

    def describe(row: int) -> tuple[str, str]:
        name, year = names[codes[row]] or keys[row][0], keys[row][-1]
        return column.locate(row), f"{name} ({year})" if year else name

    found = {key: match(*key) for key in set(keys)}
    return np.array([found[key] for key in keys], np.int32), describe


def _same_name(first: str, second: str) -> bool:
    first, second = (normalize(split_year(title)[0]) for title in (first, second))
    return first in second or second in first
