"""A table as it was given, from a file or a DataFrame, and which column plays which role."""

import re
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import TYPE_CHECKING, NoReturn

import pyarrow as pa

from lensfm.core.arrays import Array
from lensfm.core.errors import Advice, LensfmError
from lensfm.data.ids import as_text

if TYPE_CHECKING:
    import pandas as pd


def _with_id(*names: str) -> set[str]:
    return {name + ending for name in names for ending in ("", "s", "id", "no", "code")}


_USUAL_NAMES = {
    "user": _with_id("user", "customer", "member", "reviewer", "visitor", "client", "person")
    | {"uid", "username"},
    "item": _with_id("item", "movie", "film", "product", "book", "article", "song", "track")
    | _with_id("game", "anime", "business", "recipe", "artist")
    | {"iid", "sku", "isbn", "asin", "stockcode"},
    "rating": {"rating", "ratings", "score", "stars", "rate", "grade", "vote", "overall", "value"}
    | {"starrating", "bookrating", "userrating", "yourrating", "myrating"},
    "timestamp": {"timestamp", "time", "date", "datetime", "ts", "ratedat", "createdat", "when"}
    | {"unixtime", "unixreviewtime", "ratingdate", "reviewdate", "daterated", "timestampms"}
    | {"eventtime", "invoicedate", "orderdate", "purchasedate"},
    "title": {"title", "name", "label", "movietitle", "itemname", "productname", "booktitle"},
    "event": {"event", "eventtype", "type", "action", "behavior", "behaviour", "behaviortype"},
    "imdb": {"imdb", "imdbid", "const", "tconst"},
    "year": {"year", "releaseyear"},
    "id": {"id"},
    "label": set(),
}
# RecBole's files give each column's type after its name.
_TYPED_NAME = re.compile(r"(.+):(token|token_seq|float|float_seq)")


@dataclass(frozen=True)
class Column:
    name: str
    values: pa.ChunkedArray
    locate: Callable[[int], str]  # a row's file and line, for messages
    declared_type: str | None = None

    def refuse(self, row: int, cause: str, *advice: Advice) -> NoReturn:
        """Raise an error about one cell, which any one of `advice` would settle."""
        value = self.values[int(row)].as_py()
        shown = "" if value is None or not str(value).strip() else f" {str(value)[:60]!r}"
        place = f"{self.locate(int(row))}, column {self.name!r}"
        raise LensfmError(f"{place}:{shown} {cause}", advice)

    def take(self, rows: Array) -> "Column":
        values = self.values.take(rows)
        return replace(self, values=values, locate=lambda row: self.locate(int(rows[row])))


def new_columns(name: str, values: pa.ChunkedArray, locate: Callable[[int], str]) -> list[Column]:
    """Make a column, or one for each field if its cells are records, as in nested JSON."""
    if pa.types.is_string_view(values.type):  # as from polars; Arrow can't take rows of these
        values = values.cast(pa.large_string())
    if pa.types.is_struct(values.type):
        fields = zip(values.type, values.flatten(), strict=True)
        return [
            each for f, part in fields for each in new_columns(f"{name}.{f.name}", part, locate)
        ]
    typed = _TYPED_NAME.fullmatch(name)
    return [Column(typed[1], values, locate, typed[2]) if typed else Column(name, values, locate)]


@dataclass(frozen=True)
class Table:
    source: str
    columns: list[Column]
    notes: list[str] = field(default_factory=list)  # on whatever was not read as data
    roles: Mapping[str, str | None] = field(default_factory=dict)  # as named in dataset.yaml

    def __len__(self) -> int:
        return len(self.columns[0].values) if self.columns else 0

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def take(self, rows: Array) -> "Table":
        return replace(self, columns=[column.take(rows) for column in self.columns])

    def without(self, *others: Column | None) -> "Table":
        kept = [column for column in self.columns if all(column is not each for each in others)]
        return replace(self, columns=kept)

    def find(self, role: str) -> Column | None:
        """Return the column that plays a role, by the name given for it or by a usual name."""
        matches = matching(self.names, role, self.roles)
        if len(matches) > 1:
            both = " and ".join(repr(self.names[each]) for each in matches)
            cause = f"{self.source}: {both} could each be the {role}; keep one"
            raise LensfmError(cause, [{"columns": {role: self.names[n]}} for n in matches])
        return self.columns[matches[0]] if matches else None

    def require(self, role: str) -> Column:
        column = self.find(role)
        if column is None:
            names = ", ".join(map(repr, self.names[:8])) + (", ..." if len(self.names) > 8 else "")
            advice = f"give it one row for each rating, with a column named {role}"
            raise LensfmError(
                f"{self.source} has no {self.roles.get(role) or role} column, only {names}; "
                + (advice if len(self.names) > 8 else "add or rename it"),
                [{"columns": {role: name}} for name in self.names_without_role()[:3]],
            )
        return column

    def names_without_role(self) -> list[str]:
        roles = "user", "item", "rating", "timestamp", "title"
        taken = {position for role in roles for position in matching(self.names, role, self.roles)}
        return [name for position, name in enumerate(self.names) if name and position not in taken]

    def named(self, name: str) -> Column | None:
        """Return the column of this name, in any case and with any punctuation."""
        return next((each for each in self.columns if bare(each.name) == bare(name)), None)

    def require_named(self, name: str, purpose: str) -> Column:
        if column := self.named(name):
            return column
        raise LensfmError(f"{self.source} has no column {name!r}, named as {purpose}")


