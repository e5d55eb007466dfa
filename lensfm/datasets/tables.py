"""A table as it was given, from a file or a DataFrame, and which column plays which role."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NoReturn

import pyarrow as pa

from lensfm.core.errors import LensfmError

if TYPE_CHECKING:
    import pandas as pd


def _with_id(*names: str) -> set[str]:
    return {name + ending for name in names for ending in ("", "s", "id")}


_USUAL_NAMES = {
    "user": _with_id("user", "customer", "member", "reviewer", "visitor", "client", "person")
    | {"uid", "username"},
    "item": _with_id("item", "movie", "film", "product", "book", "article", "song", "track")
    | _with_id("game", "anime", "business", "recipe")
    | {"iid", "sku", "isbn", "asin"},
    "rating": {"rating", "ratings", "score", "stars", "rate", "grade", "vote", "overall", "value"}
    | {"starrating", "bookrating", "userrating"},
    "timestamp": {"timestamp", "time", "date", "datetime", "ts", "ratedat", "createdat", "when"}
    | {"unixtime", "unixreviewtime", "ratingdate", "reviewdate", "daterated", "timestampms"},
    "title": {"title", "name", "label", "movietitle", "itemname", "productname", "booktitle"},
    "id": {"id"},
}


@dataclass(frozen=True)
class Column:
    name: str
    values: pa.ChunkedArray
    locate: Callable[[int], str]

    def refuse(self, row: int, cause: str) -> NoReturn:
        value = self.values[int(row)].as_py()
        shown = "" if value is None or not str(value).strip() else f" {str(value)[:60]!r}"
        raise LensfmError(f"{self.locate(int(row))}, column {self.name!r}:{shown} {cause}")


@dataclass(frozen=True)
class Table:
    source: str
    columns: list[Column]
    notes: list[str] = field(default_factory=list)  # on whatever was not read as data

    def __len__(self) -> int:
        return len(self.columns[0].values) if self.columns else 0

    def find(self, role: str, given: str | None = None) -> Column | None:
        names = [column.name for column in self.columns]
        matches = matching(names, role, given)
        if len(matches) > 1:
            both = " and ".join(repr(names[each]) for each in matches)
            raise LensfmError(
                f"{self.source}: {both} could each be the {role}; "
                "keep one, or name it under `columns:` in dataset.yaml"
            )
        return self.columns[matches[0]] if matches else None

    def require(self, role: str, given: str | None = None) -> Column:
        column = self.find(role, given)
        if column is None:
            names = ", ".join(repr(each.name) for each in self.columns)
            raise LensfmError(
                f"{self.source} has no {given or role} column, only {names}; "
                "add or rename it, or name it under `columns:` in dataset.yaml"
            )
        return column

    def check_named(self, role: str, name: str) -> None:
        if all(_bare(name) != _bare(column.name) for column in self.columns):
            raise LensfmError(f"{self.source} has no column {name!r}, named as the {role}")


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def matching(names: Sequence[str], role: str, given: str | None = None) -> list[int]:
    """The positions of the names that best fit a role: the given name, or else a usual one."""
    usual = _USUAL_NAMES[role]
    choices = [{role + "id"}, {role}, {name for name in usual if name.endswith("id")}, usual]
    if given:
        choices.insert(0, {_bare(given)})
    for wanted in choices:
        if found := [position for position, name in enumerate(names) if _bare(name) in wanted]:
            return found
    return []


def as_text(value: Any) -> str:
    """196, 196.0 and " 196 " are all "196"; a missing value is ""."""
    if value is None or value != value:
        return ""
    if isinstance(value, float | Decimal) and abs(float(value)) < 2**63 and value == int(value):
        value = int(value)
    return str(value).strip()


def from_frame(frame: "pd.DataFrame", source: str) -> Table:
    if not hasattr(frame, "columns") or not hasattr(frame, "iloc"):
        raise LensfmError(f"{source} should be a pandas DataFrame, not {type(frame).__name__}")

    index = frame.index
    if in_index := [name for name in index.names if name is not None and name not in frame]:
        frame = frame.reset_index(in_index)

    def locate(row: int) -> str:
        return f"{source}, row {index[row]}"

    return Table(
        source, [Column(str(name), to_arrow(values), locate) for name, values in frame.items()]
    )


def to_arrow(values: "pd.Series | pd.Index") -> pa.ChunkedArray:
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # mixed types, such as 196 and "B00X"
        array = pa.array(values.map(as_text, na_action="ignore"), pa.string(), from_pandas=True)
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])
