"""Tables as given in, a checked dataset out. Files and DataFrames both come through here."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.errors import LensfmError
from lensfm.core.limits import MAX_ATTRIBUTE_VALUES, MAX_RATINGS, check_count
from lensfm.core.threads import parallel_map
from lensfm.data.attributes import find_key, read_attributes
from lensfm.data.dataset import Dataset, EntityColumns
from lensfm.data.descriptor import Descriptor
from lensfm.data.feedback import check_ratings, find_feedback, read_feedback
from lensfm.data.ids import are_integers, in_id_order
from lensfm.data.interactions import NO_TIME, Interactions
from lensfm.data.tables import Column, Table, bare
from lensfm.data.times import find_times, read_times
from lensfm.data.values import has_integers, read_ids

# Each row's position in a list of ids or labels, and that list.
Coded = tuple[Array, list[str]]


def build_dataset(
    table: Table,
    items: Table | None,
    users: Table | None,
    descriptor: Descriptor,
    given_test_rows: int = 0,
) -> Dataset:
    """Check the tables and number their ids. The last `given_test_rows` are a test table's."""
    if not len(table):
        raise LensfmError(f"{table.source} has no rows of data")
    check_count(len(table), MAX_RATINGS, "ratings")
    notes = [note for each in (table, items, users) if each for note in each.notes]
    for role, name in table.roles.items():
        if name and role != "title":
            table.require_named(name, f"the {role}")
    context = [table.require_named(name, "context") for name in descriptor.context]
    rest = replace(table, columns=[c for c in table.columns if all(c is not x for x in context)])
    user, item, time = rest.require("user"), rest.require("item"), find_times(rest)
    feedback, is_log = find_feedback(rest, descriptor)
    used = [user, item, feedback, time]
    if unused := [c.name for c in rest.columns if all(c is not each for each in used)]:
        notes.append(f"columns of {table.source} that are not used: {', '.join(map(repr, unused))}")
    if feedback is None:
        notes.append(f"{table.source} has no rating column, so it is read as an event log")

    all_ones = np.ones(len(table)), np.zeros(len(table), bool)
    user_ids, item_ids, (values, unrated), timestamps = _in_parallel(
        lambda: read_ids(user, optional=True),
        lambda: read_ids(item, optional=True),
        lambda: read_feedback(feedback, descriptor) if feedback else all_ones,
        lambda: time and read_times(time, descriptor.date_format, optional=True),
    )
    empty_cells = [
        (user, _is_empty(user_ids)),
        (item, _is_empty(item_ids)),
        (feedback, np.isnan(values)),
        (time, timestamps == NO_TIME),
    ]
    kept = _complete_rows(empty_cells, unrated, descriptor, notes)
    contexts = {each.name.strip().lower(): _context(each, kept) for each in context}
    if not kept.all():
        if not kept.any():
            raise LensfmError(f"{table.source} has no rows left: {'; '.join(notes[-2:])}")
        given_test_rows = int(kept[len(kept) - given_test_rows :].sum())
        user_ids, item_ids = _kept_rows(user_ids, kept), _kept_rows(item_ids, kept)
        values, timestamps = values[kept], None if timestamps is None else timestamps[kept]
        feedback = feedback and feedback.filter(kept)
    if feedback and not is_log:
        check_ratings(feedback, values, descriptor)

    user_rows, user_columns = _entities("user", user_ids, users, descriptor, notes)
    item_rows, item_columns = _entities("item", item_ids, items, descriptor, notes)
    codes = {name: coded[0] for name, coded in contexts.items()}
    integer_ids = frozenset(
        side
        for side, column, columns in (("user", user, user_columns), ("item", item, item_columns))
        if has_integers(column) and are_integers(columns[side])
    )
    return Dataset(
        Interactions(user_rows, item_rows, values, timestamps, codes),
        user_columns,
        item_columns,
        None if is_log else descriptor.scale,
        is_log,
        {name: coded[1] for name, coded in contexts.items()},
        given_test_rows,
        integer_ids,
        notes,
    )


