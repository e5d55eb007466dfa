"""A table of users or items: which columns are categories, numbers, texts, vectors or labels."""

import re
import unicodedata
from collections import Counter
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lensfm.core.errors import LensfmError
from lensfm.data.advice import as_yaml
from lensfm.data.dataset import TITLE_AS_TEXT, EntityColumns
from lensfm.data.descriptor import Descriptor, Kind
from lensfm.data.ids import as_id, as_text, feature_name
from lensfm.data.tables import Column, Table
from lensfm.data.values import GROUPED, NUMBER, matches, plain, read_ids, read_numbers
from lensfm.data.vectors import holds_vectors, read_vectors

NO_NUMBER = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "\\n", "unknown"}
NO_NUMBER |= {"-", "--", "\N{EN DASH}", "\N{EM DASH}"}
# Text is free text, and no feature, if nearly every one of its values is different.
FREE_TEXT_SHARE = 0.9
FREE_TEXT_ROWS = 20
STRAY_SHARE = 0.2  # of the cells of a numeric column, that may be text such as "on request"

_CODE_NAME = re.compile(
    r"((^|[\W_])(?i:ids?|code|zip|key|no|nr)|[a-z](Id|ID|Code|No)|[a-z]{5}(?<!pa)id)$"
)
_UNIT = re.compile(r"^(US|[ACR])?[$€£¥₹]\s*|\s*([$€£¥₹%]|USD|EUR|GBP)$|^(USD|EUR|GBP)\s*")
_DECLARED_KINDS: dict[str, Kind] = {
    "token": "category",
    "token_seq": "list",
    "float": "number",
    "float_seq": "vector",
}


def find_key(table: Table, side: str) -> Column:
    """Return the column of ids in a table of users or items."""
    return table.find(side) or table.find("id") or table.require(side)


def imdb_number(cell: Any) -> str | None:
    """Return an IMDb id without its "tt" and leading zeros."""
    return as_id(cell).removeprefix("tt").lstrip("0") or None


def read_attributes(
    table: Table, side: str, descriptor: Descriptor, notes: list[str]
) -> tuple[EntityColumns, dict[str, Kind]]:
    """Read each column of a table of users or items as the kind that it is declared or seems.

    Also returns each attribute's kind, by which new users or items are read later.
    """
    key, title, imdb = find_key(table, side), table.find("title"), table.find("imdb")
    codes, ids = read_ids(key)
    columns: EntityColumns = {side: [ids[code] for code in codes.tolist()]}
    kinds = {feature_name(name): kind for name, kind in descriptor.attributes.items()}
    found: dict[str, Kind] = {}
    for column, name in zip(table.columns, _attribute_names(table), strict=True):
        kind = kinds.get(name) or _DECLARED_KINDS.get(column.declared_type or "")
        is_label = column is key or column is imdb or (column is title and kind != "text")
        if is_label or kind == "ignore":
            continue
        if name in columns:
            raise LensfmError(f"{table.source} has two columns named {name!r}")
        kind, values = _attribute(column, kind, descriptor.decimal, notes) if name else (None, None)
        if kind is None or values is None or (name == "title" and kind != "text"):
            note = f"column {column.name!r} of {table.source} is a label, not a feature"
            if name and _holds_prose(column):
                advice = as_yaml({"attributes": {column.name: "text"}}, descriptor)
                note += f"; to learn from its words, write {advice} in dataset.yaml"
            notes.append(note)
            title = title or (column if name and not _CODE_NAME.search(column.name) else None)
        elif any(value is not None for value in values):
            columns[TITLE_AS_TEXT if name == "title" else name], found[name] = values, kind
    labels = title.values.to_pylist() if title else [None] * len(table)
    columns["title"] = [as_text(label) or None for label in labels]
    if imdb:
        columns["imdb"] = [imdb_number(cell) for cell in imdb.values.to_pylist()]
    return _one_row_each(columns, key, side, notes), found


def _attribute_names(table: Table) -> list[str]:
    """Return the names in lower case. A record's field goes by its own, if that is unique."""
    names = [feature_name(name) for name in table.names]
    short = [re.sub(r"^[\w.]+\.(?=[^\W\d])", "", name) for name in names]
    return [own if short.count(own) == 1 else name for own, name in zip(short, names, strict=True)]


