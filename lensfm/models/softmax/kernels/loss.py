"""The sampled softmax of each query, with the `trend` and `repeat` terms of its logits.

One SIMD vector holds a value for each half-life of features/recency.py.
"""

from typing import NamedTuple

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.jit import LANES, SparseRows, entries, inline, subroutine
from lensfm.core.simd import dot_rows, exp, lanes, load, log, maximum, multiply, splat, store, total
from lensfm.models.softmax.kernels.batches import Batch

MASKED = np.float32(-1e30)  # the logit of an item that is no candidate for a query
# Where the weights of each group start, in a row of `Recency.weights`.
TREND, REPEAT, HAS_HAD = 0, LANES, 2 * LANES


class Recency(NamedTuple):
    """What the `trend` and `repeat` terms are computed from."""

    n_trends: int  # the number of half-lives, or 0 without `trend`
    has_repeat: bool
    by_item: SparseRows  # [items, periods]: the weight of the item's events in each period
    decays: Array  # [age in periods, LANES], with zeros past the half-lives
    pseudo_count: np.float32
    weights: Array  # [kinds of query, 3 * LANES]


class Negatives(NamedTuple):
    """A batch's negatives, padded to whole vectors."""

    size: int
    vectors: Array  # [size, width]
    columns: Array  # [width, padded]: the transpose, with -log(chance of being drawn) in the bias
    trends: Array  # [periods * half-lives, padded]: log(count + pseudo-count) as of each period


class Gradients(NamedTuple):
    """The loss, and its derivatives."""

    loss: Array  # [queries]
    negatives: Array  # [queries, padded]: by each negative's logit
    targets: Array  # by each target's logit
    queries: Array  # [queries, width]
    recency: Array  # [queries, 3 * LANES]: by the row of `Recency.weights` of the query's kind