def _in_parallel(*readers: Callable[[], Any]) -> list[Any]:
    """Run the readers on threads. If several fail, raise the error of the first."""

    def attempt(reader: Callable[[], Any]) -> Any:
        try:
            return reader()
        except LensfmError as error:
            return error

    results = parallel_map(attempt, readers)
    for result in results:
        if isinstance(result, LensfmError):
            raise result
    return results


def _is_empty(coded: Coded) -> Array | bool:
    codes, ids = coded
    return "" in ids and np.array([not each for each in ids])[codes]


def _complete_rows(
    empty_cells: list[tuple[Column | None, Any]],
    unrated: Array,
    descriptor: Descriptor,
    notes: list[str],
) -> Array:
    """Return the rows to keep. One with an empty cell is refused unless it may be skipped."""
    kept = ~unrated
    if count := np.count_nonzero(unrated):
        what = "a weight of zero or less" if descriptor.weights else "a rating listed as missing"
        notes.append(f"skipped {count:,} rows with {what}")
    for column, is_empty in empty_cells:
        if column and np.any(is_empty) and (incomplete := is_empty & kept).any():
            if not descriptor.skip_incomplete_rows:
                column.refuse(int(incomplete.argmax()), "is empty", "skip_incomplete_rows: true")
            notes.append(f"skipped {incomplete.sum():,} rows with an empty {column.name!r}")
            kept &= ~incomplete
    return kept


def _kept_rows(coded: Coded, kept: Array) -> Coded:
    codes = coded[0][kept]
    used = np.bincount(codes) > 0
    return (np.cumsum(used) - 1)[codes], [coded[1][n] for n in np.flatnonzero(used).tolist()]


def _context(column: Column, kept: Array) -> Coded:
    """Read a context column as categories, in sorted order. An empty cell is the category ""."""
    codes, values = _kept_rows(read_ids(column, optional=True), kept)
    check_count(len(values), MAX_ATTRIBUTE_VALUES, f"distinct values of {column.name!r}")
    labels, position = np.unique(values, return_inverse=True)
    return position[codes], labels.tolist()


def _check_key(table: Table, side: str, rated: set[str], listed: list[str]) -> None:
    """Refuse a table that lists none of the rated ids, or most of them only in another column."""
    matched = len(rated.intersection(listed))
    if 2 * matched < len(rated) and side not in table.roles:
        key = find_key(table, side)
        for other in (column for column in table.columns if bare(column.name).endswith("id")):
            if 2 * len(rated.intersection(read_ids(other, optional=True)[1])) > len(rated):
                raise LensfmError(
                    f"{table.source}: {key.name!r} lists {matched:,} of the {len(rated):,} rated "
                    f"{side}s, while {other.name!r} lists most; call the right one {side}_id",
                    [f"{side}s: {{columns: {{{side}: {other.name}}}}}"],
                )
    if not matched:
        raise LensfmError(
            f"{table.source} lists none of the rated {side}s, such as {min(rated)!r}; "
            "ids are text, so 7 is not 007"
        )


def _entities(
    side: str, coded: Coded, table: Table | None, descriptor: Descriptor, notes: list[str]
) -> tuple[Array, EntityColumns]:
    """Number every rated or listed id, in an order that does not depend on the rows.

    Returns each row's number, and the columns of the users or items in that order.
    """
    codes, rated = coded
    listed: EntityColumns = {side: [], "title": []}
    if table is not None:
        listed = read_attributes(table, side, descriptor, notes)
        _check_key(table, side, set(rated), listed[side])
        if missing := set(rated) - set(listed[side]):
            notes.append(f"{len(missing):,} rated {side}s are not in {table.source}")
    ids = in_id_order([*rated, *listed[side]])
    row = dict(zip(ids, range(len(ids)), strict=True))
    columns: EntityColumns = {name: [None] * len(ids) for name in listed}
    for name, values in listed.items():
        for each, value in zip(listed[side], values, strict=True):
            columns[name][row[each]] = value
    return np.array([row[each] for each in rated], np.int32).take(codes), columns | {side: ids}
