"""The one-hot design matrix in blocks: a table for users, one for items, one for each context."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from lensfm.core.arrays import Array, indptr_of
from lensfm.core.errors import LensfmError
from lensfm.data.interactions import Interactions
from lensfm.features.contexts import COLUMN_PREFIX, SESSIONS, context_keys, context_rows
from lensfm.features.encoded import EncodedDataset
from lensfm.features.groups import Group, GroupInputs, build_groups, one_hot
from lensfm.features.names import select_features


@dataclass(frozen=True)
class ContextGroup:
    """The one-hot columns of a context. There can be as many as ratings, so `table` is lazy."""

    name: str
    labels: Array

    @property
    def table(self) -> sparse.csr_array:
        return one_hot(len(self.labels), len(self.labels))


@dataclass(frozen=True)
class Block:
    """Some columns of the design matrix: rating r has the features in `table[rows[r]]`."""

    name: str
    groups: Sequence[Group | ContextGroup]
    rows: Array
    size: int  # the table's rows, without its last, which stands for UNKNOWN
    n_trained: int  # rows below this index have training ratings

    @cached_property
    def table(self) -> sparse.csr_array:
        return join_tables([group.table for group in self.groups], self.size + 1)

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Each group's columns."""
        starts = indptr_of(np.array([len(group.labels) for group in self.groups], int)).tolist()
        return {group.name: slice(*starts[n : n + 2]) for n, group in enumerate(self.groups)}

    @property
    def width(self) -> int:
        return sum(len(group.labels) for group in self.groups)


def join_tables(tables: Sequence[sparse.csr_array], rows: int) -> sparse.csr_array:
    """Put tables side by side, even if there are none."""
    if len(tables) == 1:
        return tables[0]
    return sparse.hstack([sparse.csr_array((rows, 0), dtype=np.float32), *tables], format="csr")


@dataclass(frozen=True)
class BlockMatrix:
    """The blocks are "user", "item" and then the contexts, whose keys are in `keys`."""

    features: EncodedDataset
    blocks: dict[str, Block]
    keys: dict[str, Array]
    left_out: list[str]  # groups that were asked for, and that the data lacks

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.blocks["user"].rows), sum(block.width for block in self.blocks.values())

    @property
    def columns(self) -> list[str]:
        groups = [group for block in self.blocks.values() for group in block.groups]
        return [f"{group.name}={label}" for group in groups for label in group.labels]

    @property
    def nonzeros(self) -> int:
        """The number of non-zeros that the flat matrix would have."""
        return sum(int(np.diff(b.table.indptr)[b.rows].sum()) for b in self.blocks.values())

    def counts(self, block: str) -> Array:
        """Return the number of ratings in each row of a block's table."""
        if block in self.keys:
            return np.bincount(self.blocks[block].rows)
        return self.features.user_counts if block == "user" else self.features.item_counts

    @property
    def groups(self) -> list[str]:
        return [name for block in self.blocks.values() for name in block.spans]

    @property
    def factor_blocks(self) -> list[Block]:
        """The blocks that have factors, which come first. A session has a bias alone."""
        return [block for name, block in self.blocks.items() if name not in SESSIONS]

    def has(self, group: str) -> bool:
        return group in self.groups

    def to_csr(self) -> sparse.csr_array:
        """Return the flat matrix, with a row for each rating."""
        parts = [block.table[block.rows] for block in self.blocks.values()]
        return sparse.hstack(parts, format="csr")

    def at(self, ratings: Interactions) -> "BlockMatrix":
        """Return the matrix with the same columns, and a row for each of these ratings."""
        rows = {"user": ratings.user, "item": ratings.item}
        for name, keys in self.keys.items():
            rows[name] = context_rows(name, keys, ratings)
        blocks = {name: replace(block, rows=rows[name]) for name, block in self.blocks.items()}
        return replace(self, blocks=blocks)


def group_inputs(dataset: EncodedDataset, side: str, for_query: bool = False) -> GroupInputs:
    """Gather what one side's feature groups are computed from."""
    n_users, n_items = (
        int(np.count_nonzero(c)) for c in (dataset.user_counts, dataset.item_counts)
    )
    if side == "user":
        own = dataset.users, dataset.user_counts, n_users
        return GroupInputs(*own, dataset.items.ids[:n_items], lambda: dataset.history, for_query)
    own = dataset.items, dataset.item_counts, n_items
    return GroupInputs(*own, dataset.users.ids[:n_users], lambda: dataset.audience, for_query)


def build_matrix(features: EncodedDataset, groups: Sequence[str]) -> BlockMatrix:
    """Build the design matrix of these feature groups, from this dataset's rows alone.

    It has a row for each (user, item) pair and context, with the latest rating of a repeated one.
    """
    dataset = features.one_per_pair(by_context=True)
    if any(np.any(np.diff(np.sign(c)) > 0) for c in (dataset.user_counts, dataset.item_counts)):
        dataset = dataset.select()
    ratings, selection = dataset.ratings, select_features(groups, dataset)
    for name in selection.by_time:
        raise LensfmError(
            f"`{name}` depends on the order of events, so it is no column of a matrix"
        )
    blocks, keys = {}, {}
    for side, rows in (("user", ratings.user), ("item", ratings.item)):
        inputs = group_inputs(dataset, side)
        built = build_groups(selection.sides[side], inputs)
        blocks[side] = Block(side, built, rows, len(inputs.entities), inputs.n_trained)
    if selection.contexts:
        order = ratings.user_time_order()  # in which the keys of sessions are sorted already
        for name in selection.contexts:
            every_key = context_keys(name, ratings)
            assert every_key is not None
            keys[name], sorted_rows = _distinct(every_key[order])
            rows = np.empty(len(ratings), np.int32)
            rows[order] = sorted_rows
            labels = keys[name]
            if name.startswith(COLUMN_PREFIX):
                labels = np.array(dataset.contexts[name.removeprefix(COLUMN_PREFIX)])[labels]
            blocks[name] = Block(name, [ContextGroup(name, labels)], rows, len(labels), len(labels))
    return BlockMatrix(dataset, blocks, keys, selection.lacking)


def _distinct(keys: Array) -> tuple[Array, Array]:
    """Do np.unique with the inverse, but without a sort where the keys are in order already."""
    if np.any(keys[1:] < keys[:-1]):
        distinct = np.unique(keys)
        return distinct, np.searchsorted(distinct, keys)
    first = np.append(True, keys[1:] != keys[:-1])
    return keys[first], np.cumsum(first, dtype=np.int32) - 1
