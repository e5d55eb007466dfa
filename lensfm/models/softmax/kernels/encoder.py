"""From histories to query vectors, and the gradient back."""

from typing import NamedTuple

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.jit import entries, kernel, subroutine
from lensfm.core.simd import dot_rows, lanes, load, prefetch_ahead, splat, store

TINY = np.float32(1e-12)


class QueryHistories(NamedTuple):
    """Some users' events in time order, and their queries. Query q reads those before `cut[q]`."""

    event_indptr: Array  # by user
    row: Array  # of each event's item in the table of inputs
    weight: Array  # of each event
    is_tied: Array  # True for an event at the time of the one before it, which decays nothing
    query_indptr: Array  # by user
    cut: Array  # rising within a user
    mask_offset: int  # event e is multiplied by the dropout mask (e + mask_offset) % masks


class Encoder(NamedTuple):
    decays: Array  # by which each running sum is multiplied before an event is added
    gates: Array  # [sums, width]
    dropout: Array  # [masks, width]
    length: float  # of a query vector
    empty_scale: float  # multiplies a query without a history, which has no fixed length


class Encoded(NamedTuple):
    """What `encode` writes for each query."""

    vectors: Array  # [queries, width]
    inverse_norms: Array  # [queries, sums]: each 1 / n_k
    scales: Array  # by which the vector was multiplied in the end


@kernel
def encode(
    first: int, end: int, histories: QueryHistories, encoder: Encoder, inputs: Array, out: Encoded
) -> None:
    """Compute the query vectors of a range of users, in one scan over each one's events.

    An event of weight a and input vector x updates each running sum to s_k = decay_k s_k + a x.
    The query is sum_k gate_k * s_k / n_k plus what `out.vectors` holds on entry, which is the
    user's attributes and the context, scaled to a fixed length. n_k is the root of the summed
    squared weights in s_k.
    """
    n_sums, width = encoder.gates.shape
    sums, squares = np.empty((n_sums, width), np.float32), np.empty(n_sums, np.float32)
    vectors, inverse_norms, scales = out
    for user in range(first, end):
        sums[:], squares[:] = 0, 0
        e = histories.event_indptr[user]
        for q in entries(histories.query_indptr, user):
            while e < histories.cut[q]:
                prefetch_ahead(inputs, histories.row, e)
                weight, row = histories.weight[e], histories.row[e]
                mask = (e + histories.mask_offset) & (len(encoder.dropout) - 1)
                for k in range(n_sums):
                    decay = np.float32(1) if histories.is_tied[e] else encoder.decays[k]
                    squares[k] = decay * decay * squares[k] + weight * weight
                    for f in lanes(width):
                        x = weight * load(inputs, row, f) * load(encoder.dropout, mask, f)
                        store(sums, k, f, decay * load(sums, k, f) + x)
                e += 1
            for k in range(n_sums):
                inverse_norms[q, k] = np.float32(1) / np.sqrt(squares[k] + TINY)
            for f in lanes(width):
                vector = load(vectors, q, f)
                for k in range(n_sums):
                    vector += inverse_norms[q, k] * load(encoder.gates, k, f) * load(sums, k, f)
                store(vectors, q, f, vector)
            vectors[q, width - 1] = 0
            if n_sums and e == histories.event_indptr[user]:
                scales[q] = encoder.empty_scale
            else:
                scales[q] = encoder.length / np.sqrt(dot_rows(vectors, q, vectors, q) + TINY)
            for f in lanes(width):
                store(vectors, q, f, scales[q] * load(vectors, q, f))
            vectors[q, width - 1] = 1


@subroutine
def through_scaling(
    first: int,
    end: int,
    histories: QueryHistories,
    encoder: Encoder,
    encoded: Encoded,
    gradient: Array,
    out: Array,
) -> None:
    """Turn the gradient by some users' query vectors into that by the vectors before scaling."""
    n_sums, width = encoder.gates.shape
    vectors = encoded.vectors
    for user in range(first, end):
        for q in entries(histories.query_indptr, user):
            # Scaling to a fixed length removes the gradient's component along the query.
            along = (dot_rows(vectors, q, gradient, q) - gradient[q, width - 1]) / encoder.length**2
            if n_sums and histories.cut[q] == histories.event_indptr[user]:
                along = 0
            for f in lanes(width):
                store(
                    out,
                    q,
                    f,
                    encoded.scales[q] * (load(gradient, q, f) - along * load(vectors, q, f)),
                )
            out[q, width - 1] = 0


@kernel
def through_sums(
    first: int,
    end: int,
    histories: QueryHistories,
    encoder: Encoder,
    inputs: Array,
    inverse_norms: Array,
    gradient: Array,
    event_gradient: Array,
    gate_gradient: Array,
) -> None:
    """Carry the gradient by the unscaled queries back to the events' inputs and to the gates.

    It is one backward scan. `gate_gradient` is [users * sums, width], with each user's part.
    """
    n_sums, width = encoder.gates.shape
    adjoint = np.empty((n_sums, width), np.float32)  # the gradient by gate_k * s_k
    for user in range(first, end):
        adjoint[:], gate_gradient[user * n_sums : (user + 1) * n_sums] = 0, 0
        q, first_query = histories.query_indptr[user + 1] - 1, histories.query_indptr[user]
        for e in range(histories.event_indptr[user + 1] - 1, histories.event_indptr[user] - 1, -1):
            while q >= first_query and histories.cut[q] > e:
                for k in range(n_sums):
                    for f in lanes(width):
                        added = inverse_norms[q, k] * load(gradient, q, f)
                        store(adjoint, k, f, load(adjoint, k, f) + added)
                q -= 1
            weight, row, is_tied = histories.weight[e], histories.row[e], histories.is_tied[e]
            mask = (e + histories.mask_offset) & (len(encoder.dropout) - 1)
            for f in lanes(width):
                kept = weight * load(encoder.dropout, mask, f)
                x, by_input = kept * load(inputs, row, f), splat(0)
                for k in range(n_sums):
                    own, gate_row = load(adjoint, k, f), user * n_sums + k
                    by_input += load(encoder.gates, k, f) * own
                    store(gate_gradient, gate_row, f, load(gate_gradient, gate_row, f) + own * x)
                    if not is_tied:
                        store(adjoint, k, f, encoder.decays[k] * own)
                store(event_gradient, e, f, kept * by_input)
