"""Columns of ids and numbers, checked. The work is done once for each distinct value."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lensfm.core.arrays import Array
from lensfm.core.limits import MAX_IDS, check_count
from lensfm.data.ids import as_id, as_text
from lensfm.data.tables import Column

NUMBER = r"^[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$"
# With thousands marked, in a way that can mean nothing else: 1,234.5 or 1.234,5 or 1 234.
GROUPED = r"^[-+]?\d{1,3}((,\d{3})+\.\d+|(\.\d{3})+,\d+|([\pZ']\d{3})+([.,]\d+)?)$"
_ROUNDED_ID = re.compile(r"\d([.,]\d+)?E\+\d\d")


def plain(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Undo the Arrow encodings that some compute functions don't take."""
    inner = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    if isinstance(inner, pa.BaseExtensionType):  # such as a UUID or an interval
        return pa.chunked_array([[as_text(each) for each in values.to_pylist()]], pa.string())
    if inner != values.type:
        return values.cast(inner)
    if pa.types.is_null(values.type) or pa.types.is_string_view(values.type):
        return values.cast(pa.string())
    return values.cast(pa.float32()) if pa.types.is_float16(values.type) else values


def is_text(values: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(values.type) or pa.types.is_large_string(values.type))


def distinct(column: Column) -> tuple[Array, pa.Array]:
    """Return each row's position among the column's distinct values, and those values."""
    values = plain(column.values)
    if pa.types.is_nested(values.type):
        column.refuse(0, "should be a single value")
    chunks = values.dictionary_encode(null_encoding="encode").chunks
    if not chunks:
        return np.zeros(0, np.int32), pa.array([], values.type)
    return np.concatenate([chunk.indices.to_numpy() for chunk in chunks]), chunks[-1].dictionary


def refuse_any(column: Column, codes: Array, bad: Any, cause: str, *settings: str) -> None:
    """Refuse the first row whose distinct value is bad."""
    if np.any(bad):
        column.refuse(int(np.argmax(np.asarray(bad)[codes])), cause, *settings)


def read_ids(column: Column, optional: bool = False) -> tuple[Array, list[str]]:
    """Return each row's position in a list of ids, and that list, in which ids may repeat.

    Where `optional`, an empty cell has the id "".
    """
    codes, values = distinct(column)
    check_count(len(values), MAX_IDS, f"ids in column {column.name!r}")
    if pa.types.is_integer(values.type) and not values.null_count:
        return codes, values.cast(pa.string()).to_pylist()
    ids = [as_id(value) for value in values.to_pylist()]
    if not optional:
        refuse_any(column, codes, [not each for each in ids], "is empty")
    refuse_any(column, codes, ["\n" in each for each in ids], "runs over a line end; check quotes")
    rounded = ["E+" in each and bool(_ROUNDED_ID.fullmatch(each)) for each in ids]
    refuse_any(column, codes, rounded, "is an id that a spreadsheet rounded; save ids as text")
    return codes, ids


def has_integers(column: Column) -> bool:
    """Tell whether a column has an integer type, so that its ids can be returned as integers."""
    kind = column.values.type
    return bool(pa.types.is_integer(kind.value_type if pa.types.is_dictionary(kind) else kind))


def matches(text: pa.Array, pattern: str) -> Array:
    """Tell which cells match a regular expression. An empty one does not."""
    found = pc.fill_null(pc.match_substring_regex(text, pattern), False)
    return np.asarray(found.to_numpy(zero_copy_only=False))


def read_numbers(
    column: Column,
    decimal: str | None = None,
    optional: bool = False,
    settings: tuple[str, ...] = (),
) -> Array:
    """Read a column as finite floats. Where `optional`, an empty cell is NaN.

    `settings` are the keys of dataset.yaml that would settle a cell of other text.
    """
    values = plain(column.values)
    if is_text(values):
        numbers = _parse_numbers(column, decimal, settings)
    elif pa.types.is_temporal(values.type) or pa.types.is_nested(values.type):
        column.refuse(0, "is not a number")
    else:
        numbers = values.cast(pa.float64(), safe=False).to_numpy()
    bad = np.isinf(numbers) if optional else ~np.isfinite(numbers)
    if bad.any():
        row = int(bad.argmax())
        column.refuse(row, "is empty" if np.isnan(numbers[row]) else "is not a finite number")
    return numbers


def _parse_numbers(column: Column, decimal: str | None, settings: tuple[str, ...]) -> Array:
    codes, text = distinct(column)
    text = pc.replace_substring(pc.utf8_trim_whitespace(text), "\N{MINUS SIGN}", "-")
    text = pc.if_else(matches(text, GROUPED), pc.replace_substring_regex(text, r"[\pZ']", ""), text)
    for mark, thousands in (".,", ",."):
        if not decimal and matches(text, rf"\d[{thousands}]\d{{3}}[{mark}]\d+$").any():
            decimal = mark
    if decimal:
        thousands = "," if decimal == "." else "."
        grouped = matches(text, rf"^[-+]?\d{{1,3}}([{thousands}]\d{{3}})+([{decimal}]\d*)?$")
        text = pc.if_else(grouped, pc.replace_substring(text, thousands, ""), text)
        refuse_any(column, codes, matches(text, f"[{thousands}]"), f"has no decimal {decimal!r}")
    elif (commas := matches(text, "^[^.]*,")).any():
        # 3,5 can only be a decimal comma. 1,234 alone, or 1.234 beside it, could be thousands.
        unclear = matches(text, r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$")
        if (commas & ~unclear).any() and not matches(text, r"\.").any():
            unclear[:] = False
        refuse_any(column, codes, unclear, "could hold a decimal or a thousands mark", "decimal")
    filled = matches(text, ".")
    refuse_any(column, codes, filled & ~matches(text, NUMBER), "is not a number", *settings)
    numbers = pc.if_else(filled, pc.replace_substring(text, ",", "."), None).cast(pa.float64())
    return np.asarray(numbers.to_numpy(zero_copy_only=False))[codes]
