"""Precompute embeddings: sum the feature weights of each user, item and context into one row."""

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array, unit_value
from lensfm.core.threads import parallel_map
from lensfm.data.splits import Split
from lensfm.features.contexts import COLUMN_PREFIX
from lensfm.features.groups import build_groups
from lensfm.features.matrix import group_inputs
from lensfm.features.names import FROM_RATINGS, IMPLICIT_GROUP, OTHER_SIDE, SIDES
from lensfm.models.fitting.iterative import check_finite
from lensfm.models.fm.cold_start import estimate_shrinkage, own_weight, shrinkage_factors
from lensfm.models.fm.embeddings import (
    ContextEmbeddings,
    EntityEmbeddings,
    sum_groups,
    with_query_terms,
)
from lensfm.models.fm.scorer import FMModel
from lensfm.models.fm.weights import FMWeights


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
    shrinkage = estimate_shrinkage(counts)
    shares = np.where(counts, 1, own_weight(counts[UNKNOWN:], shrinkage_factor * shrinkage))
    vectors = sum_groups(
        groups, by_group, mean, weights.within_block_pairs, population_means, shares
    )
    other = OTHER_SIDE[side]
    implicit_weights = _group_weights(weights, other).get(IMPLICIT_GROUP[other])
    query_weight = shares * unit_value(counts + 1) if IMPLICIT_GROUP[side] in by_group else None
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
        cold_start_shrinkage=shrinkage,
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


def _for_all_rows(trained_then_unknown: Array | None, n_rows: int) -> Array | None:
    if trained_then_unknown is None:
        return None
    return np.pad(trained_then_unknown, (0, n_rows - len(trained_then_unknown)), mode="edge")