def bare(name: str) -> str:
    """Return a column's name without case, punctuation or a declared type."""
    return re.sub(r"[\W_]", "", _TYPED_NAME.sub(r"\1", name)).casefold()


def matching(names: Sequence[str], role: str, roles: Mapping[str, str | None]) -> list[int]:
    """Return the positions of the names that best fit a role: the given name, or a usual one."""
    usual = _USUAL_NAMES[role]
    choices = [{role + "id"}, {role}, {name for name in usual if name.endswith("id")}, usual]
    if role in roles:
        given = roles[role]
        choices = [{bare(given)}, *choices] if given else []
    bare_names = [bare(name) for name in names]
    for wanted in choices:
        if found := [position for position, name in enumerate(bare_names) if name in wanted]:
            return found
    return []


def concatenate(tables: Sequence[Table], source: str) -> Table:
    """Stack tables that have the same columns, in any order."""
    first = tables[0]
    if len(tables) == 1:
        return first
    for table in tables:
        if sorted(map(bare, table.names)) != sorted(map(bare, first.names)):
            raise LensfmError(
                f"{table.source} has the columns {', '.join(table.names)}, "
                f"but {first.source} has {', '.join(first.names)}; they should be the same"
            )
    starts = [0, *accumulate(map(len, tables))]

    def locate(row: int) -> str:
        part = bisect_right(starts, row) - 1
        return tables[part].columns[0].locate(row - starts[part])

    def stacked(column: Column) -> Column:
        parts = [table.require_named(column.name, "a column").values for table in tables]
        if len({part.type for part in parts}) > 1:
            parts = [part.cast(pa.string()) for part in parts]
        chunks = [chunk for part in parts for chunk in part.chunks]
        return replace(column, values=pa.chunked_array(chunks, parts[0].type), locate=locate)

    notes = [note for table in tables for note in table.notes]
    return Table(source, list(map(stacked, first.columns)), notes, first.roles)


def from_arrow(table: pa.Table, source: str, locate: Callable[[int], str]) -> Table:
    named = zip(table.column_names, table.columns, strict=True)
    return Table(source, [column for each in named for column in new_columns(*each, locate)])


def from_frame(frame: "pd.DataFrame | Table", source: str) -> Table:
    """Convert a DataFrame, whose named index counts as columns. A table is returned as it is."""
    if isinstance(frame, Table):
        return frame
    if not hasattr(frame, "columns") or not hasattr(frame, "__arrow_c_stream__"):
        kind = f"{type(frame).__module__.partition('.')[0]}.{type(frame).__name__}"
        raise LensfmError(f"{source} should be a DataFrame of pandas or polars, not {kind}")
    if not hasattr(frame, "iloc"):
        return from_arrow(pa.table(frame), source, lambda row: f"{source}, row {row}")
    index = frame.index
    if in_index := [name for name in index.names if name is not None and name not in frame]:
        frame = frame.reset_index(in_index)

    def locate(row: int) -> str:
        return f"{source}, row {index[row]}"

    parts = (new_columns(str(name), _to_arrow(values), locate) for name, values in frame.items())
    return Table(source, [column for part in parts for column in part])


def _to_arrow(values: "pd.Series") -> pa.ChunkedArray:
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # mixed types, such as 196 and "B00X"
        array = pa.array(values.map(as_text, na_action="ignore"), pa.string(), from_pandas=True)
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])
