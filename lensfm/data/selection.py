"""`where:` in dataset.yaml: the rows of a table that are kept."""

import numpy as np
import pyarrow as pa

from lensfm.core.arrays import Array
from lensfm.data.conditions import Condition
from lensfm.data.descriptor import Descriptor
from lensfm.data.interactions import NO_TIME
from lensfm.data.tables import Column, Table
from lensfm.data.times import holds_dates, read_times
from lensfm.data.values import read_ids, read_numbers


def rows_where(table: Table, descriptor: Descriptor, notes: list[str]) -> Array:
    """Return a mask of the rows that meet every condition, and note how many each one drops."""
    kept = np.ones(len(table), bool)
    for text in descriptor.where:
        condition = Condition.parse(text)
        met = _meets(table.require_named(condition.name, "a condition"), condition, descriptor)
        notes.append(f"skipped {np.count_nonzero(kept & ~met):,} rows that don't meet {text}")
        kept &= met
    return kept


def _meets(column: Column, condition: Condition, descriptor: Descriptor) -> Array:
    if condition.compares_sizes and holds_dates(column):
        seconds = read_times(column, descriptor.date_format, optional=True).seconds
        return condition.on_numbers(np.where(seconds == NO_TIME, np.nan, seconds), _as_time)
    if condition.compares_sizes:
        return condition.on_numbers(read_numbers(column, descriptor.decimal, optional=True))
    codes, labels = read_ids(column, optional=True)
    is_named = condition.named_labels(labels, "row")[codes]
    return np.asarray(~is_named if condition.sign == "!=" else is_named)


def _as_time(text: str) -> float:
    cell = Column("where", pa.chunked_array([[text]]), lambda _: "a condition")
    return float(read_times(cell).seconds[0])
