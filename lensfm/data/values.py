"""Columns of ids and numbers, checked. The work is done once for each distinct value."""

import re
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lensfm.core.arrays import Array
from lensfm.core.errors import Advice
from lensfm.core.limits import MAX_IDS, check_count
from lensfm.data.ids import as_id, as_text
from lensfm.data.tables import Column

NUMBER = r"^[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$"
# With thousands marked, in a way that can mean nothing else: 1,234.5 or 1.234,5 or 1 234.
GROUPED = r"^[-+]?\d{1,3}((,\d{3})+\.\d+|(\.\d{3})+,\d+|([\pZ']\d{3})+([.,]\d+)?)$"
_ANY_NUMBER = re.compile(r"[-+]?\d[\d.,\s']*$")
# As a spreadsheet or np.savetxt writes a number. The groups are its decimals and its exponent.
_SCIENTIFIC = re.compile(r"-?\d(?:[.,](\d+)|(?=E))[eE]\+(\d\d)")


def plain(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Undo the Arrow encodings that some compute functions don't take."""
    inner = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    if isinstance(inner, pa.BaseExtensionType):  # such as a UUID or an interval
        return pa.chunked_array([[as_text(each) for each in values.to_pylist()]], pa.string())
    if inner != values.type:
        strings = pa.large_string() if pa.types.is_string_view(inner) else inner
        return values.cast(pa.dictionary(values.type.index_type, strings)).cast(strings)
    if pa.types.is_null(values.type):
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


def refuse_any(column: Column, codes: Array, bad: Any, cause: str, *advice: Advice) -> None:
    """Refuse the first row whose distinct value is bad."""
    if np.any(bad):
        column.refuse(int(np.argmax(np.asarray(bad)[codes])), cause, *advice)


def read_ids(column: Column, optional: bool = False) -> tuple[Array, list[str]]:
    """Return each row's position in a list of ids, and that list, in which ids may repeat.

    Where `optional`, an empty cell has the id "".
    """
    codes, values = distinct(column)
    check_count(len(values), MAX_IDS, f"ids in column {column.name!r}")
    if pa.types.is_integer(values.type) and not values.null_count:
        return codes, values.cast(pa.string()).to_pylist()
    if pa.types.is_floating(values.type):
        numbers = values.to_numpy(zero_copy_only=False)
        inexact = np.abs(numbers) >= 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
        cause = f"is an id that {numbers.dtype} may have rounded; keep ids as integers or text"
        refuse_any(column, codes, inexact, cause)
    ids = [as_id(value) for value in values.to_pylist()]
    if not optional:
        refuse_any(column, codes, [not each for each in ids], "is empty")
    refuse_any(column, codes, ["\n" in each for each in ids], "runs over a line end; check quotes")
    if any("+" in each for each in ids):
        ids = _without_exponents(column, codes, ids)
    return codes, ids


def _without_exponents(column: Column, codes: Array, ids: list[str]) -> list[str]:
    """Read ids such as 1.200000e+01 as whole numbers, if the column has no other kind of text.

    An id with fewer decimals than its exponent has lost digits, and is refused.
    """
    found = [_SCIENTIFIC.fullmatch(each) for each in ids]
    rounded = [each is not None and len(each[1] or "") < int(each[2]) for each in found]
    refuse_any(column, codes, rounded, "is an id that was rounded when saved; save ids as text")
    if not all(
        match or not each or each.isdecimal() for match, each in zip(found, ids, strict=True)
    ):
        return ids
    return [
        as_text(Decimal(each.replace(",", "."))) if match else each
        for match, each in zip(found, ids, strict=True)
    ]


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
    may_be_missing: bool = False,
) -> Array:
    """Read a column as finite floats. Where `optional`, an empty cell is NaN.

    With `may_be_missing`, the error for a cell of other text advises listing it under `missing`.
    """
    values = plain(column.values)
    if is_text(values):
        numbers = _parse_numbers(column, decimal, may_be_missing)
    elif pa.types.is_temporal(values.type) or pa.types.is_nested(values.type):
        column.refuse(0, "is not a number")
    else:
        numbers = values.cast(pa.float64(), safe=False).to_numpy()
    bad = np.isinf(numbers) if optional else ~np.isfinite(numbers)
    if bad.any():
        row = int(bad.argmax())
        column.refuse(row, "is empty" if np.isnan(numbers[row]) else "is not a finite number")
    return numbers


def _parse_numbers(column: Column, decimal: str | None, may_be_missing: bool) -> Array:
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
        cause = "could hold a decimal or a thousands mark"
        refuse_any(column, codes, unclear, cause, {"decimal": "."}, {"decimal": ","})
    filled = matches(text, ".")
    if (is_word := filled & ~matches(text, NUMBER)).any():
        words = text.filter(is_word).to_pylist()
        advice = [{"missing": words}] if may_be_missing and len(words) <= 3 else []
        refuse_any(column, codes, is_word, "is not a number", *advice)
    numbers = pc.if_else(filled, pc.replace_substring(text, ",", "."), None).cast(pa.float64())
    return np.asarray(numbers.to_numpy(zero_copy_only=False))[codes]


def read_field(column: Column, decimal: str | None) -> tuple[Array, list[str]]:
    """Do `read_ids` on a field of impressions, with numbers such as 1.234,5 spelled plainly."""
    codes, ids = read_ids(column, optional=True)
    if any("," in each for each in ids) and all(_ANY_NUMBER.match(each) for each in ids if each):
        numbers = np.empty(len(ids))
        numbers[codes] = read_numbers(column, decimal, optional=True)
        ids = ["" if np.isnan(number) else as_id(number) for number in numbers.tolist()]
    return codes, ids
