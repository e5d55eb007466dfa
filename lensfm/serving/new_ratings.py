"""New users' ratings, by item id or as a site such as Letterboxd or IMDb exports them."""

import logging
import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array
from lensfm.core.errors import LensfmError
from lensfm.data.attributes import imdb_number
from lensfm.data.ids import as_id, as_text
from lensfm.data.interactions import NO_TIME, Interactions, Scale
from lensfm.data.relevance import relevance_threshold
from lensfm.data.tables import Column, Table
from lensfm.data.titles import normalize, split_year
from lensfm.data.values import read_ids, read_numbers
from lensfm.models.trained import TrainedModel
from lensfm.serving.inputs import read_time_and_context
from lensfm.serving.lookup import ItemLookup

log = logging.getLogger(__name__)

SCALE_SLACK = 0.25  # how far past the model's scale a rating may lie, as a share of that scale
# A column by which a site's export is known, with the site and its scale.
SITES: dict[str, tuple[str, Scale]] = {
    "Const": ("IMDb", (1, 10)),
    "Letterboxd URI": ("Letterboxd", (0.5, 5)),
}
UNMATCHED_SHOWN = 20


def read_new_ratings(
    table: Table, model: TrainedModel, lookup: ItemLookup, user: str | None
) -> tuple[list[str], Interactions]:
    """Return the users' ids, and their ratings in the order of those ids and of the model's items.

    With `user`, all rows are that person's: only their order in time is kept, and rows of items
    that the model lacks are passed over.
    """
    if not len(table):
        raise LensfmError(f"{table.source} has no rows of data")
    item = match_items(table, lookup)
    values = _read_values(table, model, optional=user is not None)
    if user is None:
        codes, ids = read_ids(table.require("user"))
        distinct, number = np.unique(ids, return_inverse=True)
        rows = Interactions(number[codes], item, values, *read_time_and_context(table, model, None))
        if rows.timestamp is not None and (rows.timestamp == NO_TIME).any():
            rows = replace(rows, timestamp=None)  # or the undated ratings would be one session
        return distinct.tolist(), rows if model.is_log else _latest(rows, table)
    if (users := table.find("user")) and len(users.values.unique()) > 1:
        raise LensfmError(f"{table.source} has the ratings of several users; give one person's")
    rows = Interactions(np.zeros_like(item), item, values)
    with suppress(LensfmError):  # dates that can't be read leave the order of the file
        rows = replace(rows, timestamp=read_time_and_context(table, model, None)[0])
    if (unrated := np.isnan(values)).any():
        log.warning("passed over %d rows without a rating", unrated.sum())
    rows = rows.take((item != UNKNOWN) & ~unrated)
    rows = replace(rows.take(rows.time_order()), timestamp=None)
    return [user], rows if model.is_log else _latest(rows, table)


def _latest(rows: Interactions, table: Table) -> Interactions:
    known = rows.take(rows.item != UNKNOWN)
    if not known.count_repeats():
        return rows
    log.warning("%s rates an item more than once; the last rating is kept", table.source)
    return Interactions.concatenate(
        [known.one_per_pair(False, True), rows.take(rows.item == UNKNOWN)]
    )


def _read_values(table: Table, model: TrainedModel, optional: bool) -> Array:
    """Read the ratings on the model's scale. Without any, each row is one that the user liked."""
    column, (low, high) = table.find("rating"), model.scale
    if model.is_log and (weights := table.named("weight")):
        return read_numbers(weights)
    if column is None or model.is_log:
        if column:
            log.warning(
                "the model was fitted on events, so each row counts as one, whatever its rating"
            )
        trained = model.index.histories.values[:1_000_000]
        liked = np.median(trained) if model.is_log else relevance_threshold(trained, model.scale)
        return np.full(len(table), liked)
    values = read_numbers(column, optional=optional)
    slack = SCALE_SLACK * (high - low or np.inf)
    for name, (site, (bottom, top)) in SITES.items():
        if table.named(name) and max(abs(bottom - low), abs(top - high)) > slack:
            log.warning(
                "%s's ratings of %g to %g are rescaled to %g to %g", site, bottom, top, low, high
            )
            values = low + (values - bottom) * (high - low) / (top - bottom)
    if (outside := np.abs(values - values.clip(low, high)) > slack).any():
        column.refuse(int(outside.argmax()), f"is outside the model's scale of {low:g} to {high:g}")
    return values


