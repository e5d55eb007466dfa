"""The one scorer of (user, item, time) rows."""

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.errors import LensfmError
from lensfm.core.threads import parallel_map, slices
from lensfm.features.contexts import context_rows
from lensfm.model.fitted import Fitted, Table

FLOATS_AT_ONCE = 1 << 18  # of gathered factors, so that they stay in the processor's cache


def score(model: Fitted, user: Array, item: Array, timestamp: Array | None = None) -> Array:
    """Unclipped. `user` and `item` are rows of the model's tables, or UNKNOWN."""
    return _moments(model, user, item, timestamp, with_std=False)[0]


def score_with_std(
    model: Fitted, user: Array, item: Array, timestamp: Array | None = None
) -> tuple[Array, Array]:
    """Also the standard deviation of the rating: the model's own doubt and the noise."""
    if model.users.variance is None:
        raise LensfmError("only a model with `solver: gibbs` gives a standard deviation")
    return _moments(model, user, item, timestamp, with_std=True)


def clip(model: Fitted, scores: Array) -> Array:
    return scores if model.ranks_only else scores.clip(*model.scale)


def _context_rows(model: Fitted, user: Array, timestamp: Array | None) -> dict[str, Array]:
    """The rows of each context table."""
    names = list(model.contexts)

    def rows(name: str) -> Array:
        return context_rows(name, model.contexts[name].keys, user, timestamp)

    return dict(zip(names, (parallel_map if len(user) > 9999 else map)(rows, names), strict=True))


def _moments(
    model: Fitted, user: Array, item: Array, timestamp: Array | None, with_std: bool
) -> tuple[Array, Array]:
    rows = {"user": user, "item": item} | _context_rows(model, user, timestamp)
    tables: dict[str, Table] = {"user": model.users, "item": model.items, **model.contexts}
    mean, variance = np.empty(len(user)), np.zeros(len(user) if with_std else 0)

    def work(part: slice) -> None:
        here = {name: each[part] for name, each in rows.items()}
        users = model.users.factors.take(here["user"], axis=0)
        items = model.items.factors.take(here["item"], axis=0)
        total = np.einsum("nsk,nsk->ns", users, items)
        for name, table in tables.items():
            total += table.bias.take(here[name], axis=0)
            if name in model.contexts and (rank := table.factors.shape[2]):
                both = users[..., :rank] + items[..., :rank]
                total += np.einsum("nsk,nsk->ns", both, table.factors.take(here[name], axis=0))
        mean[part] = total.mean(axis=1) if model.snapshots > 1 else total[:, 0]
        if model.pairs:
            from lensfm.model.polynomial import pair_scores

            mean[part] += pair_scores(model, here)
        if with_std:
            doubts = [t.variance[here[n]] for n, t in tables.items() if t.variance is not None]
            noise = [
                t.noise_factor[here[n]] for n, t in tables.items() if t.noise_factor is not None
            ]
            variance[part] = total.var(axis=1) + sum(doubts) + np.prod(noise, axis=0)

    width = 16 + model.users.factors[0].size
    parallel_map(work, slices(len(user), 1 << 16 if model.pairs else FLOATS_AT_ONCE // width + 1))
    return model.intercept + model.unit * mean, model.unit * np.sqrt(variance)
