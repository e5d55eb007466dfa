"""What is put to a fitted model: pairs to predict, and newcomers' ratings and attributes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lensfm.core.arrays import Array, Scale
from lensfm.datasets.descriptor import Descriptor
from lensfm.datasets.tables import Table
from lensfm.datasets.times import read_times
from lensfm.datasets.values import read_ids, read_numbers
from lensfm.features.attributes import Entities

# How far past the model's scale a new rating may lie, as a share of that scale.
SCALE_SLACK = 0.25


@dataclass(frozen=True)
class Pairs:
    user: Array
    item: Array
    timestamp: Array | None


def read_pairs(table: Table, users: Entities, items: Entities, descriptor: Descriptor) -> Pairs:
    """As rows of these users and items."""

    given: Mapping[Any, str] = descriptor.columns

    def rows(side: str, entities: Entities) -> Array:
        codes, ids = read_ids(table.require(side, given.get(side)))
        return entities.rows_meant(ids).take(codes)

    time = table.find("timestamp", given.get("timestamp"))
    timestamp = None
    if time and time.values.null_count < len(table):
        timestamp = read_times(time, descriptor.date_format, optional=True)
    return Pairs(rows("user", users), rows("item", items), timestamp)


def read_new_ratings(table: Table, scale: Scale) -> Array:
    column = table.require("rating")
    values, (low, high) = read_numbers(column), scale
    outside = np.abs(values - values.clip(low, high)) > SCALE_SLACK * (high - low or np.inf)
    if outside.any():
        column.refuse(int(outside.argmax()), f"is outside the model's scale of {low:g} to {high:g}")
    return values


def like_training(entities: Entities) -> Descriptor:
    """So that a newcomer's columns are read as the kinds that training gave them."""
    kinds = {
        each.name: "category" if each.edges is None else "number" for each in entities.attributes
    }
    return Descriptor.parse({"attributes": kinds})
