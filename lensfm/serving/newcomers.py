"""New users from their ratings, and new items from their attributes, without a refit."""

from dataclasses import replace

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array, Lists, Ratings
from lensfm.core.errors import LensfmError
from lensfm.core.threads import serial_blas
from lensfm.features.attributes import Entities
from lensfm.features.contexts import SESSIONS, WINDOW_BITS, context_keys
from lensfm.features.groups import POOLED, Profiles, build_groups, familiarity
from lensfm.features.matrix import timeline
from lensfm.model.fitted import Context, Fitted, Side
from lensfm.serving.ridge import fit_users
from lensfm.solvers.folding import OTHER, sum_groups, widen


def add_items(model: Fitted, items: Entities) -> Fitted:
    counts = model.items.counts_of(model.items.entities.rows_of(items.ids))
    if counts.any():
        raise LensfmError(f"item {items.ids[counts.argmax()]!r} has ratings, so it is not new")
    profiles = Profiles(items, counts, 0, model.users.entities.ids[: model.users.trained])
    return replace(model, items=_with_rows(model, "item", profiles, None)[0])


def add_users(model: Fitted, users: Entities, ratings: Ratings) -> Fitted:
    """`ratings` has rows of `users` and of the model's items. A known user is replaced."""
    if model.pairs:
        raise LensfmError("a poly2 model has no factors to fold a new user into; fit it again")
    ratings = ratings.take(timeline(ratings))
    known = ratings.item != UNKNOWN
    rated = Lists.grouped(ratings.user[known], ratings.item[known], len(users))
    trained = np.arange(len(model.items.entities))
    trained[model.items.trained :] = UNKNOWN
    profiles = Profiles(
        users,
        np.bincount(ratings.user, minlength=len(users)),
        0,
        model.items.entities.ids[: model.items.trained],
        lambda: rated.renumbered(trained),
    )
    own = None
    session_biases: dict[str, Array] = {}
    if model.prior and "user" in model.users.groups:
        start = _vectors(model, model.users, profiles)
        with serial_blas():
            own, session_biases = fit_users(model, model.prior, start, ratings)
    side, order = _with_rows(model, "user", profiles, own)
    rows = side.entities.rows_of(users.ids)
    contexts = {
        name: _with_sessions(name, context, rows, ratings, session_biases.get(name))
        for name, context in model.contexts.items()
        if name in SESSIONS
    }
    rated = model.rated.joined(rated).take(order)
    return replace(model, users=side, rated=rated, contexts=model.contexts | contexts)


def _familiar(side: Side, profiles: Profiles) -> Array:
    return familiarity(np.append(profiles.counts, 0), side.counts[: side.trained])


def _vectors(model: Fitted, side: Side, profiles: Profiles, own: Array | None = None) -> Array:
    groups = build_groups(list(side.weights), profiles)
    familiar = _familiar(side, profiles)
    vectors = sum_groups(groups, side.weights, side.mean, side.typical, familiar, model.inner_pairs)
    if own is not None:
        if model.inner_pairs:
            vectors[..., 0] += np.einsum("nsk,nsk->ns", own[..., 1:], vectors[..., 1:])
        vectors += own
    return vectors


def _with_rows(
    model: Fitted, name: str, profiles: Profiles, own: Array | None
) -> tuple[Side, Array]:
    """The side with these entities, and where each row is from, among the old and then the new."""
    side, other = (model.users, model.items) if name == "user" else (model.items, model.users)
    vectors = _vectors(model, side, replace(profiles, queried=True), own)
    as_partner = vectors[:0] if POOLED[OTHER[name]] in other.groups else None
    counts, pools = np.append(profiles.counts, 0), POOLED[name] in side.groups
    factors = widen(name, vectors, counts, _familiar(side, profiles), pools, as_partner)

    old, rows = len(side.entities), side.entities.rows_of(profiles.entities.ids)
    order = np.append(np.arange(old), old + np.flatnonzero(rows == UNKNOWN))
    order[rows[rows != UNKNOWN]] = old + np.flatnonzero(rows != UNKNOWN)

    def merged(table: Array, new: Array) -> Array:
        return np.concatenate([table[:-1], new[:-1], table[-1:]])[np.append(order, UNKNOWN)]

    def as_unknown(table: Array | None) -> Array | None:
        return None if table is None else merged(table, np.full(len(vectors), table[UNKNOWN]))

    updated = replace(
        side,
        bias=merged(side.bias, vectors[..., 0]),
        factors=merged(side.factors, factors),
        variance=as_unknown(side.variance),
        noise_factor=as_unknown(side.noise_factor),
        entities=side.entities.joined(profiles.entities).take(order),
        counts=np.append(side.counts, profiles.counts)[order],
    )
    return updated, order


def _with_sessions(
    name: str, context: Context, rows: Array, ratings: Ratings, biases: Array | None
) -> Context:
    """Without the sessions that these users had, and with those of their new ratings."""
    kept = np.flatnonzero(~np.isin(context.keys >> WINDOW_BITS, rows))
    keys, bias = context.keys[kept], context.bias[kept]
    if biases is not None and ratings.timestamp is not None:
        every = context_keys(name, rows[ratings.user], ratings.timestamp)
        new_keys, first = np.unique(every, return_index=True)
        keys, bias = np.append(keys, new_keys), np.concatenate([bias, biases[first, None]])
        kept = np.append(kept, np.full(len(first), UNKNOWN))
    order = np.argsort(keys, kind="stable")
    source = np.append(kept[order], UNKNOWN)
    return Context(
        np.concatenate([bias[order], context.bias[-1:]]),
        context.factors[source],
        None if context.variance is None else context.variance[source],
        None,
        keys[order],
    )
