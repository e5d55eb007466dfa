"""A new user's own weights, by ridge regression on their ratings with all else fixed."""

import numpy as np

from lensfm.core.arrays import Array, Ratings, starts_of
from lensfm.features.contexts import DAY, SESSIONS, context_keys, context_rows
from lensfm.model.fitted import Fitted
from lensfm.model.weights import Prior


def fit_users(
    model: Fitted, prior: Prior, start: Array, ratings: Ratings
) -> tuple[Array, dict[str, Array]]:
    """What to add to each user's `start`, and the session biases of each rating.

    `start` is [user, snapshot, 1 + rank], from the other features. `ratings` go by user and time.
    """
    own, rank = np.zeros_like(start), model.rank
    sessions = {}
    if ratings.timestamp is not None and prior.session_precisions:
        for name, precision in zip(SESSIONS, prior.session_precisions, strict=True):
            sessions[name] = context_keys(name, ratings.user, ratings.timestamp), precision
    biases = {name: np.zeros(len(ratings), np.float32) for name in sessions}
    noise = model.items.noise_factor
    weights = np.ones(len(ratings)) if noise is None else 1 / noise[ratings.item]
    unrated = np.zeros((model.snapshots, 1 + rank, 1 + rank))
    if prior.unobserved_weight:
        every = model.items.factors[..., :rank].transpose(1, 0, 2)
        unrated[:, 1:, 1:] = prior.unobserved_weight * every.transpose(0, 2, 1) @ every

    starts = starts_of(np.bincount(ratings.user))
    for user in np.unique(ratings.user).tolist():
        rows = np.arange(starts[user], starts[user + 1])
        system = _system(model, prior, start[user], ratings.take(rows))
        windows = [(keys[rows], precision) for keys, precision in sessions.values()]
        weighted = _less_sessions(system * weights[rows, None, None], windows)
        normal = system[..., :-1].transpose(1, 2, 0) @ weighted.transpose(1, 0, 2)
        ridge = prior.precision * prior.strength(np.array(len(rows)))
        gram = normal[..., :-1] + unrated + ridge[..., None] * np.eye(1 + rank)
        own[user] = np.linalg.solve(gram, normal[..., -1:])[..., 0]
        pull = (weighted[..., -1] - (weighted[..., :-1] * own[user]).sum(axis=2)).mean(axis=1)
        for name, (keys, precision) in zip(sessions, windows, strict=True):
            biases[name][rows] = _run_sums(pull, keys) / precision
    return own, biases


def _system(model: Fitted, prior: Prior, start: Array, ratings: Ratings) -> Array:
    """For each of one user's ratings and each snapshot: [1, factors, what is left to explain]."""
    target = (ratings.value - model.intercept) / model.unit
    if prior.preferences:
        target = np.interp(ratings.value, prior.preferences[0], prior.preferences[1])
    factors = model.items.factors[ratings.item, :, : model.rank].astype(float)
    left = target[:, None] - model.items.bias[ratings.item] - start[:, 0]
    if day := model.contexts.get(DAY):
        days = context_rows(DAY, day.keys, ratings.user, ratings.timestamp)
        left -= day.bias[days] + (day.factors[days] * factors).sum(axis=2)
        factors += day.factors[days]
    left -= (factors * start[:, 1:]).sum(axis=2)
    factors += start[:, 1:] * model.inner_pairs
    return np.concatenate([np.ones_like(left)[..., None], factors, left[..., None]], axis=2)


def _run_sums(values: Array, keys: Array) -> Array:
    """For each row, the sum over the run of rows with its key."""
    first = np.append(True, keys[1:] != keys[:-1])
    return np.asarray(np.add.reduceat(values, np.flatnonzero(first))[np.cumsum(first) - 1])


def _less_sessions(weighted: Array, windows: list[tuple[Array, float]]) -> Array:
    """Integrate the session biases out, the narrowest first, by the Sherman-Morrison formula.

    Column 0 is the weighted column of ones.
    """
    for keys, precision in reversed(windows):
        sums = _run_sums(weighted, keys)
        weighted = weighted - weighted[..., :1] * sums / (precision + sums[..., :1])
    return weighted
