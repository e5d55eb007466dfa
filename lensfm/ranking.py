"""Top-N lists over the whole catalogue, in batches of users."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from lensfm.core.arrays import Array, Lists, stable_order
from lensfm.core.errors import LensfmError
from lensfm.core.progress import progress
from lensfm.core.threads import parallel_map, serial_blas, slices, thread_count
from lensfm.model.fitted import Fitted

Result = TypeVar("Result")

CELLS_IN_CACHE = 1 << 20
MAX_CELLS = 1 << 24  # of scores, for each thread


@dataclass(frozen=True)
class Batch:
    """Some users' scores for each item, with -inf for those left out, and the best of them."""

    part: slice
    scores: Array  # they order the items; `shown` gives the model's own
    top: Array
    top_scores: Array


def _check_length(k: int) -> None:
    if not isinstance(k, int | np.integer) or k < 1:
        raise LensfmError(f"k is {k!r}: should be a whole number, at least 1")


def _item_scores(model: Fitted, users: Array, out: Array) -> None:
    """Less the terms that are the same for every item."""
    vectors = np.ones((len(users), len(model.item_columns)), np.float32)
    vectors[:, :-1] = model.users.factors[users].reshape(len(users), vectors.shape[1] - 1)
    np.matmul(vectors, model.item_columns, out=out)
    if model.pairs:
        from lensfm.model.polynomial import pair_score_matrix

        out += pair_score_matrix(model, users)


def _shown(model: Fitted, users: Array, scores: Array) -> Array:
    bias = model.users.bias[users].mean(axis=1, dtype=float)
    return np.asarray(model.intercept + model.unit * (scores + bias[:, None]))


def _batches(model: Fitted, users: int) -> list[slice]:
    items = len(model.items.entities)
    return slices(users, max(1, min(max(256, CELLS_IN_CACHE // items), MAX_CELLS // items)))


def score_matrix(model: Fitted, users: Array) -> Array:
    scores = np.empty((len(users), len(model.items.entities)), np.float32)

    def work(part: slice) -> None:
        _item_scores(model, users[part], scores[part])
        scores[part] = _shown(model, users[part], scores[part])

    with serial_blas():
        parallel_map(work, _batches(model, len(users)))
    return scores


def is_new(model: Fitted, users: Array) -> Array:
    """True for a user without ratings, who gets the most rated items."""
    return model.users.counts_of(users) == 0


def map_rankings(
    model: Fitted, users: Array, k: int, left_out: Lists | None, use: Callable[[Batch], Result]
) -> list[Result]:
    """Rank for each user all items but those rated, or those in their list in `left_out`."""
    _check_length(k)
    items = len(model.items.entities)
    k = min(k, items)
    groups = min(items, 16 * (int((4 * k * items) ** 0.5) // 16 + 1))
    width = -(-items // groups) * groups
    new = is_new(model, users)

    def work(part: slice) -> Result:
        padded = np.empty((len(users[part]), width), np.float32)
        scores = padded[:, :items]
        _item_scores(model, users[part], scores)
        padded[:, items:] = -np.inf
        scores[new[part]] = model.items.counts
        if left_out is None:
            skipped = model.rated.take(users[part])
        else:
            skipped = left_out.take(np.arange(part.start, part.stop))
        cells = np.repeat(np.arange(0, padded.size, width), skipped.sizes)
        cells += skipped.members
        padded.ravel()[cells] = -np.inf
        return use(Batch(part, scores, *_top(padded, k, groups)))

    batches = _batches(model, len(users))
    rounds = [batches[part] for part in slices(len(batches), 16 * thread_count())]
    with serial_blas():
        steps = progress(rounds, len(rounds), "ranking")
        return [result for each in steps for result in parallel_map(work, each)]


def _top(scores: Array, k: int, groups: int) -> tuple[Array, Array]:
    """Each row's k best columns, and their scores. Of tied columns, the first wins.

    The columns are dealt into groups. Nothing below the k-th highest of the groups' maxima can be
    in the top k, and maxima are vectorised, so the slow steps see few of the columns.
    """
    users, width = scores.shape
    maxima = scores.reshape(users, -1, groups).max(axis=1)
    bar = np.partition(maxima, groups - k, axis=1)[:, groups - k, None]
    user, group = np.divmod(np.flatnonzero(maxima >= bar), groups)
    cells = (user * width + group)[:, None] + np.arange(0, width, groups)
    cells = np.sort(cells.take(np.flatnonzero(scores.take(cells) >= bar.take(user, axis=0))))
    user = cells // width
    bits = scores.take(cells).view(np.int32)
    rising = bits ^ (bits >> 31 & 0x7FFFFFFF)  # integers in the order of the floats
    cells = cells[stable_order((user << 32) - rising)]
    cells = cells[np.searchsorted(user, np.arange(users))[:, None] + np.arange(k)]
    return cells % width, scores.take(cells)


def top_items(
    model: Fitted, users: Array, k: int, left_out: Lists | None = None
) -> tuple[Array, Array, Array, Array]:
    """One row a recommendation, as (position in `users`, item, score, rank)."""

    def rows(batch: Batch) -> tuple[Array, ...]:
        shown = _shown(model, users[batch.part], batch.top_scores)
        new = is_new(model, users[batch.part])
        shown[new] = batch.top_scores[new] / model.users.trained
        found = batch.top_scores > -np.inf
        owner, place = np.nonzero(found)
        return owner + batch.part.start, batch.top[found], shown[found], place + 1

    none = (np.zeros(0, int),) * 4
    parts = zip(none, *map_rankings(model, users, k, left_out, rows), strict=True)
    owner, item, score, rank = map(np.concatenate, parts)
    return owner, item, score.astype(float, copy=False), rank


def similar_items(model: Fitted, item: int, k: int) -> tuple[Array, Array]:
    """The k items whose factors have the highest cosine with this one's, and those cosines."""
    _check_length(k)
    if not model.rank:
        raise LensfmError("this model has no factors, so it can't tell which items are alike")
    factors = model.items.factors[:-1, :, : model.rank]
    lengths = np.sqrt(np.einsum("nsk,nsk->n", factors, factors))
    if not lengths[item]:
        raise LensfmError(f"the model knows nothing about item {model.items.entities.ids[item]!r}")
    others = np.flatnonzero((lengths > 0) & (np.arange(len(lengths)) != item))
    cosines = (
        np.einsum("nsk,sk->n", factors, factors[item])[others] / lengths[others] / lengths[item]
    )
    order = np.argsort(-cosines, kind="stable")[:k]
    return others[order], cosines[order].astype(float)
