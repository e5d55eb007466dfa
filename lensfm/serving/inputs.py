"""Tables that are put to a trained model: pairs to predict, and new users and items."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array
from lensfm.core.errors import suggest
from lensfm.data.attributes import read_attributes
from lensfm.data.dataset import LABELS
from lensfm.data.descriptor import Descriptor
from lensfm.data.ids import are_integers
from lensfm.data.interactions import Interactions
from lensfm.data.tables import Table
from lensfm.data.times import find_times, read_times
from lensfm.data.values import read_ids
from lensfm.features.encoded import codes_of
from lensfm.features.entities import Attribute, Entities
from lensfm.models.trained import TrainedModel


def read_rows(table: Table, side: str, entities: Entities) -> Array:
    """Return the row of each id in a table's user or item column, or UNKNOWN."""
    codes, ids = read_ids(table.require(side))
    return entities.rows_of(ids).take(codes)


def read_time_and_context(
    table: Table, model: TrainedModel, date_format: str | None
) -> tuple[Array | None, dict[str, Array]]:
    """Read the timestamps and those of the model's context columns that a table has."""
    columns = {name: column for name in model.contexts if (column := table.named(name))}
    context = {}
    for name, column in columns.items():
        codes, values = read_ids(column, optional=True)
        known = codes_of(values, model.contexts[name])
        if unseen := [
            value for value, code in zip(values, known, strict=True) if code == UNKNOWN and value
        ]:
            warnings.warn(f"the model never saw the {name} {unseen[0]!r}", stacklevel=4)
        context[name] = known[codes]
    time = find_times(table)
    if time is None or any(time is column for column in columns.values()):
        return None, context
    return read_times(time, date_format, optional=True), context


def read_pairs(table: Table, model: TrainedModel, date_format: str | None = None) -> Interactions:
    """Read the pairs to predict, whose values are zero, and warn of those with an unknown id."""
    user, item = read_rows(table, "user", model.users), read_rows(table, "item", model.items)
    if (unknown := (user == UNKNOWN) | (item == UNKNOWN)).any():
        row = int(unknown.argmax())
        side = "user" if user[row] == UNKNOWN else "item"
        example = table.require(side).values[row].as_py()
        warnings.warn(
            f"{unknown.sum():,} of the {len(user):,} pairs have a user or item that the model "
            f"does not know, such as {side} {example!r}",
            stacklevel=3,
        )
    return Interactions(
        user, item, np.zeros(len(user)), *read_time_and_context(table, model, date_format)
    )


def _kind(attribute: Attribute) -> str:
    """Return the kind of column that training read this attribute as."""
    if attribute.edges is not None:
        return "number"
    return "category" if any("," in label or ";" in label for label in attribute.labels) else "list"


def read_entities(table: Table, side: str, known: Entities) -> Entities:
    """Read a table of new users or items, and encode it in the model's attribute columns."""
    kinds = {attribute.name: _kind(attribute) for attribute in known.attributes}
    columns: Mapping[str, Any] = read_attributes(
        table, side, Descriptor.parse({"attributes": kinds}), []
    )
    if strange := sorted(columns.keys() - {side, *LABELS, *kinds}):
        hint = f"; {suggest(strange[0], kinds)}" if kinds else ""
        warnings.warn(f"the model has no {side} attribute {strange[0]!r}{hint}", stacklevel=3)
    return known.encode(side, dict(columns), are_integers(columns[side]))
