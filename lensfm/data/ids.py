"""The one rule for ids, in files, DataFrames and arguments."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from lensfm.core.formatting import FORMULA

# What databases, R, pandas and spreadsheets write for an empty cell.
NO_ID = {"NULL", "NA", "N/A", "#N/A", "NaN", "<NA>", "\\N"}
_SAVED_AS_FLOAT = re.compile(r"-?(0|[1-9]\d*)\.0+")


def as_text(value: Any) -> str:
    """Return a cell as text. 196, 196.0 and " 196 " are all "196", and a missing value is ""."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace").strip()
    if value is None or value != value:
        return ""
    if isinstance(value, float | Decimal) and abs(float(value)) < 2**63 and value == int(value):
        value = int(value)
    return str(value).strip()


def as_id(value: Any) -> str:
    """Return a cell as an id, or "" if it has none.

    Ids are text, so "007" is not "7". But "501.0", as pandas saves a column of integers with
    gaps, is "501", and the ' that lensfm's own CSV puts before a formula is taken off.
    """
    text = as_text(value)
    if text.endswith("0") and _SAVED_AS_FLOAT.fullmatch(text):
        return text.partition(".")[0]
    if text.startswith("'") and FORMULA.match(text, 1):
        return text[1:]
    return "" if text in NO_ID else text


def are_integers(ids: list[str]) -> bool:
    """Tell whether all of these ids would read the same as integers."""
    return all(each.removeprefix("-").isdecimal() and str(int(each)) == each for each in ids)


def in_id_order(ids: Iterable[str]) -> list[str]:
    """Sort distinct ids so that 9 comes before 10. Users and items are numbered in this order."""
    return sorted(sorted(set(ids)), key=len)


def feature_name(name: str) -> str:
    """Return the name of an attribute, context column or feature group as it is compared."""
    return name.strip().lower()
