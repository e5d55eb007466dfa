"""What a solver hands over: a weight vector for each column of the matrix."""

from dataclasses import dataclass, field

import numpy as np

from lensfm.core.arrays import Array


@dataclass(frozen=True)
class Prior:
    """The ridge regression that fits a new user to the fixed items."""

    precision: Array  # [snapshot, 1 + rank]
    # The ridge of a user with n ratings is precision * (n + count_offset) ** count_power.
    count_power: float = 0.0
    count_offset: float = 0.0
    session_precisions: list[float] = field(default_factory=list)
    # For implicit feedback: the weight of every unrated item, and how a rating becomes a target,
    # as [ratings, targets] to interpolate between.
    unobserved_weight: float = 0.0
    preferences: list[list[float]] | None = None

    def strength(self, counts: Array) -> Array:
        return ((counts + self.count_offset) ** self.count_power).astype(np.float32)


@dataclass(frozen=True)
class PairWeights:
    """A weight for each key of `features.pairs.pair_products`."""

    keys: Array
    values: Array


@dataclass(frozen=True)
class Weights:
    """A score is `intercept + unit * FM(x)`, averaged over the snapshots.

    Each entry of `blocks` is [column, snapshot, 1 + rank], with the bias first. A context block
    may have a bias alone, and one snapshot that stands for all.
    """

    intercept: float
    unit: float
    blocks: dict[str, Array]
    inner_pairs: bool = False  # whether two features of one block interact
    means: dict[str, Array] = field(default_factory=dict)  # added to each row of a block
    prior: Prior | None = None
    pairs: PairWeights | None = None
    # Of a sampler, for each block's trained rows and then for an unknown one:
    variances: dict[str, Array] = field(default_factory=dict)  # what the snapshots averaged away
    noise_factors: dict[str, Array] = field(default_factory=dict)  # multiply to the noise variance
