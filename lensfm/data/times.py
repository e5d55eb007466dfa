"""A column of Unix times or dates, as seconds and fractions. Dates without a zone are UTC."""

import re
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lensfm.core.arrays import Array
from lensfm.core.errors import LensfmError
from lensfm.data.ids import as_text
from lensfm.data.interactions import NO_TIME
from lensfm.data.tables import Column, Table
from lensfm.data.values import NUMBER, distinct, is_text, matches, plain, read_numbers, refuse_any

TICKS = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
SPREADSHEET = "spreadsheet"  # days since 30 December 1899
DATE_ORDERS = {"day-first": ("%d %m %y", "%d %m %Y"), "month-first": ("%m %d %y", "%m %d %Y")}
SECONDS_LIMIT = 10**11  # the year 5138; as milliseconds, 1973

_CLOCKS = ["", " %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S.%f"]
_CLEAR_DATES = ["%d %b %y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%a %d %b %Y"]
_CLEAR_DATES += ["%A %B %d %Y", "%A %d %B %Y"]
_USE_ISO = "write dates as 2024-02-01 or in Unix seconds"
_NO_TIMES = {"columns": {"timestamp": None}}
_DATE = re.compile(
    r"((19|20)\d\d([-/.])\d\d?\3\d\d?"  # 2024-02-01
    r"|\d\d?([-/.])\d\d?\4(19|20)\d\d|\d\d?/\d\d?/\d\d"  # 1.2.2024 or 1/2/24
    r"|\d\d?[- ][A-Za-z]{3,9}[- ](19|20)\d\d|[A-Za-z]{3,9} \d\d?, (19|20)\d\d)"  # 1 Feb 2024
    r"($|[T, ]+\d)"
)
_DATE_OR_UNIX_TIME = re.compile(rf"{_DATE.pattern}|\d{{9,19}}(\.\d+)?$|(19|20)\d{{6}}$")


class Times(NamedTuple):
    """A column of times, as it was read."""

    seconds: Array  # since 1970, or NO_TIME
    nanoseconds: Array | None = None  # within each second, unless they are all zero
    date_order: str | None = None  # "day-first" or "month-first", where the dates settled that


def find_times(table: Table) -> Column | None:
    """Return the column of timestamps: the one so named, or else the only one that holds dates.

    A column without any digit, such as Time=Weekend, is none.
    """
    column = table.find("timestamp")
    if column is not None and column.values.null_count == len(table):
        column = None
    if "timestamp" in table.roles:
        return column
    if column is not None and _has_digit(column):
        return column
    free = table.names_without_role()
    dated = [each for each in table.columns if each.name in free and holds_dates(each)]
    if len(dated) > 1:
        raise LensfmError(
            f"{table.source}: {' and '.join(repr(each.name) for each in dated)} hold dates, "
            "and each could be the timestamp",
            [{"columns": {"timestamp": name}} for name in (*(each.name for each in dated), None)],
        )
    return dated[0] if dated else None


def _has_digit(column: Column) -> bool:
    values = plain(column.values)
    return not is_text(values) or any(matches(rows, r"\d").any() for rows in (values[:9], values))


def holds_dates(column: Column) -> bool:
    """Tell whether a column starts with dates, or with Unix times under a name that says so."""
    head = plain(column.values[:1000]).drop_null()
    if pa.types.is_timestamp(head.type) or pa.types.is_date(head.type):
        return True
    cells = [text for cell in head.to_pylist() if (text := as_text(cell))]
    pattern = _DATE_OR_UNIX_TIME if re.search("(?i)time|date", column.name) else _DATE
    return bool(cells) and all(map(pattern.match, cells))


