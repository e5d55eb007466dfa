"""Tables as given in, a checked dataset out. Files and DataFrames both come through here."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lensfm.core.arrays import Array, Ratings, sorted_pairs, stable_order
from lensfm.core.errors import LensfmError
from lensfm.core.limits import MAX_RATINGS, check_count
from lensfm.core.threads import parallel_map
from lensfm.datasets.attributes import Columns, read_attributes
from lensfm.datasets.dataset import Dataset
from lensfm.datasets.descriptor import Descriptor
from lensfm.datasets.tables import Column, Table
from lensfm.datasets.times import read_times
from lensfm.datasets.values import are_integers, has_integers, read_ids, read_numbers

UNIX_TIMES = (1e8, 1e19)  # from 1973 in seconds, to nanoseconds


def build_dataset(
    table: Table, items: Table | None, users: Table | None, descriptor: Descriptor
) -> Dataset:
    given: Mapping[Any, str] = descriptor.columns
    user, item, rating = (
        table.require(role, given.get(role)) for role in ("user", "item", "rating")
    )
    time = table.find("timestamp", given.get("timestamp"))
    for role in sorted(given.keys() - {"title"}):
        table.check_named(role, given[role])
    if not len(table):
        raise LensfmError(f"{table.source} has no rows")
    check_count(len(table), MAX_RATINGS, "ratings")
    notes = [note for each in (table, items, users) if each for note in each.notes]
    if time and time.values.null_count == len(table):
        time = None
    used = [user, item, rating, time]
    if unused := [c.name for c in table.columns if all(c is not each for each in used)]:
        notes.append(f"columns of {table.source} that are not used: {', '.join(map(repr, unused))}")

    readers: list[Any] = [
        lambda: read_ids(user),
        lambda: read_ids(item),
        lambda: _read_ratings(rating, descriptor),
        lambda: time and read_times(time, descriptor.date_format),
    ]
    user_ids, item_ids, values, timestamps = _first_fault_first(readers)
    user_rows, user_columns = _entities("user", user_ids, users, descriptor, notes)
    item_rows, item_columns = _entities("item", item_ids, items, descriptor, notes)
    ratings = _latest_of_each_pair(Ratings(user_rows, item_rows, values, timestamps))
    if repeats := len(table) - len(ratings):
        kept = "the last in the table" if timestamps is None else "the latest"
        notes.append(f"{repeats:,} ratings repeat a (user, item) pair; {kept} is kept")
    integer_ids = frozenset(
        side
        for side, column, columns in (("user", user, user_columns), ("item", item, item_columns))
        if has_integers(column) and are_integers(columns[side])
    )
    scale = descriptor.scale
    return Dataset(ratings, user_columns, item_columns, scale, integer_ids, repeats, notes)


def _first_fault_first(readers: list[Any]) -> list[Any]:
    """Run the readers on threads, and yet always report the same one of several faults."""

    def attempt(reader: Any) -> Any:
        try:
            return reader()
        except LensfmError as error:
            return error

    results = parallel_map(attempt, readers)
    for result in results:
        if isinstance(result, LensfmError):
            raise result
    return results


def _read_ratings(column: Column, descriptor: Descriptor) -> Array:
    values = read_numbers(column, descriptor.decimal)
    if descriptor.scale is None and UNIX_TIMES[0] <= values.min() <= UNIX_TIMES[1]:
        column.refuse(0, "looks like a timestamp; are the columns swapped? If not, set `scale:`")
    low, high = descriptor.scale or (-1e15, 1e15)
    outside = (values < low) | (values > high)
    if outside.any():
        column.refuse(int(outside.argmax()), f"is outside the scale of {low:g} to {high:g}")
    return values


def _entities(
    side: str,
    ids_read: tuple[Array, list[str]],
    table: Table | None,
    descriptor: Descriptor,
    notes: list[str],
) -> tuple[Array, Columns]:
    """Every rated or listed id, in an order that does not depend on the rows."""
    codes, rated = ids_read
    listed: Columns = {side: [], "title": []}
    if table is not None:
        listed = read_attributes(table, side, descriptor, notes)
        missing = set(rated) - set(listed[side])
        if len(missing) == len(set(rated)):
            raise LensfmError(
                f"{table.source} lists none of the rated {side}s, such as {rated[0]!r}; "
                "ids are text, so 7 is not 007"
            )
        if missing:
            notes.append(f"{len(missing):,} rated {side}s are not in {table.source}")
    ids = sorted(sorted({*rated, *listed[side]}), key=len)  # 9 before 10
    row = dict(zip(ids, range(len(ids)), strict=True))
    columns: Columns = {name: [None] * len(ids) for name in listed}
    for name, values in listed.items():
        for each, value in zip(listed[side], values, strict=True):
            columns[name][row[each]] = value
    return np.array([row[each] for each in rated], np.int32).take(codes), columns | {side: ids}


def _latest_of_each_pair(ratings: Ratings) -> Ratings:
    """One rating for each pair, so that no pair can be on both sides of a split."""
    pairs, bits = sorted_pairs(ratings.user, ratings.item)
    if np.all(pairs[1:] != pairs[:-1]):
        return ratings
    order = (
        np.arange(len(ratings)) if ratings.timestamp is None else stable_order(ratings.timestamp)
    )
    keys = (ratings.user.astype(np.int64) << bits | ratings.item)[order]
    order = order[stable_order(keys)]
    return ratings.take(np.sort(order[np.append(pairs[1:] != pairs[:-1], True)]))
