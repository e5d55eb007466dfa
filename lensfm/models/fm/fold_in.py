"""Embeddings for new users from their ratings, and for new items from their attributes.

A user's embedding is the sum of their features' weights. The fit has learned those of the history
and attributes. Those of the user's own id are solved for here, by ridge regression on the user's
ratings with every other weight fixed. A new item has no ratings, and so only its attributes.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array, Csr, dot, indptr_of, unit_value, with_rows
from lensfm.core.threads import serial_blas
from lensfm.data.interactions import Interactions
from lensfm.data.relevance import interpolate
from lensfm.features.contexts import SESSIONS, WINDOW_BITS, context_keys, context_rows
from lensfm.features.entities import Entities
from lensfm.features.groups import GroupInputs, build_groups
from lensfm.features.names import IMPLICIT_GROUP, OTHER_SIDE
from lensfm.interface.queries import NewUsers
from lensfm.models.fm.cold_start import own_weight
from lensfm.models.fm.embeddings import (
    ContextEmbeddings,
    EntityEmbeddings,
    FMEmbeddings,
    sum_groups,
    with_query_terms,
)
from lensfm.models.fm.weights import Prior


def fold_in_users(
    model: FMEmbeddings, new: NewUsers
) -> tuple[EntityEmbeddings, dict[str, ContextEmbeddings]]:
    """Return the users' embeddings with these users, and the session blocks with their sessions."""
    ratings, n_users = new.ratings, len(new.index.users)
    if model.is_implicit:
        ratings = ratings.take(ratings.item != UNKNOWN).one_per_pair(is_log=True)
    ratings = ratings.take(ratings.user_time_order())
    inputs = _user_inputs(model, new.index.users.take(new.rows), ratings)
    id_weights, session_biases = None, dict[str, Array]()
    if model.prior and "user" in model.users.groups:
        from_features = _sum_features(model, model.users, inputs)
        with serial_blas():
            id_weights, session_biases = _solve_users(model, model.prior, from_features, ratings)
    users = _with_embeddings(model, "user", inputs, id_weights, new.rows, n_users)
    sessions = {
        name: _with_sessions(name, table, new, ratings, session_biases.get(name))
        for name, table in model.contexts.items()
        if name in SESSIONS
    }
    return users, sessions


def fold_in_items(model: FMEmbeddings, items: Entities, rows: Array) -> EntityEmbeddings:
    """Return the items' embeddings with these unrated items in these rows."""
    inputs = GroupInputs(items, np.zeros(len(items), int), 0, range(model.users.n_trained))
    return _with_embeddings(model, "item", inputs, None, rows, None)


# Step 1: the sum of the weights of every feature but the id.


def _user_inputs(model: FMEmbeddings, users: Entities, ratings: Interactions) -> GroupInputs:
    """Gather what these users' feature groups are computed from. They have no id columns."""
    n_trained = model.items.n_trained
    has_column = (ratings.item != UNKNOWN) & (ratings.item < n_trained)
    history = Csr.from_pairs(ratings.user[has_column], ratings.item[has_column], len(users))
    counts = np.bincount(ratings.user, minlength=len(users))
    return GroupInputs(users, counts, 0, range(n_trained), lambda: history)


def _sum_features(model: FMEmbeddings, side: EntityEmbeddings, inputs: GroupInputs) -> Array:
    """Return [rows + 1, snapshots, 1 + rank], from every feature but the id."""
    groups = build_groups(list(side.weights), inputs)
    shares = own_weight(np.append(inputs.counts, 0), side.cold_start_shrinkage)
    pairs = model.within_block_pairs
    return sum_groups(groups, side.weights, side.mean, pairs, side.population_means, shares)


# Step 2: the id's weights, by ridge regression on what the other weights leave of the ratings.


class Regression(NamedTuple):
    """One user's regression, for each snapshot."""

    design: Array  # X, as [ratings, snapshots, 1 + rank]: a 1, and what the user's factors multiply
    residuals: Array  # r, as [ratings, snapshots]


