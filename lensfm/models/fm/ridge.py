"""A new user's id weights, by ridge regression on their ratings with all other weights fixed."""

import numpy as np

from lensfm.core.arrays import Array, indptr_of
from lensfm.data.interactions import Interactions
from lensfm.data.relevance import interpolate
from lensfm.features.contexts import SESSIONS, context_keys, context_rows
from lensfm.models.fm.model import FMModel, dot
from lensfm.models.fm.weights import Prior


def solve_users(
    model: FMModel, prior: Prior, from_features: Array, ratings: Interactions
) -> tuple[Array, dict[str, Array]]:
    """Solve (X'WX + L) w = X'Wr for each user and snapshot.

    X has a row [1, q_i] for each of the user's ratings, r is what the other weights leave of those
    ratings, W their noise precisions, and L the prior's precision. `from_features` is each user's
    embedding without w, and `ratings` go by user and time.

    Returns w as [users + 1, snapshots, 1 + rank], and each rating's bias in each session block.
    """
    id_weights = np.zeros_like(from_features)
    sessions = {}
    if ratings.timestamp is not None and prior.session_precisions:
        for name, precision in zip(SESSIONS, prior.session_precisions, strict=True):
            keys = context_keys(name, ratings)
            assert keys is not None
            sessions[name] = keys, precision
    session_biases = {name: np.zeros(len(ratings), np.float32) for name in sessions}
    noise = model.items.noise_factor
    noise_precision = np.ones(len(ratings)) if noise is None else 1 / noise[ratings.item]
    unobserved_gram = _unobserved_gram(model, prior)

    indptr = indptr_of(np.bincount(ratings.user))
    for user in np.unique(ratings.user).tolist():
        rows = slice(indptr[user], indptr[user + 1])
        system = design_and_residuals(model, prior, from_features[user], ratings.take(rows))
        own_sessions = [(keys[rows], precision) for keys, precision in sessions.values()]
        weighted = _integrate_out_sessions(system * noise_precision[rows, None, None], own_sessions)
        normal = system[..., :-1].transpose(1, 2, 0) @ weighted.transpose(1, 0, 2)  # X'W[X, r]
        gram = normal[..., :-1] + unobserved_gram + _ridge(prior, len(system))
        id_weights[user] = np.linalg.solve(gram, normal[..., -1:])[..., 0]
        # At the optimum, a session's bias times its precision is its sum of weighted errors.
        errors = (weighted[..., -1] - dot(weighted[..., :-1], id_weights[user])).mean(axis=1)
        for name, (keys, precision) in zip(sessions, own_sessions, strict=True):
            session_biases[name][rows] = _session_sums(errors, keys) / precision
    return id_weights, session_biases


def rating_shares(model: FMModel, prior: Prior, ratings: Interactions) -> Array:
    """Split an implicit ALS user's vector into one term for each rating: [ratings, rank].

    The vector (X'X + L)^-1 X'r is a sum over the rows of X (Hu, Koren and Volinsky, 2008).
    """
    system = design_and_residuals(model, prior, np.zeros_like(model.users.mean), ratings)[:, 0]
    design = system[:, :-1]
    gram = design.T @ design + (_unobserved_gram(model, prior) + _ridge(prior, len(system)))[0]
    return np.asarray(np.linalg.solve(gram, design.T * system[:, -1]).T[:, 1:])


def _ridge(prior: Prior, n_ratings: int) -> Array:
    precision = prior.precision * prior.precision_scale(np.array(n_ratings))
    return np.asarray(precision[..., None] * np.eye(precision.shape[1]))


def _unobserved_gram(model: FMModel, prior: Prior) -> Array:
    """Return implicit ALS's term for all items, `unobserved_weight * Q'Q`, or else zeros."""
    gram = np.zeros((model.snapshots, 1 + model.rank, 1 + model.rank))
    if prior.unobserved_weight:
        items = model.items.factors[..., : model.rank].transpose(1, 0, 2)
        gram[:, 1:, 1:] = prior.unobserved_weight * items.transpose(0, 2, 1) @ items
    return gram


def design_and_residuals(
    model: FMModel, prior: Prior, from_features: Array, ratings: Interactions
) -> Array:
    """Return [X, r] for one user's ratings, as [ratings, snapshots, 1 + rank + 1]."""
    if prior.preferences:
        targets = interpolate(ratings.value, prior.preferences)
    else:
        targets = model.scaling.targets(ratings.value)
    # The factors that the user's factors multiply: the item's, and those of its contexts.
    factors = model.items.factors[ratings.item, :, : model.rank].astype(float)
    residuals = (
        targets[:, None].astype(float) - model.items.bias[ratings.item] - from_features[:, 0]
    )
    for name, table in model.contexts.items():
        if name not in SESSIONS:
            rows = context_rows(name, table.keys, ratings)
            residuals -= table.bias[rows] + dot(table.factors[rows], factors)
            factors += table.factors[rows]
    residuals -= dot(factors, from_features[:, 1:])
    if model.within_block_pairs:
        factors += from_features[:, 1:]
    ones = np.ones_like(residuals)
    return np.concatenate([ones[..., None], factors, residuals[..., None]], axis=2)


def _session_sums(values: Array, keys: Array) -> Array:
    """Return, for each rating, the sum over its session. A session's ratings are consecutive."""
    is_first = np.append(True, keys[1:] != keys[:-1])
    return np.asarray(np.add.reduceat(values, np.flatnonzero(is_first))[np.cumsum(is_first) - 1])


def _integrate_out_sessions(weighted: Array, sessions: list[tuple[Array, float]]) -> Array:
    """Turn W[X, r] into V[X, r], where V is the ratings' precision with unknown session biases.

    A bias adds a matrix of rank one to its session's covariance, so the Sherman-Morrison formula
    applies, for the shortest sessions first. X's first column is all ones, so
    `weighted[..., 0]` is always the present precision matrix times a column of ones.
    """
    for keys, precision in reversed(sessions):
        sums = _session_sums(weighted, keys)
        weighted = weighted - weighted[..., :1] * sums / (precision + sums[..., :1])
    return weighted