@subroutine
def negative_trends(first: int, end: int, items: Array, recency: Recency, out: Array) -> None:
    """Write the columns from `first` to `end`, which are whole vectors, of `Negatives.trends`."""
    (indptr, periods, weights), n_trends = recency.by_item, recency.n_trends
    events, counts = (
        np.empty((len(out) // n_trends, LANES), np.float32),
        np.empty((n_trends, LANES), np.float32),
    )
    for f in range(first, end, LANES):
        events[:], counts[:] = 0, 0
        for n in range(f, min(f + LANES, len(items))):
            for j in entries(indptr, items[n]):
                events[periods[j], n - f] = weights[j]
        for period in range(len(events)):
            for k in range(n_trends):
                count = load(counts, k, 0)
                store(out, period * n_trends + k, f, log(count + recency.pseudo_count))
                # The floor keeps a count from decaying into slow, denormal numbers.
                decayed = recency.decays[1, k] * (count + load(events, period, 0))
                store(counts, k, 0, maximum(decayed, splat(1e-20)))


@inline
def _item_trend(item: int, period: int, recency: Recency):  # type: ignore[no-untyped-def]
    """Return an item's log counts, from the events before this period."""
    (indptr, periods, weights), counts = recency.by_item, splat(0)
    for j in entries(indptr, item):
        if periods[j] >= period:
            break
        counts += weights[j] * load(recency.decays, period - periods[j], 0)
    return log(counts + recency.pseudo_count)


class _Seen(NamedTuple):
    """One user's items so far. The tables have a row for each of the batch's."""

    user: Array  # who last had the row, so that nothing needs clearing between users
    period: Array  # of that user's latest event of it
    counts: Array  # [rows, LANES]: their decayed number of events, as of that period
    negatives: Array  # those of the user's items that are negatives


@inline
def _see(seen: _Seen, user: int, row: int, period: int, recency: Recency) -> bool:
    """Count an event, and tell whether its item is new to the user."""
    is_new = seen.user[row] != user
    if recency.has_repeat:
        counts = load(recency.decays, 0, 0)
        if not is_new:
            counts += load(seen.counts, row, 0) * load(recency.decays, period - seen.period[row], 0)
        store(seen.counts, row, 0, counts)
    seen.user[row], seen.period[row] = user, period
    return is_new


@inline
def _repeats(seen: _Seen, row: int, period: int, recency: Recency):  # type: ignore[no-untyped-def]
    """Return log(1 + the user's decayed counts) of an item that they have had."""
    return log(1 + load(seen.counts, row, 0) * load(recency.decays, period - seen.period[row], 0))


@inline
def _repeat_term(seen: _Seen, row: int, period: int, kind: int, recency: Recency) -> np.float32:
    terms = load(recency.weights, kind, REPEAT) * _repeats(seen, row, period, recency)
    return np.float32(total(terms) + recency.weights[kind, HAS_HAD])


@inline
def _add_repeat_gradient(
    seen: _Seen, row: int, period: int, slope: np.float32, recency: Recency, out: Array, q: int
) -> None:
    store(out, q, REPEAT, load(out, q, REPEAT) + slope * _repeats(seen, row, period, recency))
    out[q, HAS_HAD] += slope


@inline
def _exponentiate(
    logits: Array, q: int, top: np.float32, scratch: Array
) -> tuple[np.float32, np.float32]:
    """Replace a row by exp(row - shift), with a shift of at least `top`. Returns it and the sum."""
    highest = splat(top)
    for f in lanes(logits.shape[1]):
        highest = maximum(highest, load(logits, q, f))
    store(scratch, 0, 0, highest)
    for lane in range(LANES):
        top = max(top, scratch[0, lane])
    sums = splat(0)
    for f in lanes(logits.shape[1]):
        term = exp(load(logits, q, f) - top)
        store(logits, q, f, term)
        sums += term
    return top, np.float32(total(sums))


@subroutine
def softmax_gradients(
    first: int,
    end: int,
    batch: Batch,
    queries: Array,
    outputs: Array,
    negatives: Negatives,
    recency: Recency,
    mask_history: bool,
    out: Gradients,
) -> None:
    """Write the loss of some users' queries, and its gradients.

    A query's loss is sum_t w_t (log Z - s_t) over its targets t, where Z sums exp(logit) over those
    and the negatives. An item is in Z once. With `mask_history`, the user's own items are not.
    """
    histories, targets, logits = batch.histories, batch.targets, out.negatives
    first_query, end_query = histories.query_indptr[first], histories.query_indptr[end]
    n_rows, n_trends, width = len(batch.rows), recency.n_trends, queries.shape[1]
    seen = _Seen(
        np.full(n_rows, -1, np.int32),
        np.empty(n_rows, np.int32),
        np.empty((n_rows if recency.has_repeat else 0, LANES), np.float32),
        np.empty(negatives.size, np.uint32),
    )
    last_query = np.full(n_rows, -1, np.int32)  # that had the row as a target
    target_trends = np.empty((len(targets.event) if n_trends else 0, LANES), np.float32)
    scratch = np.empty((1, LANES), np.float32)

    multiply(queries, negatives.columns, logits, first_query, end_query, False)
    for user in range(first, end):
        e, n_seen = histories.event_indptr[user], 0
        for q in range(histories.query_indptr[user], histories.query_indptr[user + 1]):
            while e < histories.cut[q]:
                row = histories.row[e]
                if _see(seen, user, row, targets.event_period[e], recency) and row < negatives.size:
                    seen.negatives[n_seen] = row
                    n_seen += 1
                e += 1
            kind, period = targets.kind[q], targets.period[q]

            # The negatives' logits.
            for k in range(n_trends):
                weight = recency.weights[kind, TREND + k]
                for f in lanes(logits.shape[1]):
                    trend = load(negatives.trends, period * n_trends + k, f)
                    store(logits, q, f, load(logits, q, f) + weight * trend)
            for row in seen.negatives[:n_seen]:
                if mask_history:
                    logits[q, row] = MASKED
                elif recency.has_repeat:
                    logits[q, row] += _repeat_term(seen, row, period, kind, recency)

            # The targets' logits, which `out.targets` holds until their gradients replace them.
            top, query_weight, loss = MASKED, np.float32(0), 0.0
            for t in entries(targets.indptr, q):
                row = histories.row[targets.event[t]]
                logit = dot_rows(queries, q, outputs, row)
                if n_trends:
                    trend = _item_trend(batch.rows[row], period, recency)
                    store(target_trends, t, 0, trend)
                    logit += total(load(recency.weights, kind, TREND) * trend)
                if recency.has_repeat and seen.user[row] == user:
                    logit += _repeat_term(seen, row, period, kind, recency)
                if last_query[row] == q:
                    logit = MASKED
                else:
                    query_weight += targets.weight[t]
                    loss -= targets.weight[t] * logit
                if row < negatives.size:
                    logits[q, row] = MASKED
                out.targets[t], top, last_query[row] = logit, max(top, logit), q

            # The softmax. The gradient by a logit is its probability times the query's weight,
            # less the weight that it has as a target.
            shift, partition = _exponentiate(logits, q, top, scratch)
            for t in entries(targets.indptr, q):
                partition += np.exp(out.targets[t] - shift)
            out.loss[q] = loss + query_weight * (shift + np.log(partition))
            share = query_weight / partition
            for f in lanes(logits.shape[1]):
                store(logits, q, f, share * load(logits, q, f))
            for t in entries(targets.indptr, q):
                own_weight = targets.weight[t] if out.targets[t] > MASKED else np.float32(0)
                out.targets[t] = share * np.exp(out.targets[t] - shift) - own_weight

            # The gradient by the weights of `trend` and `repeat`.
            if n_trends or recency.has_repeat:
                out.recency[q] = 0
                for t in entries(targets.indptr, q):
                    row, slope = histories.row[targets.event[t]], out.targets[t]
                    if n_trends:
                        added = slope * load(target_trends, t, 0)
                        store(out.recency, q, TREND, load(out.recency, q, TREND) + added)
                    if recency.has_repeat and seen.user[row] == user:
                        _add_repeat_gradient(seen, row, period, slope, recency, out.recency, q)
                out.recency[q, TREND + n_trends : REPEAT] = 0
                for k in range(n_trends):
                    out.recency[q, TREND + k] += dot_rows(
                        logits, q, negatives.trends, period * n_trends + k
                    )
                if recency.has_repeat:
                    for row in seen.negatives[:n_seen]:
                        _add_repeat_gradient(
                            seen, row, period, logits[q, row], recency, out.recency, q
                        )

    multiply(logits, negatives.vectors, out.queries, first_query, end_query, False)
    for t in range(targets.indptr[first_query], targets.indptr[end_query]):
        q, row = targets.query[t], histories.row[targets.event[t]]
        for f in lanes(width):
            store(
                out.queries, q, f, load(out.queries, q, f) + out.targets[t] * load(outputs, row, f)
            )