def _attribute(
    column: Column, kind: Kind | None, decimal: str | None, notes: list[str]
) -> tuple[Kind | None, list[Any] | None]:
    """Return the kind and each row's value. Free text has neither, unless it is declared."""
    if kind == "text":
        cells = plain(column.values).to_pylist()
        texts = (" ".join(map(as_text, c)) if isinstance(c, list) else as_text(c) for c in cells)
        return kind, [text or None for text in texts]
    if kind == "vector" or (kind is None and holds_vectors(column)):
        return "vector", read_vectors(column)
    if kind is None and pa.types.is_dictionary(column.values.type):
        kind = "category"
    numbers, stray = _as_numbers(column)
    could_be_numbers = kind is None and not _CODE_NAME.search(column.name)
    if kind != "number" and (stray or not could_be_numbers):
        read_as, lists = _categories(column, kind)
        uses = Counter(chain.from_iterable(filter(None, lists)))
        is_free = uses.total() >= FREE_TEXT_ROWS and len(uses) > FREE_TEXT_SHARE * uses.total()
        if not could_be_numbers or len(stray) > STRAY_SHARE * (
            len(lists) - numbers.values.null_count
        ):
            return (None, None) if is_free and kind is None else (read_as, lists)
        notes.append(
            f"{len(stray):,} cells of {column.name!r} are no numbers and count as empty, "
            f"such as {column.locate(stray[0])}"
        )
        is_stray = np.isin(np.arange(len(lists)), stray)
        numbers = replace(numbers, values=pc.if_else(is_stray, None, numbers.values))
    values = read_numbers(numbers, decimal, optional=True)
    return "number", [None if np.isnan(number) else number for number in values.tolist()]


def _holds_prose(column: Column) -> bool:
    """Tell whether most of the first cells have several words, or a script without spaces."""
    texts = map(as_text, plain(column.values).drop_null()[:100].to_pylist())
    is_prose = [" " in text or not text.isascii() for text in texts]
    return 2 * sum(is_prose) > len(is_prose)


def _as_numbers(column: Column) -> tuple[Column, list[int]]:
    """Take off currencies and empty "N/A" and the like. Also return the rows of other text."""
    values = plain(column.values)
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        return column, []
    cells = [unicodedata.normalize("NFKC", as_text(cell)) for cell in values.to_pylist()]
    cleaned = {
        cell: None if cell.lower() in NO_NUMBER else _UNIT.sub("", cell) or cell
        for cell in set(cells)
    }
    text = pa.array([cleaned[cell] for cell in cells], pa.string())
    numeric = matches(text, rf"(?i){NUMBER}|{GROUPED}|^[-+]?inf$|^\d{{1,3}}(,\d{{3}})+$")
    if matches(text, r"^0\d").any():  # they are codes, such as the zip code 02134
        numeric[:] = False
    stray = np.flatnonzero(matches(text, ".") & ~numeric).tolist()
    return replace(column, values=pa.chunked_array([text])), stray


def _categories(column: Column, kind: Kind | None) -> tuple[Kind, list[list[str] | None]]:
    """Split each cell at `|`, and at commas or semicolons if that leaves fewer categories."""
    cells = plain(column.values).to_pylist()
    texts = {as_text(cell) for cell in cells if not isinstance(cell, list)}

    def split_at(pattern: str) -> dict[str, list[str]]:
        return {text: re.split(pattern, _without_brackets(text)) for text in texts}

    def count(parts: dict[str, list[str]]) -> int:
        return len({part.strip() for each in parts.values() for part in each})

    if column.declared_type == "token_seq":
        is_list, parts = True, split_at(" ")
    else:
        whole, listed = split_at(r"\|"), split_at(r"[|,;]")
        is_list = kind == "list" or (kind is None and count(listed) < count(whole))
        parts = listed if is_list else whole
    lists = (cell if isinstance(cell, list) else parts[as_text(cell)] for cell in cells)
    categories = [[text for text in map(_category, each) if text] or None for each in lists]
    return "list" if is_list else "category", categories


def _without_brackets(text: str) -> str:
    """Turn ['a', 'b'], as pandas saves a list, into a|b."""
    if not (text.startswith("[") and text.endswith("]")):
        return text
    return "|".join(part.strip(" '\"") for part in text[1:-1].split(","))


def _category(cell: Any) -> str:
    return as_id(cell) or as_text(cell)


def _one_row_each(
    columns: EntityColumns, key: Column, side: str, notes: list[str]
) -> EntityColumns:
    """Drop the rows that repeat an earlier one, and refuse an id with two sets of values."""
    first_row: dict[str, int] = {}
    for row, each in enumerate(columns[side]):
        first = first_row.setdefault(each, row)
        if first != row and any(values[row] != values[first] for values in columns.values()):
            key.refuse(row, f"is listed before with other values ({key.locate(first)})")
    if repeats := len(columns[side]) - len(first_row):
        notes.append(f"{repeats:,} rows of the {side}s table repeat an earlier one exactly")
    return {name: [values[row] for row in first_row.values()] for name, values in columns.items()}
