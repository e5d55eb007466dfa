"""Top-N lists from any scorer, in batches of users, with one fallback for unknown users."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from lensfm.core.arrays import Array, Csr, stable_order
from lensfm.core.errors import LensfmError
from lensfm.core.progress import progress
from lensfm.core.threads import parallel_map, serial_blas, slices, thread_count
from lensfm.models.base import query_batches
from lensfm.models.queries import Queries
from lensfm.models.trained import TrainedModel

Result = TypeVar("Result")

BATCHES_IN_A_ROUND = 16  # for each thread, between two steps of the progress bar


@dataclass(frozen=True)
class Candidates:
    """Which items may be listed."""

    repeats: bool = False  # whether those in the user's history may
    allowed: Array | None = None  # a mask over the items, for all users
    excluded: Csr | None = None  # further items to leave out, with a row for each query


@dataclass(frozen=True)
class RankedBatch:
    """Some queries' scores for every item, with -inf for those left out, and the best of them."""

    part: slice
    scores: Array  # [queries, items]
    top: Array  # [queries, k]
    top_scores: Array
    is_fallback: Array


class Recommendations(NamedTuple):
    """One row for each listed item."""

    query: Array
    item: Array
    score: Array
    rank: Array
    fallbacks: Array  # the queries that got the most popular items


def check_length(k: int) -> None:
    if not isinstance(k, int | np.integer) or k < 1:
        raise LensfmError(f"k is {k!r}: should be a whole number, at least 1")


def item_scores(model: TrainedModel, queries: Queries) -> Array:
    """Return the scorer's [queries, items], checked, as float32 that the caller may change."""
    scores = np.require(model.scorer.score_items(queries), np.float32, ["C", "W", "O"])
    if scores.shape != (len(queries), queries.n_items):
        expected = len(queries), queries.n_items
        raise LensfmError(f"score_items returned the shape {scores.shape}, and not {expected}")
    return np.asarray(scores)


def ranked_batches(
    model: TrainedModel,
    queries: Queries,
    k: int,
    candidates: Candidates,
    use: Callable[[RankedBatch], Result],
) -> Iterator[Result]:
    """Rank the items for each batch of queries on all threads, and yield `use` of each, in order.

    A user about whom the scorer knows nothing gets the fallback: each item scores the share of
    the training users who have it.
    """
    check_length(k)
    n_items = len(model.items)
    forbidden = (
        None
        if candidates.allowed is None
        else np.where(candidates.allowed, np.inf, -np.inf).astype(np.float32)
    )

    def work(part: slice) -> Result:
        own = queries.take(part)
        scores = item_scores(model, own)
        is_fallback = ~model.scorer.can_personalize(own)
        if is_fallback.any():
            scores[is_fallback] = model.popularity
        if forbidden is not None:
            np.minimum(scores, forbidden, out=scores)
        if not candidates.repeats:
            leave_out(scores, model.index.histories.items.take(own.row))
        if candidates.excluded is not None:
            leave_out(scores, candidates.excluded.take(np.arange(part.start, part.stop)))
        return use(RankedBatch(part, scores, *top_k(scores, min(k, n_items)), is_fallback))

    batches = query_batches(len(queries), n_items)
    rounds = [batches[part] for part in slices(len(batches), BATCHES_IN_A_ROUND * thread_count())]
    for batches in progress(rounds, len(rounds), "ranking"):
        with serial_blas():
            results = parallel_map(work, batches)
        yield from results


def leave_out(scores: Array, items: Csr) -> None:
    """Set the scores of each row's items to -inf."""
    cells = np.repeat(np.arange(0, scores.size, scores.shape[1]), items.sizes)
    cells += items.indices
    scores.ravel()[cells] = -np.inf


def top_k(scores: Array, k: int) -> tuple[Array, Array]:
    """Return each row's k best columns, and their scores. Of tied columns, the first wins.

    The columns are dealt into groups. Nothing below the k-th highest of the groups' maxima can be
    in the top k, and maxima are vectorised, so the slow steps see few of the columns.
    """
    n_rows, width = scores.shape
    n_groups = min(width, 16 * (int((4 * k * width) ** 0.5) // 16 + 1))
    whole = width - width % n_groups
    maxima = scores[:, :whole].reshape(n_rows, -1, n_groups).max(axis=1)
    np.maximum(maxima[:, : width - whole], scores[:, whole:], out=maxima[:, : width - whole])
    if np.isnan(maxima).any():
        raise LensfmError("the model gave a score that is not a number")
    bar = np.partition(maxima, n_groups - k, axis=1)[:, n_groups - k, None]
    row, group = np.divmod(np.flatnonzero(maxima >= bar), n_groups)
    cells = (row * width + group)[:, None] + np.arange(0, width, n_groups)
    passes = scores.take(cells, mode="clip") >= bar.take(row, axis=0)
    if whole < width:
        passes[:, -1] &= group < width - whole
    cells = np.sort(cells.take(np.flatnonzero(passes)))
    row = cells // width
    bits = (scores.take(cells) + np.float32(0)).view(np.int32)  # the sum turns -0 into 0
    rising = bits ^ (bits >> 31 & 0x7FFFFFFF)  # integers in the order of the floats
    cells = cells[stable_order((row << 32) - rising)]
    cells = cells[np.searchsorted(row, np.arange(n_rows))[:, None] + np.arange(k)]
    return cells % width, scores.take(cells)


def recommend(
    model: TrainedModel, queries: Queries, k: int, candidates: Candidates
) -> Iterator[Recommendations]:
    """Yield each query's best k items, a batch at a time, and at least one batch."""

    def rows(batch: RankedBatch) -> Recommendations:
        found = batch.top_scores > -np.inf
        query, place = np.nonzero(found)
        fallbacks = np.flatnonzero(batch.is_fallback) + batch.part.start
        scores = batch.top_scores[found].astype(float)
        return Recommendations(
            query + batch.part.start, batch.top[found], scores, place + 1, fallbacks
        )

    yield from ranked_batches(model, queries, k, candidates, rows)
    if not len(queries):
        none = np.zeros(0, int)
        yield Recommendations(none, none, np.zeros(0), none, none)


def similar_items(model: TrainedModel, item: int, k: int) -> tuple[Array, Array]:
    """Return the k other items that are most like this one, and their similarities."""
    check_length(k)
    similarity = model.scorer.similar_items(item)
    others = np.flatnonzero(~np.isnan(similarity) & (np.arange(len(similarity)) != item))
    if not len(others):
        raise LensfmError(f"the model knows nothing about item {model.items.ids[item]!r}")
    best = others[np.argsort(-similarity[others], kind="stable")[:k]]
    return best, similarity[best].astype(float)
