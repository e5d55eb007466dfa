"""A column of Unix times or dates, as Unix seconds. Dates without a zone are UTC."""

import re
from contextlib import suppress
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lensfm.core.arrays import Array
from lensfm.core.errors import LensfmError
from lensfm.data.interactions import NO_TIME
from lensfm.data.tables import Column, Table
from lensfm.data.values import NUMBER, distinct, is_text, matches, plain, read_numbers

TICKS = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
SPREADSHEET = "spreadsheet"  # days since 30 December 1899
DATE_ORDERS = {"day-first": ("%d %m %y", "%d %m %Y"), "month-first": ("%m %d %y", "%m %d %Y")}
SECONDS_LIMIT = 10**11  # the year 5138; as milliseconds, 1973

_CLOCKS = ["", " %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S.%f"]
_CLEAR_DATES = ["%d %b %y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%a %d %b %Y"]
_CLEAR_DATES += ["%A %B %d %Y", "%A %d %B %Y"]
_USE_ISO = "write dates as 2024-02-01 or in Unix seconds"


def find_times(table: Table) -> Column | None:
    """Return the column of timestamps. One without any digit, such as Time=Weekend, is none."""
    column = table.find("timestamp")
    if column is None or column.values.null_count == len(table):
        return None
    values = plain(column.values)
    has_digit = not is_text(values) or any(
        matches(rows, r"\d").any() for rows in (values[:9], values)
    )
    return column if has_digit or "timestamp" in table.roles else None


def read_times(column: Column, date_format: str | None = None, optional: bool = False) -> Array:
    """Read a column as Unix seconds. Where `optional`, an empty cell is NO_TIME."""
    values = plain(column.values)
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        whole = values.cast(pa.timestamp("s", getattr(values.type, "tz", None)), safe=False)
        seconds = whole.cast(pa.int64()).to_numpy()
    elif date_format not in (None, SPREADSHEET, *TICKS):
        seconds = _from_dates(column, date_format)
    elif (numbers := _numbers(column)) is not None:
        seconds = _from_numbers(column, numbers, date_format)
    else:
        seconds = _from_dates(column, None)
    missing = np.isnan(seconds)
    if missing.any() and not optional:
        column.refuse(int(missing.argmax()), "is empty")
    absurd = (seconds < -SECONDS_LIMIT / 2) | (seconds >= SECONDS_LIMIT)
    if absurd.any():
        column.refuse(int(absurd.argmax()), f"is no plausible time; {_USE_ISO}", "date_format")
    return np.where(missing, NO_TIME, seconds).astype(np.int64, copy=False)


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


def _from_numbers(column: Column, numbers: Array, unit: str | None) -> Array:
    if unit == SPREADSHEET:
        return np.round((numbers - 25_569) * 86_400)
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
                "date_format: spreadsheet",
                "date_format: seconds",
            )
        fitting = (name for name, ticks in TICKS.items() if not high >= SECONDS_LIMIT * ticks)
        unit = next(fitting, "nanoseconds")
        if unit != "seconds" and float(low) * 1000 < SECONDS_LIMIT * float(TICKS[unit]):
            large = numbers >= SECONDS_LIMIT * TICKS[unit] / 1000
            odd = np.argmin(large) if large.mean() > 0.5 else np.argmax(large)
            column.refuse(int(odd), "is in another unit than the other times", "date_format")
    return numbers // TICKS[unit]


def _from_dates(column: Column, date_format: str | None) -> Array:
    import duckdb

    from lensfm.data.files import connect

    codes, values = distinct(column)
    text = pc.utf8_trim_whitespace(values.cast(pa.string()))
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
                orders = (parse_any(*formats) for formats in DATE_ORDERS.values())
                seconds[left] = _one_order(column, codes, left, *orders)[left]
    unread = (filled & np.isnan(seconds))[codes]
    if unread.any():
        cause = f"does not fit date_format {date_format!r}" if date_format else "is not a date"
        column.refuse(int(unread.argmax()), cause, "date_format", "columns: {timestamp: null}")
    return seconds[codes]


def _one_order(
    column: Column, codes: Array, left: Array, day_first: Array, month_first: Array
) -> Array:
    """Pick the order of day and month that reads more dates. A tie is the user's to settle."""
    by_day, by_month = (np.isfinite(each[left]).sum() for each in (day_first, month_first))
    differ = left & (np.abs(day_first - month_first) > 0)
    if by_day == by_month and differ.any():
        column.refuse(
            int(differ[codes].argmax()),
            f"could be day-first or month-first; {_USE_ISO}",
            *(f"date_format: {order}" for order in DATE_ORDERS),
        )
    return day_first if by_day >= by_month else month_first
