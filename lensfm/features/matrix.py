"""The one-hot matrix, kept in blocks: a table for users, one for items, one for each context."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from lensfm.core.arrays import Array, Ratings, stable_order, starts_of
from lensfm.features.contexts import CONTEXT_GROUPS, SESSIONS, context_keys, context_rows
from lensfm.features.encoded import Features
from lensfm.features.groups import Group, Profiles, build_groups, one_each, resolve


@dataclass(frozen=True)
class ContextGroup:
    """A column for each row. There can be as many as ratings, so the table is made on demand."""

    name: str
    labels: Array

    @property
    def table(self) -> sparse.csr_array:
        return one_each(len(self.labels), len(self.labels))


@dataclass(frozen=True)
class Block:
    """Rating r has the features in row `rows[r]` of `table`."""

    name: str
    groups: Sequence[Group | ContextGroup]
    rows: Array
    size: int  # rows of the table, but for the last, which stands for UNKNOWN
    trained: int  # the first so many have ratings

    @cached_property
    def table(self) -> sparse.csr_array:
        return join_tables([group.table for group in self.groups], self.size + 1)

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Each group's columns."""
        starts = starts_of(np.array([len(group.labels) for group in self.groups], int)).tolist()
        return {group.name: slice(*starts[n : n + 2]) for n, group in enumerate(self.groups)}

    @property
    def width(self) -> int:
        return sum(len(group.labels) for group in self.groups)


def join_tables(tables: Sequence[sparse.csr_array], rows: int) -> sparse.csr_array:
    if len(tables) == 1:
        return tables[0]
    return sparse.hstack([sparse.csr_array((rows, 0), dtype=np.float32), *tables], format="csr")


@dataclass(frozen=True)
class BlockMatrix:
    """The blocks are "user", "item" and then the contexts, whose keys are in `keys`."""

    features: Features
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
        """Of the flat matrix."""
        return sum(int(np.diff(b.table.indptr)[b.rows].sum()) for b in self.blocks.values())

    def counts(self, block: str) -> Array:
        """The number of ratings in each row of a block's table."""
        if block in self.keys:
            return np.bincount(self.blocks[block].rows)
        return self.features.user_counts if block == "user" else self.features.item_counts

    @property
    def groups(self) -> list[str]:
        return [name for block in self.blocks.values() for name in block.spans]

    @property
    def factor_blocks(self) -> list[Block]:
        """They come first. A session has a bias alone."""
        return [block for name, block in self.blocks.items() if name not in SESSIONS]

    def has(self, group: str) -> bool:
        return group in self.groups

    def to_csr(self) -> sparse.csr_array:
        """The flat matrix, with a row for each rating."""
        parts = [block.table[block.rows] for block in self.blocks.values()]
        return sparse.hstack(parts, format="csr")

    def at(self, ratings: Ratings) -> "BlockMatrix":
        """The same tables and columns, with the rows of other ratings."""
        rows = {"user": ratings.user, "item": ratings.item}
        for name, keys in self.keys.items():
            rows[name] = context_rows(name, keys, ratings.user, ratings.timestamp)
        blocks = {name: replace(block, rows=rows[name]) for name, block in self.blocks.items()}
        return replace(self, blocks=blocks)


def profiles_of(features: Features, side: str, queried: bool = False) -> Profiles:
    users, items = np.count_nonzero(features.user_counts), np.count_nonzero(features.item_counts)
    if side == "user":
        own = features.users, features.user_counts, int(users)
        return Profiles(*own, features.items.ids[:items], lambda: features.history, queried)
    own = features.items, features.item_counts, int(items)
    return Profiles(*own, features.users.ids[:users], lambda: features.audience, queried)


def build_matrix(features: Features, groups: Sequence[str]) -> BlockMatrix:
    """The matrix of these feature groups, computed from these ratings alone."""
    if any(np.any(np.diff(np.sign(c)) > 0) for c in (features.user_counts, features.item_counts)):
        features = features.select()
    ratings = features.ratings
    timed = ratings.timestamp is not None
    chosen, left_out = resolve(groups, features.users, features.items, timed)
    blocks, keys = {}, {}
    for side, rows in (("user", ratings.user), ("item", ratings.item)):
        profiles = profiles_of(features, side)
        built = build_groups(chosen[side], profiles)
        blocks[side] = Block(side, built, rows, len(profiles.entities), profiles.trained)
    if chosen["context"] and ratings.timestamp is not None:
        order = timeline(ratings)
        user, timestamp = ratings.user[order], ratings.timestamp[order]
        for name in (block for group in chosen["context"] for block in CONTEXT_GROUPS[group]):
            keys[name], sorted_rows = _distinct(context_keys(name, user, timestamp))
            rows = np.empty(len(ratings), np.int32)
            rows[order] = sorted_rows
            size = len(keys[name])
            blocks[name] = Block(name, [ContextGroup(name, keys[name])], rows, size, size)
    return BlockMatrix(features, blocks, keys, left_out)


def timeline(ratings: Ratings) -> Array:
    """The order of the ratings by user, and for each user by time."""
    if ratings.timestamp is None:
        return stable_order(ratings.user)
    by_time = stable_order(ratings.timestamp)
    return by_time[stable_order(ratings.user[by_time])]


def _distinct(keys: Array) -> tuple[Array, Array]:
    """As np.unique with the inverse, but without a sort where the keys are in order already."""
    if np.any(keys[1:] < keys[:-1]):
        distinct = np.unique(keys)
        return distinct, np.searchsorted(distinct, keys)
    first = np.append(True, keys[1:] != keys[:-1])
    return keys[first], np.cumsum(first, dtype=np.int32) - 1
