"""A dataset as fields: each has a table of features, and each example names one row of it."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from lensfm.core.arrays import Array
from lensfm.features.contexts import COLUMN_PREFIX
from lensfm.features.encoded import EncodedDataset
from lensfm.features.fields import FEWEST_ROWS
from lensfm.features.groups import attribute_table, one_hot
from lensfm.features.names import Selection


class Field(NamedTuple):
    name: str
    source: str  # "user", "item" or "context": what its rows stand for
    table: sparse.csr_array  # [rows + 1, columns]; the last row is for UNKNOWN
    rows: Array  # of each example


def _id_table(counts: Array) -> sparse.csr_array:
    """Give each id a column. One with few rows has a shared column too, and a new one only that."""
    own = one_hot(len(counts), int(np.count_nonzero(counts)))
    is_rare = np.append(counts, 0) < FEWEST_ROWS
    shared = sparse.csr_array(is_rare[:, None].astype(np.float32))
    return sparse.hstack([own, shared], format="csr")


def build_fields(dataset: EncodedDataset, selection: Selection) -> list[Field]:
    """Return the selected ids, attributes and context columns."""
    rows, fields = dataset.ratings, []
    for side, entities, own, counts in (
        ("user", dataset.users, rows.user, dataset.user_counts),
        ("item", dataset.items, rows.item, dataset.item_counts),
    ):
        if side in selection.names and side not in dataset.reading.absent:
            fields.append(Field(side, side, _id_table(counts), own))
        for attribute in entities.attributes:
            if attribute.name in selection.attributes(side):
                fields.append(Field(attribute.name, side, attribute_table(attribute), own))
    for name in (block.removeprefix(COLUMN_PREFIX) for block in selection.contexts):
        size = len(dataset.contexts[name])
        fields.append(Field(name, "context", one_hot(size, size), rows.context[name]))
    return fields
