"""Which of a file's first rows is its header, told by the names of the columns.

DuckDB's own guess is not used: at a row with one field too many, it skips all the rows above.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import mode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lensfm.core.arrays import Array
from lensfm.core.errors import LensfmError
from lensfm.data.tables import Table, bare, matching, new_columns

Rows = list[list[str]]
Roles = Mapping[str, str | None]
# Given the first rows' cells, returns the position of the first row of data and the columns' names.
HeaderRule = Callable[[Rows], tuple[int, list[str]]]

RATING_COLUMNS = ("user", "item", "rating", "timestamp")
HEAD_ROWS = 50  # among which the header is
NO_HEADER = "no header, so it is read as"
QUOTE_ADVICE = "quote a value that holds the separator"


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[\d.,]+(e[-+]\d\d)?", cell))


def _trimmed(cells: list[str]) -> list[str]:
    while cells and not cells[-1]:
        cells = cells[:-1]
    return cells


def _named(head: Rows, roles: Sequence[str], given: Roles) -> tuple[int, list[str]] | None:
    """Find the row that names the most roles. A lone word above wider rows is a title."""
    widest = max(len(_trimmed(cells)) for cells in head)

    def roles_named(cells: list[str]) -> int:
        if len(_trimmed(cells)) < min(2, widest) or any(map(_is_number, cells[:1])):
            return 0
        return sum(bool(matching(cells, role, given)) for role in roles)

    # Data starts at the first row with a number in it: "user" further down is a value.
    numeric = (n for n, cells in enumerate(head) if sum(map(_is_number, cells)) > 1)
    counts = [roles_named(cells) for cells in head[: next(numeric, len(head)) + 1]]
    if not max(counts):
        return None
    position = counts.index(max(counts))
    return position + 1, _trimmed(head[position])


def _past_titles(head: Rows) -> int:
    """Return the position of the first row that is more than one cell of text."""
    for position, cells in enumerate(head):
        if sum(map(bool, cells)) > 1 or any(map(_is_number, cells)):
            return position
    return 0


def ratings_header(
    path: Path, roles: Sequence[str], given: Roles, fields: Sequence[str] = ()
) -> HeaderRule:
    """Return the rule for a table of ratings or pairs. With no header, the columns are `roles`.

    Impressions may have no user or item. Their header is told by the label, or by their `fields`.
    """

    def rule(head: Rows) -> tuple[int, list[str]]:
        if label := given.get("label"):
            known = set(map(bare, [label, *fields]))
            for position, cells in enumerate(head):
                if known & set(map(bare, cells)) and len(_trimmed(cells)) >= min(2, len(known)):
                    return position + 1, _trimmed(cells)
        first = _past_titles(head)
        cells = head[first]
        width = mode(len(_trimmed(row)) for row in head[first:])
        if "timestamp" in roles and max(len(_trimmed(row)) for row in head) < 2:
            raise LensfmError(
                f"{path} reads as one column, and needs a user and an item in each row; "
                "look for an unclosed quote",
                [{"layout": "lists"}] if " " in head[-1][0] else [],
            )
        rating = roles.index("rating") if "rating" in roles else None
        is_data = rating is not None and any(map(_is_number, cells[rating : rating + 1]))
        if not is_data and (found := _named(head, [*roles, "title", "year", "imdb", "id"], given)):
            return found
        if rating is not None and width > 1 and not any(map(_is_number, cells)):
            raise LensfmError(
                f"{path}: none of the columns {_trimmed(cells)} has a known name; "
                f"call them {', '.join(roles)}",
                [{"columns": dict(zip(("user", "item"), cells, strict=False))}],
            )
        names = RATING_COLUMNS if "timestamp" in roles and width > len(roles) else roles
        if width == 1 and "item" in roles:
            names = ("item",)
        if width > len(names):
            raise LensfmError(
                f"{path} has {width} columns and no header; it needs one row for each rating, "
                f"under a header such as {','.join(roles)}",
                [{"names": [*roles[:2], *_numbered(3, width)]}],
            )
        return first, list(names[: max(len(_trimmed(row)) for row in head[first:])])

    return rule


def attributes_header(
    path: Path, side: str, given: Roles, is_rated: Callable[[str], bool]
) -> HeaderRule:
    """Return the rule for a table of users or items. Without a header, the id comes first."""

    def rule(head: Rows) -> tuple[int, list[str]]:
        first = _past_titles(head)
        cells = head[first]
        # Data starts at the first rated id: a role's name further down is a value.
        is_data = [cells[0].isdigit() or is_rated(cells[0]) for cells in head]
        if not is_data[first]:
            above = head[: is_data.index(True, first)] if any(is_data[first:]) else head
            for role, names in ((side, given), ("id", {})):
                if found := _named(above, [role], names):
                    return found
        else:
            width = max(len(_trimmed(cells)) for cells in head[first:])
            return first, [side, *_numbered(2, width)]
        raise LensfmError(
            f"{path} has no {side} column, only {_trimmed(cells)}; rename it",
            [{"columns": {side: cells[0]}}],
        )

    return rule


def _numbered(first: int, last: int) -> list[str]:
    return [f"column{number}" for number in range(first, last + 1)]


def _given_names(head: Rows, names: list[str]) -> tuple[int, list[str]]:
    """Take the names of dataset.yaml. A first row that holds only such names is a header."""
    cells = _trimmed(head[0])
    return int(set(map(bare, cells)) <= set(map(bare, names))), names


def _filled(values: pa.ChunkedArray) -> Array:
    if values.null_count == len(values):
        return np.zeros(len(values), bool)
    blank = pc.fill_null(pc.utf8_is_space(values), True)
    return np.asarray(~blank.to_numpy())


def under_header(cells: Table, header: HeaderRule, given_names: list[str] | None) -> Table:
    """Name the columns by the header, and drop it, the titles above it and the empty rows."""
    columns, locate = cells.columns, cells.columns[0].locate
    filled = [_filled(column.values) for column in columns]
    has_content = np.logical_or.reduce(filled)
    rows = np.flatnonzero(has_content)
    head = [
        [(column.values[row].as_py() or "").strip() for column in columns]
        for row in rows[:HEAD_ROWS].tolist()
    ]
    if not head:
        raise LensfmError(f"{cells.source} is empty")
    first, names = _given_names(head, given_names) if given_names else header(head)
    notes = [
        f"skipped {locate(int(rows[position]))}, above the data: {_text(head[position])!r}"
        for position in range(first)
        if head[position][: len(names)] != names
    ]
    if not given_names and not any(row[: len(names)] == names for row in head[:first]):
        notes.append(f"{cells.source} has {NO_HEADER} {', '.join(names)}")
    if blank := len(cells) - len(rows):
        notes.append(f"skipped {blank:,} rows of {cells.source} with only empty cells")
    rows = rows[first:]
    has_content[: rows[0] if len(rows) else len(cells)] = False
    for column, has_value in zip(columns[len(names) :], filled[len(names) :], strict=True):
        if (extra := has_value & has_content).any():
            width = max(n for n, own in enumerate(filled, 1) if (own & has_content).any())
            # In a table of ratings, more names would only hide a row whose cells have shifted.
            is_ratings = matching(names, "user", {}) and matching(names, "item", {})
            raise LensfmError(
                f"{column.locate(int(extra.argmax()))}: more fields than the {len(names)} columns "
                f"({', '.join(names)}); {QUOTE_ADVICE}",
                [] if is_ratings else [{"names": [*names, *_numbered(len(names) + 1, width)]}],
            )

    def data(values: pa.ChunkedArray) -> pa.ChunkedArray:
        return values.filter(has_content) if blank else values[len(cells) - len(rows) :]

    named = [
        each
        for name, column in zip(names, columns, strict=False)
        for each in new_columns(name, data(column.values), lambda row: locate(int(rows[row])))
    ]
    for column in named:  # two stray quotes would hide the rows between them
        if (row := pc.index(pc.match_substring(column.values, "\n"), True).as_py()) >= 0:
            notes.append(f"{column.locate(row)}: a quoted {column.name!r} runs over several lines")
    return Table(cells.source, named, notes)


def _text(cells: Sequence[str]) -> str:
    return " ".join(filter(None, cells))[:80]
