"""What a solver of the FM hands over: a bias and factors for each column of the design matrix."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from lensfm.core.arrays import Array
from lensfm.models.fm.scaling import TargetScaling

if TYPE_CHECKING:
    from lensfm.features.matrix import BlockMatrix

NO_BIAS = 1e12  # a prior precision that holds a bias at zero


@dataclass(frozen=True)
class Prior:
    """The normal prior, or ridge penalty, on a user's own weights. Fold-in needs it after the fit.

    A user with n ratings has the precision `precision * (n + count_offset) ** count_power`.
    """

    precision: Array  # [snapshots, 1 + rank]
    count_power: float = 0.0
    count_offset: float = 0.0
    session_precisions: list[float] = field(default_factory=list)
    # For implicit ALS: the weight of every unrated item, and the map from ratings to preferences.
    unobserved_weight: float = 0.0
    preferences: list[list[float]] | None = None

    def precision_scale(self, counts: Array) -> Array:
        return ((counts + self.count_offset) ** self.count_power).astype(np.float32)


@dataclass(frozen=True)
class FMWeights:
    """The output for a row x is the FM's equation, averaged over the snapshots.

    A point estimate has one snapshot. The Gibbs sampler has several, each a posterior mean over a
    stretch of its chain. Each of `blocks` is [columns, snapshots, 1 + rank], with the bias first.
    A session block has a bias alone, and one snapshot that stands for all.
    """

    matrix: "BlockMatrix"
    scaling: TargetScaling
    blocks: dict[str, Array]
    prior: Prior
    within_block_pairs: bool = False  # whether two features of one block interact
    means: dict[str, Array] = field(default_factory=dict)  # added to each row of a block
    # From the sampler, for each trained row of a block and then for an unknown one:
    variances: dict[str, Array] = field(default_factory=dict)  # within the snapshots
    noise_factors: dict[str, Array] = field(default_factory=dict)  # multiply to the noise variance
