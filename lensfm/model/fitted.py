"""A fitted model: for each block, one table of biases and factors. Row UNKNOWN is the last."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array, Lists, Scale
from lensfm.features.attributes import Entities
from lensfm.model.weights import PairWeights, Prior


@dataclass(frozen=True)
class Table:
    bias: Array  # [row, snapshot]
    factors: Array  # [row, snapshot, width]
    variance: Array | None  # see Weights
    noise_factor: Array | None


@dataclass(frozen=True)
class Context(Table):
    keys: Array


@dataclass(frozen=True)
class Side(Table):
    """The users or the items, with the feature weights that newcomers are scored from."""

    entities: Entities
    counts: Array  # of ratings
    trained: int  # the first so many took part in the fit
    groups: list[str]
    weights: dict[str, Array]  # of each group but the id: [column, snapshot, 1 + rank]
    mean: Array  # [snapshot, 1 + rank]
    typical: dict[str, Array]  # what each group computed from ratings adds to the average rating

    def counts_of(self, rows: Array) -> Array:
        return np.where(rows == UNKNOWN, 0, self.counts[rows])


@dataclass(frozen=True, eq=False)
class Fitted:
    users: Side
    items: Side
    contexts: dict[str, Context]
    rated: Lists  # each user's items
    intercept: float
    unit: float
    scale: Scale
    ranks_only: bool
    inner_pairs: bool
    prior: Prior | None
    pairs: PairWeights | None
    training: dict[str, Any]  # the settings, the epochs run and the learning curve

    @property
    def rank(self) -> int:
        return int(self.users.mean.shape[1]) - 1

    @property
    def snapshots(self) -> int:
        return len(self.users.mean)

    @cached_property
    def item_columns(self) -> Array:
        """[factors of every snapshot, mean bias] for each item, so that ranking is one product."""
        factors = self.items.factors[:-1]
        flat = factors.reshape(len(factors), self.snapshots * factors.shape[2])
        bias = self.items.bias[:-1].mean(axis=1)
        return np.ascontiguousarray(np.vstack([flat.T / self.snapshots, bias]))