def _solve_users(
    model: FMEmbeddings, prior: Prior, from_features: Array, ratings: Interactions
) -> tuple[Array, dict[str, Array]]:
    """Solve (X'VX + L) w = X'Vr for each user and snapshot. `ratings` go by user and time.

    V is the precision matrix of the ratings' noise, and L that of the prior. Returns w as
    [users + 1, snapshots, 1 + rank], and for each session block the bias of each rating's session.
    """
    id_weights = np.zeros_like(from_features)
    session_precisions = dict(zip(SESSIONS, prior.session_precisions, strict=False))
    session_keys = {
        name: keys
        for name in session_precisions
        if (keys := context_keys(name, ratings)) is not None
    }
    session_biases = {name: np.zeros(len(ratings), np.float32) for name in session_keys}
    noise_precision = _noise_precision(model, ratings)

    indptr = indptr_of(np.bincount(ratings.user))
    for user in np.flatnonzero(np.diff(indptr)).tolist():
        rows = slice(indptr[user], indptr[user + 1])
        design, residuals = _regression(model, prior, from_features[user], ratings.take(rows))
        sessions = [(keys[rows], session_precisions[name]) for name, keys in session_keys.items()]
        weighted_design = _times_precision(design, noise_precision[rows], sessions)
        moments = np.einsum("nsk,ns->sk", weighted_design, residuals)
        id_weights[user] = _solve(model, prior, design, weighted_design, moments)
        if sessions:
            # At the optimum, a session's bias times its precision is its sum of weighted errors.
            errors = (residuals - dot(design, id_weights[user])).mean(axis=1)
            weighted = _times_precision(errors[:, None, None], noise_precision[rows], sessions)
            for name, (keys, precision) in zip(session_keys, sessions, strict=True):
                session_biases[name][rows] = _session_sums(weighted[:, 0, 0], keys) / precision
    return id_weights, session_biases


def _regression(
    model: FMEmbeddings, prior: Prior, from_features: Array, ratings: Interactions
) -> Regression:
    """Set up the regression on one user's ratings, given their embedding without the id."""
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
    return Regression(np.concatenate([np.ones_like(residuals)[..., None], factors], 2), residuals)


def _solve(
    model: FMEmbeddings, prior: Prior, design: Array, weighted_design: Array, right: Array
) -> Array:
    """Return (X'VX + L)^-1 times `right`, as [snapshots, 1 + rank], given X and VX.

    L is the ridge. Implicit ALS adds `unobserved_weight * Q'Q` for all items, which is diagonal
    in the basis of its eigenvectors.
    """
    diagonal = prior.precision * prior.precision_scale(np.array(len(design)))
    x, vx, b = design.transpose(1, 0, 2), weighted_design.transpose(1, 0, 2), right[:, None]
    if not prior.unobserved_weight:
        return _solve_with_diagonal(x, vx, diagonal[:, None], b)[:, 0]
    eigenvalues, basis = model.items.gram_eigenvectors
    diagonal = diagonal + prior.unobserved_weight * eigenvalues
    x = x @ basis  # V is the identity here
    return np.asarray(_solve_with_diagonal(x, x, diagonal[:, None], b @ basis)[:, 0] @ basis.T)


def _solve_with_diagonal(x: Array, vx: Array, diagonal: Array, b: Array) -> Array:
    """Return b (X'VX + D)^-1 for each snapshot, where b and D's diagonal are rows.

    With fewer ratings than weights, the Woodbury identity gives a smaller system to solve.
    """
    _, n_ratings, n_weights = x.shape
    if n_ratings >= n_weights:
        return np.linalg.solve(vx.mT @ x + diagonal * np.eye(n_weights), b.mT).mT
    scaled = vx / diagonal
    inner = np.linalg.solve(scaled @ x.mT + np.eye(n_ratings), scaled @ b.mT)
    return np.asarray((b - inner.mT @ x) / diagonal)


def _noise_precision(model: FMEmbeddings, ratings: Interactions) -> Array:
    noise = model.items.noise_factor
    return np.ones(len(ratings)) if noise is None else 1 / noise[ratings.item]


def _times_precision(
    values: Array, noise_precision: Array, sessions: list[tuple[Array, float]]
) -> Array:
    """Return V times [ratings, snapshots, columns], where the sessions' biases count as noise.

    Without sessions V is diagonal. A session's unknown bias adds a matrix of rank one to the
    covariance of its ratings, so the Sherman-Morrison formula applies, for the shortest first.
    """
    times_ones = noise_precision[:, None, None]  # V times a column of ones
    product = times_ones * values
    for keys, precision in reversed(sessions):
        shares = times_ones / (precision + _session_sums(times_ones, keys))
        product = product - shares * _session_sums(product, keys)
        times_ones = precision * shares
    return np.asarray(product)


