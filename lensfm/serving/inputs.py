"""Tables that are put to a trained model, read in the way that its training tables were."""

from contextlib import suppress

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array
from lensfm.core.errors import LensfmError, suggest
from lensfm.core.notes import Note
from lensfm.data.attributes import read_attributes
from lensfm.data.dataset import attribute_columns
from lensfm.data.descriptor import Descriptor
from lensfm.data.ids import are_integers
from lensfm.data.interactions import Interactions
from lensfm.data.tables import Table
from lensfm.data.times import find_times, read_times
from lensfm.data.values import read_field, read_ids
from lensfm.features.entities import Entities
from lensfm.features.pooling import context_codes
from lensfm.interface.trained import TrainedModel


def _read_rows(table: Table, side: str, model: TrainedModel) -> Array:
    """Return the row of each id in a table's user or item column, or UNKNOWN."""
    if side in model.reading.absent:
        return np.zeros(len(table), np.int32)
    entities = model.users if side == "user" else model.items
    codes, ids = read_ids(table.require(side))
    return entities.rows_of(ids).take(codes)


def read_context(table: Table, model: TrainedModel, notes: list[Note]) -> dict[str, Array]:
    """Read those of the model's context columns that a table has."""
    context = {}
    for name, labels in model.contexts.items():
        if column := table.named(name):
            if model.reading.is_of_impressions:
                codes, values = read_field(column, model.reading.decimal)
            else:
                codes, values = read_ids(column, optional=True)
            known = context_codes(values, labels)
            unseen = (value for value, code in zip(values, known, strict=True) if code == UNKNOWN)
            if example := next(filter(None, unseen), None):
                notes.append(Note(f"the model never saw the {name} {example!r}"))
            context[name] = known[codes]
        elif model.reading.is_of_impressions and name not in model.training.get(
            "unused_contexts", ()
        ):
            notes.append(Note(f"{table.source} has no column {name!r}, so its average is taken"))
    return context


def read_times_as_trained(
    table: Table, model: TrainedModel, date_format: str | None = None
) -> tuple[Array | None, Array | None]:
    """Return a table's seconds and nanoseconds. Training's date format is tried first."""
    column = find_times(table.without(*map(table.named, model.contexts)))
    if column is None:
        return None, None
    if not date_format and (trained := model.reading.date_format):
        with suppress(LensfmError):
            return read_times(column, trained, optional=True)[:2]
    return read_times(column, date_format, optional=True)[:2]


def read_pairs(
    table: Table, model: TrainedModel, date_format: str | None, notes: list[Note]
) -> Interactions:
    """Read the pairs to predict, whose values are zero, and note those with an unknown id."""
    user, item = _read_rows(table, "user", model), _read_rows(table, "item", model)
    if (unknown := (user == UNKNOWN) | (item == UNKNOWN)).any():
        row = int(unknown.argmax())
        side = "user" if user[row] == UNKNOWN else "item"
        example = table.require(side).values[row].as_py()
        notes.append(
            Note(
                f"{unknown.sum():,} of the {len(user):,} pairs have a user or item that the model "
                f"does not know, such as {side} {example!r}"
            )
        )
    times, _ = read_times_as_trained(table, model, date_format)
    return Interactions(user, item, np.zeros(len(user)), times, read_context(table, model, notes))


def read_entities(table: Table, side: str, model: TrainedModel, notes: list[Note]) -> Entities:
    """Read a table of new users or items, and encode it in the model's attribute columns."""
    kinds = model.reading.kinds.get(side, {})
    descriptor = Descriptor.parse({"attributes": kinds, "decimal": model.reading.decimal})
    columns, _ = read_attributes(table, side, descriptor, [])
    if strange := sorted(attribute_columns(columns, side).keys() - kinds.keys()):
        hint = f"; {suggest(strange[0], kinds)}" if kinds else ""
        notes.append(Note(f"the model has no {side} attribute {strange[0]!r}{hint}"))
    known = model.users if side == "user" else model.items
    return known.encode(side, columns, are_integers(columns[side]))
