"""Which of the softmax FM's weights add up to the vectors of each item, user and context."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from lensfm.core.arrays import Array, indptr_of
from lensfm.core.jit import sparse_rows
from lensfm.data.interactions import Interactions
from lensfm.features.contexts import COLUMN_PREFIX
from lensfm.features.entities import Entities
from lensfm.features.groups import attribute_table, one_hot
from lensfm.features.names import Selection
from lensfm.interface.training_data import TrainingData
from lensfm.models.softmax.kernels.batches import Features

# The factor on an attribute's features, where an id's is 1. With less, they learn and weigh less.
ATTRIBUTE_VALUE = 0.3
CONTENT_VALUE = 1.0  # for a text or a vector


class WeightGroup(NamedTuple):
    kind: str  # "id", "item", "user" or "context"
    name: str
    table: sparse.csr_array
    input_value: float  # the factor on its weights in an input vector
    output_value: float  # and in an output vector


def _attribute_groups(side: str, entities: Entities, selection: Selection) -> list[WeightGroup]:
    groups = []
    for attribute in entities.attributes:
        if attribute.name in selection.attributes(side):
            value = CONTENT_VALUE if attribute.is_content else ATTRIBUTE_VALUE
            table, output_value = attribute_table(attribute), value if side == "item" else 0
            groups.append(WeightGroup(side, attribute.name, table, value, output_value))
    return groups


class FeatureLayout:
    """`inputs` and `outputs` are [rows, features], and give vectors when multiplied by the weights.

    The rows are the items, the users and each context's values, each followed by an empty row. An
    item's id and attributes are part of both of its vectors, and its input has one more feature.
    """

    def __init__(self, data: TrainingData, selection: Selection, input_value: float) -> None:
        dataset = data.dataset
        self.contexts = [name.removeprefix(COLUMN_PREFIX) for name in selection.contexts]
        ids = one_hot(data.n_items, int(np.count_nonzero(dataset.item_counts)))
        items = [WeightGroup("id", "history", ids, input_value, 0)]
        if "item" in selection.names:
            items.append(WeightGroup("id", "item", ids, 1, 1))
        items += _attribute_groups("item", dataset.items, selection)
        users = _attribute_groups("user", dataset.users, selection)
        self.has_users = bool(users)
        blocks = [items, users] if users else [items]
        for name in self.contexts:
            size = len(dataset.contexts[name])
            blocks.append([WeightGroup("context", name, one_hot(size, size), 1, 0)])
        self.groups = [group for block in blocks for group in block]
        self.inputs = _stack([[g.input_value * g.table for g in block] for block in blocks])
        self.outputs = _stack([[g.output_value * g.table for g in block] for block in blocks])
        self.first_rows = indptr_of(np.array([block[0].table.shape[0] for block in blocks]))

    def for_kernels(self) -> Features:
        """Return both matrices in one. Every feature of an output is one of the input too."""
        indptr, indices, input_value = sparse_rows(self.inputs)
        shares = [
            np.full(g.table.shape[1], g.output_value / g.input_value, np.float32)
            for g in self.groups
        ]
        return Features(indptr, indices, input_value, input_value * np.concatenate(shares)[indices])

    def extra_rows(self, rows: Interactions) -> Array:
        """Return the rows of each event's user and context values, as [events, blocks - 1]."""
        columns = [rows.user] * self.has_users + [rows.context[name] for name in self.contexts]
        extras = np.empty((len(rows), len(columns)), np.int32)
        for position, column in enumerate(columns):
            extras[:, position] = column + self.first_rows[1 + position]
        return extras

    def by_group(self, weights: Array) -> dict[str, dict[str, Array]]:
        """Cut the weights by kind and name, each times the value of its feature."""
        found: dict[str, dict[str, Array]] = {"id": {}, "item": {}, "user": {}, "context": {}}
        ends = np.cumsum([group.table.shape[1] for group in self.groups])
        for group, own in zip(self.groups, np.split(weights, ends[:-1]), strict=True):
            found[group.kind][group.name] = group.input_value * own
        return found


def _stack(blocks: list[list[sparse.csr_array]]) -> sparse.csr_array:
    matrix = sparse.block_diag([sparse.hstack(tables) for tables in blocks], "csr", np.float32)
    matrix.eliminate_zeros()
    return matrix
