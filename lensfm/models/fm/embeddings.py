"""A fitted FM as embeddings: one bias and one vector for each user, item and context."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lensfm.core.arrays import Array, dot
from lensfm.features.names import SIDE_GROUPS
from lensfm.models.fm.scaling import TargetScaling
from lensfm.models.fm.weights import Prior

if TYPE_CHECKING:
    from lensfm.features.groups import Group


@dataclass(frozen=True)
class Embeddings:
    """One block's rows, and a last one for UNKNOWN."""

    bias: Array  # [rows, snapshots]
    factors: Array  # [rows, snapshots, width]
    variance: Array | None  # see FMWeights
    noise_factor: Array | None


@dataclass(frozen=True)
class ContextEmbeddings(Embeddings):
    keys: Array  # sorted; see features/contexts.py


@dataclass(frozen=True)
class EntityEmbeddings(Embeddings):
    """The users' or items' embeddings, and the feature weights from which new ones are made.

    The first `rank` columns of `factors` are the sum of the features' factors. For any further
    ones, see `with_query_terms`.
    """

    n_trained: int  # rows below this index have training ratings
    groups: list[str]
    weights: dict[str, Array]  # of each group but the ids: [columns, snapshots, 1 + rank]
    mean: Array  # [snapshots, 1 + rank], which every row has
    population_means: dict[str, Array]  # see cold_start.py
    cold_start_shrinkage: float

    @property
    def attributes(self) -> list[str]:
        return [
            name for name in self.groups if all(name not in own for own in SIDE_GROUPS.values())
        ]

    @cached_property
    def gram_eigenvectors(self) -> tuple[Array, Array]:
        """The eigenvalues and eigenvectors of Q'Q, which implicit ALS's fold-in needs.

        The first of each is that of the bias, which Q has no column for.
        """
        factors = self.factors[:, 0, : self.mean.shape[1] - 1]
        values, vectors = np.linalg.eigh((factors.T @ factors).astype(float))
        basis = np.pad(vectors, (1, 0))
        basis[0, 0] = 1
        return np.append(0, values), basis

    @cached_property
    def columns(self) -> Array:
        """[factors of every snapshot, bias, 1] as a column for each row, to score by a product."""
        n_rows, snapshots, width = self.factors[:-1].shape
        flat, bias = (
            self.factors[:-1].reshape(n_rows, snapshots * width),
            self.bias[:-1].mean(axis=1),
        )
        return np.ascontiguousarray(np.vstack([flat.T / snapshots, bias, np.ones_like(bias)]))


@dataclass(frozen=True, eq=False)
class FMEmbeddings:
    """All that is kept of a fitted FM. `FMModel` in scorer.py scores from it."""

    users: EntityEmbeddings
    items: EntityEmbeddings
    contexts: dict[str, ContextEmbeddings]
    scaling: TargetScaling
    within_block_pairs: bool
    prior: Prior | None

    @property
    def rank(self) -> int:
        return int(self.users.mean.shape[1]) - 1

    @property
    def snapshots(self) -> int:
        return len(self.users.mean)

    @property
    def is_implicit(self) -> bool:
        return bool(self.prior and self.prior.preferences)


def sum_groups(
    groups: Sequence["Group"],
    weights: Mapping[str, Array],
    mean: Array,
    within_block_pairs: bool,
    population_means: Mapping[str, Array],
    shares: Array,
) -> Array:
    """Return `mean` + sum_j x_j [w_j, v_j] for each row, as [rows, snapshots, 1 + rank].

    With `within_block_pairs`, the bias also gets sum_{j<l} <v_j, v_l> x_j x_l. A group that has a
    population mean is mixed with it, and keeps the row's share of its own sum.
    """
    total = np.tile(mean, (len(shares), 1, 1))
    shrunk = np.flatnonzero(shares < 1)
    squares = np.zeros_like(total[..., 0])
    has_pairs = within_block_pairs and sum(group.table.shape[1] for group in groups) > 1
    for group in groups:
        own = weights[group.name]
        part = (group.table @ own.reshape(len(own), mean.size)).reshape(total.shape)
        if (centre := population_means.get(group.name)) is not None:
            part[shrunk] = centre + shares[shrunk, None, None] * (part[shrunk] - centre)
        total += part
        if has_pairs and len(own) == 1:
            squares += dot(part[..., 1:], part[..., 1:])
        elif has_pairs:
            squares += group.table.power(2) @ dot(own[..., 1:], own[..., 1:])
        del part  # or two would be held at once
    if has_pairs:
        total[..., 0] += (dot(total[..., 1:], total[..., 1:]) - squares) / 2
    return total


def with_query_terms(
    side: str, vectors: Array, query_weight: Array | None, implicit_weights: Array | None
) -> Array:
    """Return the factors, with more columns that add the queried pair to the implicit groups.

    In training, the history of a row (u, i) includes i. So a query for (u, i) adds a * [y0, y] to
    the user's [bias, p], where [y0, y] are the weights of i in `history`, and a = 1 / sqrt(n + 1)
    for a user with n ratings. Likewise it adds c * [z0, z] to the item's [bias, q]. The score is
    then the two biases and the product of [p, a, z0 + z.p, a * z] with [q, y0 + y.q, c, c * y].

    For the users, `query_weight` is a and `implicit_weights` is [z0, z]; for the items, they are
    c and [y0, y]. Each is None if the model lacks that group.
    """
    factors = vectors[..., 1:]
    if query_weight is None and implicit_weights is None:
        return factors.copy()
    as_feature = np.zeros_like(vectors)
    if implicit_weights is not None:
        as_feature[: len(implicit_weights)] = implicit_weights
    weight = np.zeros((len(vectors), 1, 1), np.float32)
    if query_weight is not None:
        weight[:, 0, 0] = query_weight
    effect = (as_feature[..., 0] + dot(as_feature[..., 1:], factors))[..., None]
    middle = [np.broadcast_to(weight, effect.shape), effect]
    has_both = query_weight is not None and implicit_weights is not None
    last = [weight * as_feature[..., 1:]] if has_both else []
    return np.concatenate([factors, *(middle if side == "user" else middle[::-1]), *last], axis=2)
