"""New users from their ratings, and new items from their attributes, without a refit."""

from dataclasses import replace

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array, Lists, Ratings
from lensfm.core.errors import LensfmError
from lensfm.core.threads import serial_blas
from lensfm.features.attributes import Entities
from lensfm.features.contexts import DAY, SESSIONS, WINDOW_BITS, context_keys
from lensfm.features.groups import POOLED, Profiles, build_groups
from lensfm.features.matrix import timeline
from lensfm.model.fitted import Context, Fitted, Side
from lensfm.model.folding import OTHER, sum_groups, widen
from lensfm.model.scoring import locate


def add_items(model: Fitted, items: Entities) -> Fitted:
    counts = np.append(model.items.counts, 0)[model.items.entities.rows_of(items.ids)]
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
    if model.prior:
        with serial_blas():
            own, session_biases = _fit_users(model, profiles, ratings)
    side, order = _with_rows(model, "user", profiles, own)
    rows = side.entities.rows_of(users.ids)
    contexts = {
        name: _with_sessions(name, context, rows, ratings, session_biases.get(name))
        for name, context in model.contexts.items()
        if name in SESSIONS
    }
    rated = model.rated.joined(rated).take(order)
    return replace(model, users=side, rated=rated, contexts=model.contexts | contexts)


def _vectors(model: Fitted, side: Side, profiles: Profiles, own: Array | None = None) -> Array:
    groups = build_groups(list(side.weights), profiles)
    rows = len(profiles.entities) + 1
    vectors = sum_groups(groups, side.weights, side.mean, rows, model.inner_pairs)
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
    factors = widen(name, vectors, profiles.counts, POOLED[name] in side.groups, as_partner)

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


def _fit_users(
    model: Fitted, profiles: Profiles, ratings: Ratings
) -> tuple[Array, dict[str, Array]]:
    """Each user's own weights by ridge regression, and the session biases of each rating."""
    prior, rank, items = model.prior, model.rank, model.items
    assert prior
    start = _vectors(model, model.users, profiles)
    target, weight = (ratings.value - model.intercept) / model.unit, np.ones(len(ratings))
    if prior.preferences:
        knots, preferences = prior.preferences
        target = np.interp(ratings.value, knots, preferences)
    if items.noise_factor is not None:
        weight = weight / items.noise_factor[ratings.item]
    catalogue = np.zeros((model.snapshots, 1 + rank, 1 + rank))
    if prior.unobserved_weight:
        every = items.factors[..., :rank].transpose(1, 0, 2)
        catalogue[:, 1:, 1:] = prior.unobserved_weight * every.transpose(0, 2, 1) @ every
    days = locate(model, ratings.user, ratings.timestamp).get(DAY)
    sessions = {}
    if ratings.timestamp is not None and prior.session_precisions:
        for name, precision in zip(SESSIONS, prior.session_precisions, strict=True):
            sessions[name] = context_keys(name, ratings.user, ratings.timestamp), precision

    own = np.zeros_like(start)
    biases = {name: np.zeros(len(ratings), np.float32) for name in sessions}
    ends = np.cumsum(profiles.counts)
    for user in np.flatnonzero(profiles.counts) if "user" in model.users.groups else ():
        part = slice(ends[user] - profiles.counts[user], ends[user])
        factors = items.factors[ratings.item[part], :, :rank].astype(float)
        left = target[part, None] - items.bias[ratings.item[part]] - start[user, :, 0]
        if days is not None:
            day = model.contexts[DAY]
            left -= day.bias[days[part]] + (day.factors[days[part]] * factors).sum(axis=2)
            factors += day.factors[days[part]]
        left -= (factors * start[user, :, 1:]).sum(axis=2)
        factors += start[user, :, 1:] * model.inner_pairs
        system = np.concatenate([np.ones_like(left)[..., None], factors, left[..., None]], axis=2)
        windows = [(keys[part], precision) for keys, precision in sessions.values()]
        weighted = _less_sessions(system * weight[part, None, None], windows)
        normal = system[..., :-1].transpose(1, 2, 0) @ weighted.transpose(1, 0, 2)
        ridge = prior.precision * prior.strength(profiles.counts[user])
        gram = normal[..., :-1] + catalogue + ridge[..., None] * np.eye(1 + rank)
        own[user] = np.linalg.solve(gram, normal[..., -1:])[..., 0]
        pull = (weighted[..., -1] - (weighted[..., :-1] * own[user]).sum(axis=2)).mean(axis=1)
        for name, (keys, precision) in zip(sessions, windows, strict=True):
            biases[name][part] = _run_sums(pull, keys) / precision
    return own, biases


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