def _cells(column: Column | None, n_rows: int) -> list[str]:
    return [as_text(cell) for cell in column.values.to_pylist()] if column else [""] * n_rows


def match_items(table: Table, lookup: ItemLookup) -> Array:
    """Return each row's item, or UNKNOWN, and report the rows that have none."""
    by_id = table.find("item") or table.find("id")
    by_title = table.find("title")
    by_imdb = table.find("imdb")
    column = by_title or by_id or by_imdb or table.require("item")
    codes, names = read_ids(column, optional=column is by_title and bool(by_id or by_imdb))
    if column is by_id and not by_imdb:
        rows = lookup.items.rows_of(names)
        is_text = np.array([not name.isdigit() for name in names]) & (rows == UNKNOWN)
        if not (is_text.any() and any(lookup.items.titles)):
            return _reported(rows[codes], column, lookup)
        # A column of mostly titles is one of titles, in which "1917" is no id.
        by_id, by_title = None if 2 * is_text[codes].sum() > len(table) else by_id, column
    ids, titles, imdb, years = (
        _cells(c, len(table)) for c in (by_id, by_title, by_imdb, table.find("year"))
    )

    def match(item_id: str, title: str, imdb_id: str, year: str) -> int:
        if (row := lookup.by_imdb.get(imdb_number(imdb_id))) is not None:
            return row
        (row,) = lookup.items.rows_of([as_id(item_id)]).tolist()
        own_title = None if row == UNKNOWN else lookup.items.titles[row]
        # An id beside another title is some other site's id.
        agrees = not (title and own_title) or title == item_id or _same_name(title, own_title or "")
        if row != UNKNOWN and agrees:
            return int(row)
        return lookup.by_title(title, int(year) if year.isdigit() else None) if title else UNKNOWN

    keys = list(zip(ids, titles, imdb, years, strict=True))
    found = {key: match(*key) for key in set(keys)}
    return _reported(np.array([found[key] for key in keys], np.int32), column, lookup, years)


def _same_name(first: str, second: str) -> bool:
    first, second = (normalize(split_year(title)[0]) for title in (first, second))
    return first in second or second in first


def _reported(
    items: Array, column: Column, lookup: ItemLookup, years: list[str] | None = None
) -> Array:
    unmatched = np.flatnonzero(items == UNKNOWN)
    if not len(unmatched):
        if years:
            log.info("matched %d of %d rows", len(items), len(items))
        return items
    names = [as_text(column.values[row].as_py()) for row in unmatched[:UNMATCHED_SHOWN].tolist()]
    if years:
        names = [
            f"{name} ({years[row]})" if years[row] else name
            for name, row in zip(names, unmatched, strict=False)
        ]
    if len(unmatched) == len(items):
        raise LensfmError(
            f"the model knows none of these items; {column.locate(0)}: {lookup.why_not(names[0])}"
        )
    if len(unmatched) <= 3:
        listed = "; ".join(
            f"{column.locate(row)}: {lookup.why_not(name)}"
            for row, name in zip(unmatched.tolist(), names, strict=True)
        )
    else:
        listed = ", ".join(map(repr, names)) + f" and {len(unmatched) - len(names):,} more" * (
            len(unmatched) > len(names)
        )
    matched = len(items) - len(unmatched)
    warnings.warn(
        f"matched {matched:,} of {len(items):,} rows; the model lacks these: {listed}", stacklevel=5
    )
    return items
