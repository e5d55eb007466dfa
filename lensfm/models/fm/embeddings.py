"""Precompute embeddings: sum the feature weights of each user, item and context into one row."""

from collections.abc import Mapping, Sequence

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array
from lensfm.core.threads import parallel_map
from lensfm.data.splits import Split
from lensfm.features.contexts import COLUMN_PREFIX
from lensfm.features.groups import Group, build_groups
from lensfm.features.matrix import group_inputs
from lensfm.features.names import FROM_RATINGS, IMPLICIT_GROUP, OTHER_SIDE, SIDES
from lensfm.models.fm.cold_start import estimate_shrinkage, own_weight, shrinkage_factors
from lensfm.models.fm.model import ContextEmbeddings, EntityEmbeddings, FMModel, dot
from lensfm.models.fm.weights import FMWeights
from lensfm.models.iterative import check_finite


def precompute(weights: FMWeights, split: Split) -> FMModel:
    """Turn a solver's weights into the model that is scored and saved."""
    check_finite(*weights.blocks.values())
    factors = shrinkage_factors(split)
    users, items = parallel_map(lambda s: _entity_embeddings(weights, s, factors[s]), SIDES)
    contexts = {name: _context_embeddings(weights, name) for name in weights.matrix.keys}
    return FMModel(
        users, items, contexts, weights.scaling, weights.within_block_pairs, weights.prior
    )


def _group_weights(weights: FMWeights, side: str) -> dict[str, Array]:
    spans = weights.matrix.blocks[side].spans
    return {name: weights.blocks[side][span] for name, span in spans.items()}


def _entity_embeddings(weights: FMWeights, side: str, shrinkage_factor: float) -> EntityEmbeddings:
    by_group = _group_weights(weights, side)
    inputs = group_inputs(weights.matrix.features, side, for_query=True)
    groups = build_groups(list(by_group), inputs)
    mean = weights.means.get(side, np.zeros(weights.blocks[side].shape[1:], np.float32))
    counts = np.append(inputs.counts, 0)
    rating_shares = (counts / counts.sum()).astype(np.float32)
    population_means = {
        group.name: np.tensordot(rating_shares @ group.table, by_group[group.name], 1)
        for group in groups
        if group.name in FROM_RATINGS
    }
    cold_start_shrinkage = shrinkage_factor * estimate_shrinkage(counts)
    shares = np.where(counts, 1, own_weight(counts[UNKNOWN:], cold_start_shrinkage))
    vectors = sum_groups(
        groups, by_group, mean, weights.within_block_pairs, population_means, shares
    )
    other = OTHER_SIDE[side]
    implicit_weights = _group_weights(weights, other).get(IMPLICIT_GROUP[other])
    query_weight = shares / np.sqrt(counts + 1) if IMPLICIT_GROUP[side] in by_group else None
    return EntityEmbeddings(
        bias=vectors[..., 0].copy(),
        factors=with_query_terms(side, vectors, query_weight, implicit_weights),
        variance=_for_all_rows(weights.variances.get(side), len(counts)),
        noise_factor=_for_all_rows(weights.noise_factors.get(side), len(counts)),
        n_trained=inputs.n_trained,
        groups=list(by_group),
        weights={name: each for name, each in by_group.items() if name != side},
        mean=mean,
        population_means=population_means,
        # What is added later is new, even where the split's unrated rows are obscure.
        cold_start_shrinkage=cold_start_shrinkage or estimate_shrinkage(counts),
    )


def _context_embeddings(weights: FMWeights, name: str) -> ContextEmbeddings:
    """An unknown day or session adds nothing. An unknown value of a column is the average one."""
    vectors = np.pad(weights.blocks[name], [(0, 1), (0, 0), (0, 0)])
    if name.startswith(COLUMN_PREFIX):
        vectors[UNKNOWN] = np.average(weights.blocks[name], 0, weights.matrix.counts(name))
    bias, factors = np.ascontiguousarray(vectors[..., 0]), vectors[..., 1:].copy()
    return ContextEmbeddings(
        bias, factors, weights.variances.get(name), None, weights.matrix.keys[name]
    )


def sum_groups(
    groups: Sequence[Group],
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


def _for_all_rows(trained_then_unknown: Array | None, n_rows: int) -> Array | None:
    if trained_then_unknown is None:
        return None
    return np.pad(trained_then_unknown, (0, n_rows - len(trained_then_unknown)), mode="edge")