def read_times(column: Column, date_format: str | None = None, optional: bool = False) -> Times:
    """Read a column of times. Where `optional`, an empty cell is NO_TIME."""
    values = plain(column.values)
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("s"))
    if pa.types.is_timestamp(values.type):
        unit = dict(zip(("s", "ms", "us", "ns"), TICKS, strict=True))[values.type.unit]
        times = _from_ticks(values.cast(pa.int64()).to_numpy(), unit)
    elif date_format not in (None, SPREADSHEET, *TICKS):
        times = _from_dates(column, date_format)
    elif (numbers := _numbers(column)) is not None:
        times = _from_numbers(column, numbers, date_format)
    else:
        times = _from_dates(column, None)
    seconds, nanoseconds, _ = times
    missing = np.isnan(seconds)
    if missing.any() and not optional:
        column.refuse(int(missing.argmax()), "is empty")
    absurd = (seconds < -SECONDS_LIMIT / 2) | (seconds >= SECONDS_LIMIT)
    if absurd.any():
        column.refuse(int(absurd.argmax()), f"is no plausible time; {_USE_ISO}", _NO_TIMES)
    if nanoseconds is not None:
        nanoseconds = np.nan_to_num(nanoseconds).astype(np.int32)
    return Times(
        np.where(missing, NO_TIME, seconds).astype(np.int64, copy=False),
        nanoseconds if np.any(nanoseconds) else None,
        times.date_order,
    )