def _session_sums(values: Array, keys: Array) -> Array:
    """Return, for each rating, the sum over its session. A session's ratings are consecutive."""
    is_first = np.append(True, keys[1:] != keys[:-1])
    return np.asarray(np.add.reduceat(values, np.flatnonzero(is_first))[np.cumsum(is_first) - 1])


def rating_shares(model: FMEmbeddings, user: Entities, ratings: Interactions, item: int) -> Array:
    """Split what one user's id adds to an item's output into a term for each of their ratings.

    With x the item's row of X, that part is x (X'VX + L)^-1 X'Vr, a sum over the entries of r
    (Hu, Koren and Volinsky, 2008). It leaves out the ratings' sessions and contexts, and a fit
    does not reach this optimum exactly, so the terms sum only roughly to that part.
    """
    assert model.prior
    features = _sum_features(model, model.users, _user_inputs(model, user, ratings))[0]
    design, residuals = _regression(model, model.prior, features, ratings)
    asked = Interactions(np.zeros(1), np.array([item]), ratings.value[:1])
    (row,), _ = _regression(model, model.prior, features, asked)
    weighted_design = _times_precision(design, _noise_precision(model, ratings), [])
    direction = _solve(model, model.prior, design, weighted_design, row)
    return np.asarray((dot(weighted_design, direction) * residuals).mean(axis=1))


# Step 3: the new rows of the model's tables.


def _with_embeddings(
    model: FMEmbeddings,
    name: str,
    inputs: GroupInputs,
    id_weights: Array | None,
    rows: Array,
    n_rows: int | None,
) -> EntityEmbeddings:
    """Return the first `n_rows` of one side's embeddings, with the new ones in these rows."""
    side, other = (model.users, model.items) if name == "user" else (model.items, model.users)
    # The last row, which stands for UNKNOWN, is dropped: the model has one already.
    vectors = _sum_features(model, side, replace(inputs, for_query=True))[:-1]
    if id_weights is not None:
        if model.within_block_pairs:
            vectors[..., 0] += dot(id_weights[:-1, :, 1:], vectors[..., 1:])
        vectors += id_weights[:-1]
    query_weight = None
    if IMPLICIT_GROUP[name] in side.groups:
        shares = own_weight(inputs.counts, side.cold_start_shrinkage)
        query_weight = shares * unit_value(inputs.counts + 1)
    # The new ones are in no `history` or `audience` of the other side, so their weights are zero.
    no_weights = vectors[:0]
    implicit_weights = no_weights if IMPLICIT_GROUP[OTHER_SIDE[name]] in other.groups else None
    factors = with_query_terms(name, vectors, query_weight, implicit_weights)

    def as_unknown(table: Array | None) -> Array | None:
        return None if table is None else with_rows(table, rows, table[UNKNOWN], n_rows)

    return replace(
        side,
        bias=with_rows(side.bias, rows, vectors[..., 0], n_rows),
        factors=with_rows(side.factors, rows, factors, n_rows),
        variance=as_unknown(side.variance),
        noise_factor=as_unknown(side.noise_factor),
    )


def _with_sessions(
    name: str, table: ContextEmbeddings, new: NewUsers, ratings: Interactions, biases: Array | None
) -> ContextEmbeddings:
    """Keep the sessions of the index's other users, and add those of the new ratings."""
    in_index = table.keys[: np.searchsorted(table.keys, len(new.index.users) << WINDOW_BITS)]
    source = np.flatnonzero(~np.isin(in_index >> WINDOW_BITS, new.rows))
    keys, bias = table.keys[source], table.bias[source]
    rating_keys = context_keys(name, replace(ratings, user=new.rows[ratings.user]))
    if biases is not None and rating_keys is not None:
        new_keys, first = np.unique(rating_keys, return_index=True)
        keys, bias = np.append(keys, new_keys), np.concatenate([bias, biases[first, None]])
        source = np.append(source, np.full(len(first), UNKNOWN))
    order = np.argsort(keys, kind="stable")
    source = np.append(source[order], UNKNOWN)
    variance = None if table.variance is None else table.variance[source]
    bias = np.concatenate([bias[order], table.bias[UNKNOWN:]])
    return ContextEmbeddings(bias, table.factors[source], variance, None, keys[order])
