"""Tables as given in, a checked dataset out. Files and DataFrames both come through here."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.errors import LensfmError
from lensfm.core.limits import MAX_ATTRIBUTE_VALUES, MAX_RATINGS, check_count
from lensfm.core.threads import parallel_map
from lensfm.data.dataset import ANYONE, Dataset, Reading
from lensfm.data.descriptor import Descriptor
from lensfm.data.entities import list_entities
from lensfm.data.feedback import check_ratings, read_feedback
from lensfm.data.ids import are_integers, feature_name
from lensfm.data.interactions import NO_TIME, Interactions
from lensfm.data.labels import check_labels, giveaway_notes, refuse_unused_labels
from lensfm.data.log_details import latest_details
from lensfm.data.roles import detail_columns, find_columns
from lensfm.data.selection import rows_where
from lensfm.data.tables import Column, Table
from lensfm.data.times import read_times
from lensfm.data.values import has_integers, read_field, read_ids

# Each row's position in a list of ids or labels, and that list.
Coded = tuple[Array, list[str]]

FEWEST_ROWS_TO_RECUR = 20  # in fewer rows, it may be chance that no item occurs twice


def build_dataset(
    table: Table,
    items: Table | None,
    users: Table | None,
    descriptor: Descriptor,
    given_test_rows: int = 0,
    described_in_log: Sequence[str] = (),
    given_validation_rows: int = 0,
) -> Dataset:
    """Check the tables and number their ids.

    `table` ends with the rows of any `valid` table, and then with those of any `test` table.
    The sides that are `described_in_log` take their attributes from the other columns of `table`.
    """
    if not len(table):
        raise LensfmError(f"{table.source} has no rows of data")
    check_count(len(table), MAX_RATINGS, "ratings")
    notes = [note for each in (table, items, users) if each for note in each.notes]
    given = given_validation_rows, given_test_rows
    if descriptor.where:
        wanted = rows_where(table, descriptor, notes)
        given = _kept_given_rows(table, wanted, given, notes)
        table = table.take(np.flatnonzero(wanted))
    columns = find_columns(table, descriptor)
    details = detail_columns(columns.others, descriptor, described_in_log, items, users)
    unused = columns.others.without(*(c for each in details.values() for c in each.columns))
    if unused.columns:
        names = ", ".join(map(repr, unused.names))
        notes.append(f"columns of {table.source} that are not used: {names}")
    if columns.is_log:
        refuse_unused_labels(unused.columns, descriptor)
    feedback, time = columns.feedback, columns.time
    if feedback is None:
        notes.append(f"{table.source} has no rating column, so it is read as an event log")

    all_ones = np.ones(len(table)), np.zeros(len(table), bool)
    anyone = np.zeros(len(table), np.int32), [ANYONE]
    user_ids, item_ids, (values, unrated), times = _in_parallel(
        lambda: read_ids(columns.user, optional=True) if columns.user else anyone,
        lambda: read_ids(columns.item, optional=True) if columns.item else anyone,
        lambda: read_feedback(feedback, descriptor) if feedback else all_ones,
        lambda: time and read_times(time, descriptor.date_format, optional=True),
    )
    timestamps, nanoseconds, date_order = times or (None, None, None)
    empty_cells = [
        (columns.user, _is_empty(user_ids)),
        (columns.item, _is_empty(item_ids)),
        (feedback, np.isnan(values)),
        (time, timestamps == NO_TIME),
    ]
    kept = _complete_rows(empty_cells, unrated, descriptor, notes)
    coded_contexts = _in_parallel(
        *(partial(_context, c, kept, descriptor) for c in columns.context)
    )
    context_names = [feature_name(column.name) for column in columns.context]
    contexts = dict(zip(context_names, coded_contexts, strict=True))
    if len(contexts) < len(context_names):
        raise LensfmError(f"{table.source} has two context columns of the same name")
    if not kept.all():
        given = _kept_given_rows(table, kept, given, notes)
        user_ids, item_ids = _kept_rows(user_ids, kept), _kept_rows(item_ids, kept)
        values, timestamps, nanoseconds = (
            None if each is None else each[kept] for each in (values, timestamps, nanoseconds)
        )
        feedback = feedback and feedback.take(np.flatnonzero(kept))
    codes = {name: coded[0] for name, coded in contexts.items()}
    has_labels = bool(table.roles.get("label"))
    if feedback and has_labels:
        check_labels(feedback, values)
        notes += giveaway_notes(codes, values)
    elif feedback and not columns.is_log:
        check_ratings(feedback, values, descriptor)
    if columns.item:
        _check_items_recur(item_ids, columns.item)
    ratings = Interactions(user_ids[0], item_ids[0], values, timestamps, codes, nanoseconds)

    rows, entities, kinds, integer_ids = {}, {}, {}, set()
    for side, column, ids, own in (
        ("user", columns.user, user_ids, users),
        ("item", columns.item, item_ids, items),
    ):
        if column is None and (own is not None or side in details):
            raise LensfmError(f"{table.source} has no {side} column, for the {side}s' attributes")
        sources = [] if own is None else [own]
        if side in details:
            order, kept_rows = ratings.time_order(), kept.nonzero()[0]
            sources.append(latest_details(details[side], side, ids, order, kept_rows))
        rows[side], entities[side], kinds[side] = list_entities(
            side, ids, sources, descriptor, notes
        )
        if column and has_integers(column) and are_integers(entities[side][side]):
            integer_ids.add(side)
    declared = {feature_name(name): kind for name, kind in descriptor.attributes.items()}
    if context_kinds := {name: declared[name] for name in contexts if name in declared}:
        kinds["context"] = context_kinds
    scale = (0.0, 1.0) if has_labels else descriptor.scale
    return Dataset(
        replace(ratings, user=rows["user"], item=rows["item"]),
        entities["user"],
        entities["item"],
        None if columns.is_log else scale,
        columns.is_log,
        {name: coded[1] for name, coded in contexts.items()},
        given[1],
        frozenset(integer_ids),
        notes,
        reading=Reading(
            roles=dict(table.roles),
            kinds=kinds,
            date_format=descriptor.date_format or date_order,
            decimal=descriptor.decimal,
            weights=descriptor.weights,
            absent=[side for side in ("user", "item") if getattr(columns, side) is None],
        ),
        given_validation_rows=given[0],
    )


def _kept_given_rows(
    table: Table, kept: Array, given: tuple[int, int], notes: list[str]
) -> tuple[int, int]:
    """Count the kept rows of the `valid` and `test` tables. It is an error if no row is kept."""
    if not kept.any():
        raise LensfmError(f"{table.source} has no rows left: {'; '.join(notes[-2:])}")
    _, validation, test = np.split(kept, [len(kept) - sum(given), len(kept) - given[1]])
    return int(validation.sum()), int(test.sum())


def _check_items_recur(item_ids: Coded, column: Column) -> None:
    """Refuse data in which each row has an item of its own, since nothing can be learned."""
    codes, ids = item_ids
    if len(ids) == len(codes) >= FEWEST_ROWS_TO_RECUR:
        cause = f"occurs only once, like each of the {len(ids):,} items; give one item in each row"
        column.refuse(0, cause)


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
                column.refuse(int(incomplete.argmax()), "is empty", {"skip_incomplete_rows": True})
            notes.append(f"skipped {incomplete.sum():,} rows with an empty {column.name!r}")
            kept &= ~incomplete
    return kept


def _kept_rows(coded: Coded, kept: Array) -> Coded:
    if kept.all():
        return coded
    codes = coded[0][kept]
    used = np.bincount(codes) > 0
    return (np.cumsum(used) - 1)[codes], [coded[1][n] for n in np.flatnonzero(used).tolist()]


def _context(column: Column, kept: Array, descriptor: Descriptor) -> Coded:
    """Read a context column as categories, in sorted order. An empty cell is the category ""."""
    is_field = descriptor.roles(descriptor.ratings).get("label")
    coded = read_field(column, descriptor.decimal) if is_field else read_ids(column, optional=True)
    codes, values = _kept_rows(coded, kept)
    if len(values) > MAX_ATTRIBUTE_VALUES and any("." in each for each in values[:100]):
        with suppress(ValueError):  # measurements, of which five digits tell enough
            values = [each and f"{float(each):.5g}" for each in values]
    labels, position = np.unique(values, return_inverse=True)
    check_count(len(labels), MAX_ATTRIBUTE_VALUES, f"distinct values of {column.name!r}")
    kind = np.int16 if is_field and len(labels) < 30_000 else np.int32
    return position.astype(kind)[codes], labels.tolist()
