"""Embeddings for new users from their ratings, and for new items from their attributes."""

from dataclasses import replace

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array, Csr, positions_of, with_rows
from lensfm.core.threads import serial_blas
from lensfm.data.interactions import Interactions
from lensfm.features.contexts import SESSIONS, WINDOW_BITS, context_keys
from lensfm.features.entities import Entities
from lensfm.features.groups import GroupInputs, build_groups
from lensfm.features.names import IMPLICIT_GROUP, OTHER_SIDE
from lensfm.models.fm.cold_start import own_weight
from lensfm.models.fm.embeddings import sum_groups, with_query_terms
from lensfm.models.fm.model import ContextEmbeddings, EntityEmbeddings, FMModel, dot
from lensfm.models.fm.ridge import solve_users
from lensfm.models.queries import NewUsers


def add_items(model: FMModel, items: Entities, rows: Array) -> FMModel:
    """Return the model with these unrated items in these rows."""
    inputs = GroupInputs(items, np.zeros(len(items), int), 0, range(model.users.n_trained))
    return replace(model, items=_with_embeddings(model, "item", inputs, rows, None))


def add_users(model: FMModel, new: NewUsers) -> FMModel:
    """Return the model with these users. No other weight changes.

    A user's embedding is the sum of their features' weights, which the fit has learned, and of
    their own id's weights, which are solved for here by ridge regression on their ratings.
    """
    ratings = new.ratings
    if model.is_implicit:
        ratings = ratings.take(ratings.item != UNKNOWN).one_per_pair(is_log=True)
    ratings = ratings.take(ratings.user_time_order())
    inputs = user_inputs(model, new.index.users.take(new.rows), ratings)
    id_weights = None
    session_biases: dict[str, Array] = {}
    if model.prior and "user" in model.users.groups:
        from_features = _sum_features(model, model.users, inputs)
        with serial_blas():
            id_weights, session_biases = solve_users(model, model.prior, from_features, ratings)
    renumbered = replace(ratings, user=new.rows[ratings.user])
    sessions = {
        name: _with_sessions(name, table, new.rows, renumbered, session_biases.get(name))
        for name, table in model.contexts.items()
        if name in SESSIONS
    }
    users = _with_embeddings(model, "user", inputs, new.rows, id_weights)
    return replace(model, users=users, contexts=model.contexts | sessions)


def user_inputs(model: FMModel, users: Entities, ratings: Interactions) -> GroupInputs:
    """Gather what these users' feature groups are computed from. They have no id columns."""
    n_trained, known = model.items.n_trained, ratings.item != UNKNOWN
    history = Csr.from_pairs(ratings.user[known], ratings.item[known], len(users))
    trained_only = positions_of(np.arange(n_trained), len(model.items.bias))
    counts = np.bincount(ratings.user, minlength=len(users))
    return GroupInputs(
        users, counts, 0, range(n_trained), lambda: history.map_columns(trained_only)
    )


def _sum_features(model: FMModel, side: EntityEmbeddings, inputs: GroupInputs) -> Array:
    """Return [rows + 1, snapshots, 1 + rank], from every feature but the id."""
    groups = build_groups(list(side.weights), inputs)
    shares = own_weight(np.append(inputs.counts, 0), side.cold_start_shrinkage)
    pairs = model.within_block_pairs
    return sum_groups(groups, side.weights, side.mean, pairs, side.population_means, shares)


def _with_embeddings(
    model: FMModel, name: str, inputs: GroupInputs, rows: Array, id_weights: Array | None
) -> EntityEmbeddings:
    """Return the users' or items' embeddings, with those of the new ones in these rows."""
    side, other = (model.users, model.items) if name == "user" else (model.items, model.users)
    # The last row, which stands for UNKNOWN, is dropped: the model has one already.
    vectors = _sum_features(model, side, replace(inputs, for_query=True))[:-1]
    if id_weights is not None:
        if model.within_block_pairs:
            vectors[..., 0] += dot(id_weights[:-1, :, 1:], vectors[..., 1:])
        vectors += id_weights[:-1]
    query_weight = None
    if IMPLICIT_GROUP[name] in side.groups:
        query_weight = own_weight(inputs.counts, side.cold_start_shrinkage) / np.sqrt(
            inputs.counts + 1
        )
    # The new ones are in no `history` or `audience` of the other side, so their weights are zero.
    no_weights = vectors[:0]
    implicit_weights = no_weights if IMPLICIT_GROUP[OTHER_SIDE[name]] in other.groups else None
    factors = with_query_terms(name, vectors, query_weight, implicit_weights)

    def as_unknown(table: Array | None) -> Array | None:
        return None if table is None else with_rows(table, rows, table[UNKNOWN])

    return replace(
        side,
        bias=with_rows(side.bias, rows, vectors[..., 0]),
        factors=with_rows(side.factors, rows, factors),
        variance=as_unknown(side.variance),
        noise_factor=as_unknown(side.noise_factor),
    )


def _with_sessions(
    name: str, table: ContextEmbeddings, users: Array, ratings: Interactions, biases: Array | None
) -> ContextEmbeddings:
    """Drop the sessions that these users had, and add those of their new ratings."""
    source = np.flatnonzero(~np.isin(table.keys >> WINDOW_BITS, users))
    keys, bias = table.keys[source], table.bias[source]
    if biases is not None and (rating_keys := context_keys(name, ratings)) is not None:
        new_keys, first = np.unique(rating_keys, return_index=True)
        keys, bias = np.append(keys, new_keys), np.concatenate([bias, biases[first, None]])
        source = np.append(source, np.full(len(first), UNKNOWN))
    order = np.argsort(keys, kind="stable")
    source = np.append(source[order], UNKNOWN)
    variance = None if table.variance is None else table.variance[source]
    bias = np.concatenate([bias[order], table.bias[UNKNOWN:]])
    return ContextEmbeddings(bias, table.factors[source], variance, None, keys[order])