def _from_ticks(ticks: Array, unit: str) -> Times:
    if unit == "seconds" and ticks.dtype.kind == "i":
        return Times(ticks)
    seconds, rest = np.divmod(ticks, TICKS[unit])
    return Times(seconds, rest * (10**9 // TICKS[unit]))


def _numbers(column: Column) -> Array | None:
    """Read the column as numbers, or return None if most of it is other text."""
    values = plain(column.values)
    if is_text(values):
        head = pc.utf8_trim_whitespace(values[:1000].combine_chunks())
        if 2 * matches(head, NUMBER).sum() < matches(head, ".").sum():
            return None
    if is_text(values) or pa.types.is_integer(values.type):
        with suppress(pa.ArrowInvalid):  # whole numbers, the usual case, need no more
            return np.asarray(values.cast(pa.int64()).to_numpy())
    return read_numbers(column, optional=True)


def _from_numbers(column: Column, numbers: Array, unit: str | None) -> Times:
    if unit == SPREADSHEET:
        return Times(np.round((numbers - 25_569) * 86_400))
    if unit is None:
        low, high = (limit.reduce(numbers, initial=numbers[0]) for limit in (np.fmin, np.fmax))
        for digits, spelling in ((1, "%Y%m%d"), (10**4, "%Y%m%d%H%M"), (10**6, "%Y%m%d%H%M%S")):
            if low >= 19_000_101 * digits and high < 21_010_101 * digits:
                with suppress(LensfmError):
                    return _from_dates(column, spelling)
        if low >= 25_569 and high < 73_000:
            column.refuse(
                0,
                f"could be a spreadsheet's day; {_USE_ISO}",
                {"date_format": SPREADSHEET},
                {"date_format": "seconds"},
            )
        fitting = (name for name, ticks in TICKS.items() if not high >= SECONDS_LIMIT * ticks)
        unit = next(fitting, "nanoseconds")
        if unit != "seconds" and float(low) * 1000 < SECONDS_LIMIT * float(TICKS[unit]):
            large = numbers >= SECONDS_LIMIT * TICKS[unit] / 1000
            odd = np.argmin(large) if large.mean() > 0.5 else np.argmax(large)
            column.refuse(int(odd), "is in another unit than the other times")
    return _from_ticks(numbers, unit)


def _from_dates(column: Column, date_format: str | None) -> Times:
    import duckdb

    from lensfm.data.files import connect

    codes, values = distinct(column)
    text = pc.utf8_trim_whitespace(values.cast(pa.string()))
    date_order = None
    if date_format is None or date_format in DATE_ORDERS:
        text = _with_plain_zones(column, codes, text)
    with connect() as database:
        database.execute("SET TimeZone = 'UTC'")
        database.register("dates", pa.table({"text": text}))

        def parse(expression: str, *arguments: object) -> Array:
            query = f"SELECT floor(epoch({expression})) FROM dates"
            return np.asarray(database.sql(query, params=arguments).to_arrow_table()[0].to_numpy())

        def parse_any(*dates: str) -> Array:
            spaced = r"trim(regexp_replace(text, '[-/,\s]+|\.(\s|$)', ' ', 'g'))"
            spaced = rf"regexp_replace({spaced}, '^(\d+)\.(\d+)[. ]', '\1 \2 ')"
            formats = [date + clock for date, clock in product(dates, _CLOCKS)]
            return parse(f"try_strptime({spaced}, $1)", formats)

        filled = matches(text, ".")
        if date_format in DATE_ORDERS:
            seconds = parse_any(*DATE_ORDERS[date_format])
        elif date_format:
            clocks = [""] if re.search("%-?[HIMSTXcp]", date_format) else _CLOCKS
            try:
                seconds = parse("try_strptime(text, $1)", [date_format + each for each in clocks])
            except duckdb.Error:
                raise LensfmError(f"date_format {date_format!r} is not a valid format") from None
        else:
            year_first = matches(text, r"^\d{4}\D")
            seconds = np.where(year_first, parse("TRY_CAST(text AS TIMESTAMPTZ)"), np.nan)
            if (filled & np.isnan(seconds)).any():
                others = np.where(year_first, parse_any("%Y %m %d"), parse_any(*_CLEAR_DATES))
                seconds = np.where(np.isnan(seconds), others, seconds)
            if (left := filled & np.isnan(seconds)).any():
                by_order = {order: parse_any(*each) for order, each in DATE_ORDERS.items()}
                date_order = _one_order(column, codes, left, *by_order.values())
                seconds[left] = by_order[date_order][left]
    unread = (filled & np.isnan(seconds))[codes]
    if unread.any():
        cause = f"does not fit date_format {date_format!r}" if date_format else "is not a date"
        cause += f"; {_USE_ISO}, or give their pattern as date_format"
        column.refuse(int(unread.argmax()), cause, _NO_TIMES)
    decimals = pc.extract_regex(text, r":\d\d[.,](?P<digits>\d{1,9})").flatten()[0]
    nanoseconds = pc.utf8_rpad(pc.fill_null(decimals, ""), 9, "0").cast(pa.int32()).to_numpy()
    return Times(seconds[codes], nanoseconds[codes] if nanoseconds.any() else None, date_order)


def _with_plain_zones(column: Column, codes: Array, text: pa.Array) -> pa.Array:
    """Join an offset to its time, and drop "UTC". Refuse an ambiguous zone, such as BST."""
    text = pc.replace_substring_regex(
        text, r"(:\d\d[.\d]*) *(?:UTC|GMT)? *([-+]\d[\d:]*)$", r"\1\2"
    )
    text = pc.replace_substring_regex(text, r" *(UTC|GMT)$", "")
    is_abbreviated = matches(text, r"(?i):\d\d[.\d]* *([AP]M +)?[A-Z]{2,5}$")
    is_abbreviated &= ~matches(text, r"(?i)\d *[AP]M$")
    cause = "has a zone's abbreviation, which is ambiguous; write an offset, such as +01:00"
    refuse_any(column, codes, is_abbreviated, cause, _NO_TIMES)
    return text


def _one_order(
    column: Column, codes: Array, left: Array, day_first: Array, month_first: Array
) -> str:
    """Pick the order of day and month that reads more dates. A tie is the user's to settle."""
    by_day, by_month = (np.isfinite(each[left]).sum() for each in (day_first, month_first))
    differ = left & (np.abs(day_first - month_first) > 0)
    if by_day == by_month and differ.any():
        column.refuse(
            int(differ[codes].argmax()),
            f"could be day-first or month-first; {_USE_ISO}",
            *({"date_format": order} for order in DATE_ORDERS),
        )
    return "day-first" if by_day >= by_month else "month-first"
