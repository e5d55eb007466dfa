"""The value of each row of a ratings table: its rating, its label or its event's weight."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lensfm.core.arrays import Array
from lensfm.core.errors import LensfmError
from lensfm.data.descriptor import Descriptor
from lensfm.data.ids import as_id
from lensfm.data.labels import binary_values, read_labels
from lensfm.data.placeholders import find_placeholder
from lensfm.data.tables import Column, Table
from lensfm.data.values import is_text, plain, read_ids, read_numbers, refuse_any

UNIX_TIMES = (1e8, 1e19)  # from 1973 in seconds, to nanoseconds
_LIKE_A_RATING = re.compile(r"rating|score|stars?\b|grade|^rank$|^label$", re.IGNORECASE)


def find_feedback(table: Table, descriptor: Descriptor) -> tuple[Column | None, bool]:
    """Return the column that gives the rows their values, and whether the table is an event log."""
    if label := table.roles.get("label"):
        if descriptor.weights or descriptor.scale not in (None, (0, 1)):
            raise LensfmError("with a `label` there are no `weights` and no `scale`; remove those")
        return table.require_named(label, "the label"), False
    if isinstance(descriptor.weights, str):
        return table.require_named(descriptor.weights, "the weights"), True
    if descriptor.weights:
        return table.require("event"), True
    column = table.find("rating")
    if column is None and "rating" not in table.roles:
        for name in filter(_LIKE_A_RATING.search, table.names):
            role = "label" if binary_values(table.require_named(name, "a column")) else "rating"
            raise LensfmError(
                f"{table.source} has no rating column, but {name!r} may be the {role}",
                [{"columns": {role: name}}, {"columns": {"rating": None}}],
            )
    return column, column is None


def read_feedback(column: Column, descriptor: Descriptor) -> tuple[Array, Array]:
    """Return each row's value, NaN if it is empty, and which rows stand for no feedback at all."""
    if descriptor.roles(descriptor.ratings).get("label"):
        return read_labels(column), np.zeros(len(column.values), bool)
    if isinstance(descriptor.weights, dict):
        weights = {as_id(name).casefold(): weight for name, weight in descriptor.weights.items()}
        codes, events = read_ids(column, optional=True)
        unlisted = [bool(each) and each.casefold() not in weights for each in events]
        advice = {"weights": {each: 1 for each, new in zip(events, unlisted, strict=True) if new}}
        refuse_any(column, codes, unlisted, "is an event type without a weight", advice)
        values = np.array([weights.get(each.casefold(), np.nan) for each in events])[codes]
        return values, values <= 0
    words = [each.strip() for each in descriptor.missing if isinstance(each, str)]
    is_word = np.zeros(len(column.values), bool)
    if words and is_text(text := plain(column.values)):
        is_word = pc.is_in(pc.utf8_trim_whitespace(text), pa.array(words, text.type)).to_numpy()
        column = replace(column, values=pc.if_else(is_word, None, text))
    values = read_numbers(column, descriptor.decimal, optional=True, may_be_missing=True)
    numbers = [each for each in descriptor.missing if not isinstance(each, str)]
    unrated = is_word | np.isin(values, numbers)
    return values, unrated | (values <= 0) if descriptor.weights else unrated


def check_ratings(column: Column, values: Array, descriptor: Descriptor) -> None:
    """Refuse ratings outside a declared scale, and without one, values that seem no ratings."""
    low, high = descriptor.scale or (-1e15, 1e15)
    whole_range = {"scale": [_short(values.min()), _short(values.max())]}
    if descriptor.scale is None and UNIX_TIMES[0] <= values.min() <= UNIX_TIMES[1]:
        swapped = {"ratings": {"names": ["user", "item", "timestamp", "rating"]}}
        column.refuse(0, "looks like a timestamp; are the columns swapped?", swapped)
    if (outside := (values < low) | (values > high)).any():
        cause = f"is outside the scale of {low:g} to {high:g}"
        odd_values = [_short(each) for each in np.unique(values[outside])]
        advice = [{"missing": odd_values}] if len(odd_values) <= 3 else []
        column.refuse(int(outside.argmax()), cause, *advice, whole_range)
    if descriptor.scale is None:
        odd = find_placeholder(*np.unique(values, return_counts=True))
        if odd is not None:
            cause = 'stands apart from the other ratings, as a typo or "not rated" would'
            column.refuse(
                int(np.argmax(values == odd)), cause, {"missing": [_short(odd)]}, whole_range
            )


def _short(number: float) -> float:
    """Return a number as a user would write it: 5 for 5.0."""
    return int(number) if number == int(number) else float(number)
