"""New users' ratings, by item id or as a site such as Letterboxd or IMDb exports them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array
from lensfm.core.errors import LensfmError
from lensfm.core.notes import Note
from lensfm.data.descriptor import Descriptor
from lensfm.data.feedback import read_feedback
from lensfm.data.interactions import NO_TIME, Interactions, Scale
from lensfm.data.labels import read_labels
from lensfm.data.tables import Column, Table
from lensfm.data.values import read_ids, read_numbers
from lensfm.interface.trained import TrainedModel
from lensfm.serving.inputs import read_context, read_times_as_trained
from lensfm.serving.lookup import ItemLookup
from lensfm.serving.matching import match_items

# A column by which a site's export is known, with the site and its scale.
SITES: dict[str, tuple[str, Scale]] = {
    "Const": ("IMDb", (1, 10)),
    "Letterboxd URI": ("Letterboxd", (0.5, 5)),
}
SAME_SCALE = 0.25  # of the model's scale, by which a site's may differ without being rescaled
UNMATCHED_SHOWN = 20


def read_users_ratings(
    table: Table, model: TrainedModel, lookup: ItemLookup, liked: float, notes: list[Note]
) -> tuple[list[str], Interactions]:
    """Return the users' ids, and their ratings, numbered by those and the model's items."""
    rows = _read_rows(table, model, lookup, liked, notes, optional=False)
    codes, ids = read_ids(table.require("user"))
    distinct, number = np.unique(ids, return_inverse=True)
    times, nanoseconds = read_times_as_trained(table, model)
    if times is not None and (times == NO_TIME).any():
        times = nanoseconds = None  # or the undated ratings would be one session
    context = read_context(table, model, notes)
    rows = Interactions(number[codes], rows.item, rows.value, times, context, nanoseconds)
    return distinct.tolist(), rows.take(~np.isnan(rows.value))


def read_own_ratings(
    table: Table, model: TrainedModel, lookup: ItemLookup, liked: float, notes: list[Note]
) -> Interactions:
    """Return one person's ratings. Rows of items that the model lacks are passed over."""
    if (users := table.find("user")) and len(set(read_ids(users, optional=True)[1])) > 1:
        raise LensfmError(f"{table.source} has the ratings of several users; give one person's")
    rows = _read_rows(table, model, lookup, liked, notes, optional=True)
    try:
        times, nanoseconds = read_times_as_trained(table, model)
    except LensfmError as error:
        times = nanoseconds = None
        notes.append(Note(f"the dates are not used: {error}"))
    if times is not None and (is_dated := times != NO_TIME).any():
        times = np.where(is_dated, times, times[is_dated].min())
        rows = replace(rows, timestamp=times, nanosecond=nanoseconds)
    return rows.take((rows.item != UNKNOWN) & ~np.isnan(rows.value))


def _read_rows(
    table: Table,
    model: TrainedModel,
    lookup: ItemLookup,
    liked: float,
    notes: list[Note],
    optional: bool,
) -> Interactions:
    """Read each row's item and value. A row without a rating, or without a click, has NaN."""
    if not len(table):
        raise LensfmError(f"{table.source} has no rows of data")
    items, describe = match_items(table, lookup)
    _report_unmatched(items, describe, lookup, notes)
    column = table.find("rating")
    if (name := model.reading.roles.get("label")) and (label := table.named(name)):
        values = np.where(read_labels(label) == 1, 1.0, np.nan)
    elif column and (model.protocol.min_rating is not None or not model.is_log):
        values = _read_ratings(table, column, model, optional, notes)
    elif model.is_log and (weights := _read_weights(table, model)) is not None:
        values = weights
    else:
        if column:
            text = "the model was fitted on events, so each row counts as one, whatever its rating"
            notes.append(Note(text, is_warning=False))
        values = np.full(len(table), liked)
    return Interactions(np.zeros_like(items), items, values)


def _read_weights(table: Table, model: TrainedModel) -> Array | None:
    """Read the events' weights as training did, or from a column `weight`, or return None."""
    trained = model.reading.weights
    column = table.named(trained) if isinstance(trained, str) else trained and table.find("event")
    if not column:
        column, trained = table.named("weight"), "weight"
    if not column:
        return None
    descriptor = Descriptor.parse({"weights": trained, "decimal": model.reading.decimal})
    values, is_no_event = read_feedback(column, descriptor)
    return np.where(is_no_event, np.nan, values)


def _read_ratings(
    table: Table, column: Column, model: TrainedModel, optional: bool, notes: list[Note]
) -> Array:
    """Read ratings on the model's scale. A value outside it, such as 0 for "not rated", is NaN."""
    values = read_numbers(column, optional=optional)
    low, high = model.protocol.rating_scale or model.scale
    if low == high:
        return values
    for name, (site, (bottom, top)) in SITES.items():
        if table.named(name):
            values = np.where((values < bottom) | (values > top), np.nan, values)
            if max(abs(bottom - low), abs(top - high)) > SAME_SCALE * (high - low):
                text = (
                    f"{site}'s ratings of {bottom:g} to {top:g} are rescaled to {low:g} to {high:g}"
                )
                notes.append(Note(text, is_warning=False))
                values = low + (values - bottom) * (high - low) / (top - bottom)
            values = values.clip(low, high)
    if unrated := np.count_nonzero(np.isnan(values)):
        notes.append(Note(f"passed over {unrated:,} rows without a rating", is_warning=False))
    if (outside := (values < low) | (values > high)).any():
        scale = f"outside the model's scale of {low:g} to {high:g}"
        # One such value may stand for "not rated". Several are another scale.
        if (
            len(np.unique(values[values > high])) > 1
            or len(np.unique(values[values < low])) > 2
            or outside.all()
        ):
            column.refuse(int(outside.argmax()), f"is {scale}")
        place = column.locate(int(outside.argmax()))
        notes.append(
            Note(f"passed over {outside.sum():,} rows with a rating {scale}, such as {place}")
        )
    return np.where(outside, np.nan, values)


def _report_unmatched(
    items: Array, describe: Callable[[int], tuple[str, str]], lookup: ItemLookup, notes: list[Note]
) -> None:
    unmatched = np.flatnonzero(items == UNKNOWN)
    matched = f"matched {len(items) - len(unmatched):,} of {len(items):,} rows"
    if not len(unmatched):
        notes.append(Note(matched, is_warning=False))
        return
    shown = [describe(row) for row in unmatched[:UNMATCHED_SHOWN].tolist()]
    if len(unmatched) == len(items):
        place, name = shown[0]
        raise LensfmError(f"the model knows none of these items; {place}: {lookup.why_not(name)}")
    if len(unmatched) <= 3:
        listed = "; ".join(f"{place}: {lookup.why_not(name)}" for place, name in shown)
    else:
        listed = ", ".join(repr(name) for _, name in shown)
        if more := len(unmatched) - len(shown):
            listed += f" and {more:,} more"
    notes.append(Note(f"{matched}; the model lacks these: {listed}"))
