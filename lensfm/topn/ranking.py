"""Ranking the whole catalogue for batches of users, with one fallback for unknown users."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from lensfm.core.arrays import Array, Csr, stable_order
from lensfm.core.errors import LensfmError
from lensfm.core.progress import progress
from lensfm.core.threads import parallel_map, serial_blas, slices, thread_count
from lensfm.interface.queries import Queries
from lensfm.interface.scorer import query_batches
from lensfm.interface.trained import TrainedModel
from lensfm.topn.caps import Cap, capped_top_k

Result = TypeVar("Result")

BATCHES_IN_A_ROUND = 16  # for each thread, between two steps of the progress bar


@dataclass(frozen=True)
class Candidates:
    """Which items may be listed."""

    repeats: bool = False  # whether those in the user's history may
    allowed: Array | None = None  # a mask over the items, for all users
    excluded: Csr | None = None  # further items to leave out, with a row for each query
    max_repeats: int | None = None  # the most of a user's own items in a list
    caps: Sequence[Cap] = ()

    def best(self, scores: Array, k: int, own: Csr | None = None) -> tuple[Array, Array]:
        """Return each row's best allowed columns and their scores, which it may overwrite."""
        if self.allowed is not None:
            np.minimum(scores, self._ceiling, out=scores)
        if self.caps or (self.repeats and self.max_repeats is not None):
            return capped_top_k(scores, min(k, scores.shape[1]), self.caps, own, self.max_repeats)
        return top_k(scores, min(k, scores.shape[1]))

    def among(self, items: Array) -> "Candidates":
        """Return the caps for scores that have a column for each of these allowed items."""
        caps = [replace(cap, values=cap.values.take(items)) for cap in self.caps]
        return Candidates(self.repeats, max_repeats=self.max_repeats, caps=caps)

    @cached_property
    def _ceiling(self) -> Array:
        return np.where(np.asarray(self.allowed), np.inf, -np.inf).astype(np.float32)


@dataclass(frozen=True)
class TopItems:
    """Some queries' best items. Where there are fewer than k, the last scores are -inf."""

    rows: Array  # which of the queries
    top: Array  # [queries, k]
    top_scores: Array
    is_fallback: Array


@dataclass(frozen=True)
class RankedBatch(TopItems):
    scores: Array  # [queries, items], with -inf for the items left out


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


@dataclass(frozen=True)
class Ranker:
    """Holds one top-k request. Its methods take `rows`, the positions of some of the queries."""

    model: TrainedModel
    queries: Queries
    k: int
    candidates: Candidates

    def __post_init__(self) -> None:
        check_length(self.k)

    def left_out(self, rows: Array) -> Iterator[Csr]:
        """Yield the items that these queries may not get: their own, and the excluded ones."""
        if not self.candidates.repeats:
            yield self.queries.history.items.take(rows)
        if self.candidates.excluded is not None:
            yield self.candidates.excluded.take(rows)

    def capped_repeats(self, queries: Queries) -> Csr | None:
        """Return each query's own items, if only so many of them may be listed."""
        return None if self.candidates.max_repeats is None else queries.history.distinct().items

    def rank_all(self, rows: Array) -> RankedBatch:
        """Score every item for these queries, and find the best k.

        For a user whom the scorer knows nothing about, the scores are `TrainedModel.fallback`.
        """
        model, own = self.model, self.queries.take(rows)
        scores = item_scores(model, own)
        is_fallback = ~model.can_personalize(own)
        if is_fallback.any():
            scores[is_fallback] = model.fallback
        for items in self.left_out(rows):
            leave_out(scores, items)
        best = self.candidates.best(scores, self.k, self.capped_repeats(own))
        return RankedBatch(rows, *best, is_fallback, scores)


def ranked_batches(ranker: Ranker, use: Callable[[RankedBatch], Result]) -> Iterator[Result]:
    """Score every item for each batch of queries, and yield `use` of each batch, in order."""
    batches = query_batches(len(ranker.queries), ranker.queries.n_items)
    return map_batches(lambda rows: use(ranker.rank_all(rows)), batches)


def map_batches(work: Callable[[Array], Result], batches: list[slice]) -> Iterator[Result]:
    """Yield `work` of each batch's rows, in order, from all threads and with a progress bar."""
    rounds = [batches[part] for part in slices(len(batches), BATCHES_IN_A_ROUND * thread_count())]
    for some in progress(rounds, len(rounds), "ranking"):
        with serial_blas():
            results = parallel_map(lambda part: work(np.arange(part.start, part.stop)), some)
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
