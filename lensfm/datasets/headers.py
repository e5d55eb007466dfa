"""Which of a file's first rows is its header, told by the names of the columns.

DuckDB's own guess is not used: at a row with one field too many, it skips all the rows above.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lensfm.core.errors import LensfmError
from lensfm.datasets.files import HeaderRule
from lensfm.datasets.tables import matching

Rows = list[list[str]]

RATING_COLUMNS = ("user", "item", "rating", "timestamp")


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[\d.,]+", cell))


def _trimmed(cells: list[str]) -> list[str]:
    while cells and not cells[-1]:
        cells = cells[:-1]
    return cells


def _named(
    head: Rows, roles: Sequence[str], given: Mapping[Any, str]
) -> tuple[int, list[str]] | None:
    """The row that names the most roles. A lone word above wider rows is a title."""
    widest = max(len(_trimmed(cells)) for cells in head)

    def roles_named(cells: list[str]) -> int:
        if len(_trimmed(cells)) < min(2, widest) or any(map(_is_number, cells[:1])):
            return 0
        return sum(bool(matching(cells, role, given.get(role))) for role in roles)

    # Data starts at the first row with a number in it: "user" further down is a value.
    numeric = (n for n, cells in enumerate(head) if sum(map(_is_number, cells)) > 1)
    counts = [roles_named(cells) for cells in head[: next(numeric, len(head)) + 1]]
    if not max(counts):
        return None
    position = counts.index(max(counts))
    return position + 1, _trimmed(head[position])


def _past_titles(head: Rows) -> int:
    for position, cells in enumerate(head):
        if sum(map(bool, cells)) > 1 or any(map(_is_number, cells)):
            return position
    return 0


def ratings_header(path: Path, roles: Sequence[str], given: Mapping[Any, str]) -> HeaderRule:
    """Without a header, the columns are `roles` in that order."""

    def rule(head: Rows) -> tuple[int, list[str]]:
        if max(len(_trimmed(cells)) for cells in head) < 2:
            raise LensfmError(
                f"{path} reads as one column, and needs {', '.join(roles[:3])}; "
                "look for an unclosed quote, or set the `separator:` in dataset.yaml"
            )
        first = _past_titles(head)
        rating = roles.index("rating") if "rating" in roles else None
        cells = head[first]
        is_data = rating is not None and any(map(_is_number, cells[rating : rating + 1]))
        if not is_data and (found := _named(head, [*roles, "title"], given)):
            return found
        if rating is not None and not any(map(_is_number, cells)):
            raise LensfmError(
                f"{path}: none of the columns {_trimmed(cells)} has a known name; call them "
                f"{', '.join(roles)}, or set `columns:` or the `separator:` in dataset.yaml"
            )
        width = max(len(_trimmed(cells)) for cells in head[first:])
        whole = "user" in roles and width == len(RATING_COLUMNS)  # given where pairs would do
        return first, list(RATING_COLUMNS if whole else roles[:width])

    return rule


def attributes_header(
    path: Path, side: str, given: Mapping[Any, str], is_rated: Callable[[str], bool]
) -> HeaderRule:
    """Without a header, the first column is the id."""

    def rule(head: Rows) -> tuple[int, list[str]]:
        first = _past_titles(head)
        cells = head[first]
        if not cells[0].isdigit():
            for role, names in ((side, given), ("id", {})):
                if found := _named(head, [role], names):
                    return found
        if cells[0].isdigit() or is_rated(cells[0]):
            width = max(len(_trimmed(cells)) for cells in head[first:])
            return first, [side, *(f"column{number}" for number in range(2, width + 1))]
        raise LensfmError(
            f"{path} has no {side} column, only {_trimmed(cells)}; "
            "rename it, or set `columns:` or the `separator:` in dataset.yaml"
        )

    return rule
