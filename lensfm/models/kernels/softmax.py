"""One mini-batch of the softmax FM: its queries, their vectors, and the gradients.

The items, users and context values of a batch are numbered locally, the candidate items first.
`inputs[n]` is the vector that local row n adds to a query, and `outputs[n]` its vector as a target.
The last column of an output vector is the item's bias, and that of a query vector is 1.
"""

from typing import NamedTuple

import numpy as np

from lensfm.core.arrays import Array
from lensfm.models.kernels.jit import SparseRows, entries, inline, kernel, random_below
from lensfm.models.kernels.simd import lanes, load, splat, sqrt, store, total

MASKED = np.float32(-1e30)  # the logit of an item that is no candidate for a query
TINY = np.float32(1e-12)


class Sequences(NamedTuple):
    """Each user's events in time order, as a CSR matrix with several values for each entry."""

    indptr: Array
    item: Array
    input_weight: Array  # of the event in a history
    target_weight: Array  # of the event in the loss
    extras: Array  # [events, n]: the rows of the user and of the event's context values


class Objective(NamedTuple):
    """How a user's events become queries and their targets."""

    hidden_share: float  # above 0: shuffle the events, and predict this share from the rest
    horizon: int  # the most targets of one query
    stride: int  # the distance between the first targets of two queries


class Batch(NamedTuple):
    """Query q reads its user's events before `cut[q]`, and predicts those in `targets[q]`."""

    event_indptr: Array  # by user
    query_indptr: Array  # by user
    event: Array  # each event's position in `Sequences`
    item: Array  # each event's local row
    cut: Array
    targets: Array  # [queries, 2]: the first event, and one past the last
    extras: Array  # [queries, n]: local rows
    rows: Array  # the global row of each local one


class Encoder(NamedTuple):
    """What turns a history into a query vector."""

    decays: Array  # of each running sum
    gates: Array  # [sums, width]
    dropout: Array  # [masks, width]
    mask_offset: int  # event e is multiplied by `dropout[(e + mask_offset) % masks]`
    length: float  # of every query vector


class Adam(NamedTuple):
    """The weights, with their gradients and the gradients' running moments: [features, width]."""

    weights: Array
    gradient: Array
    mean: Array
    square: Array


@inline
def _number(row: int, local: Array, rows: Array, count: int) -> int:
    """Give a global row the next local number unless it has one, and return the new count."""
    if local[row] < 0:
        local[row], rows[count] = count, row
        return count + 1
    return count


@kernel
def plan_batch(
    users: Array, data: Sequences, objective: Objective, candidates: Array, local: Array, seed: int
) -> Batch:
    """Make these users' queries. `local` is scratch space of -1 for each global row."""
    event_indptr = np.zeros(len(users) + 1, np.int64)
    for n, user in enumerate(users):
        event_indptr[n + 1] = event_indptr[n] + data.indptr[user + 1] - data.indptr[user]
    events, n_extras = event_indptr[-1], data.extras.shape[1]
    query_indptr = np.zeros(len(users) + 1, np.int64)
    event, item = np.empty(events, np.int64), np.empty(events, np.uint32)
    cut, targets = np.empty(events, np.int64), np.empty((events, 2), np.int64)
    extras = np.empty((events, n_extras), np.uint32)
    rows = np.empty(len(candidates) + events * (1 + n_extras), np.int64)
    count, q, state = 0, 0, np.uint64(seed)
    for row in candidates:
        count = _number(row, local, rows, count)
    for n, user in enumerate(users):
        first, end = event_indptr[n], event_indptr[n + 1]
        for e in range(first, end):
            event[e] = data.indptr[user] + e - first
        if objective.hidden_share:
            for e in range(first, end):
                state, other = random_below(state, e - first + 1)
                swapped = first + np.int64(other)
                event[e], event[swapped] = event[swapped], event[e]
            start = end - max(1, int(objective.hidden_share * (end - first) + 0.5))
        else:
            state, shift = random_below(state, min(objective.stride, max(1, end - first - 1)))
            start = first + 1 + np.int64(shift)
        for e in range(first, end):
            count = _number(data.item[event[e]], local, rows, count)
            item[e] = local[data.item[event[e]]]
        for target in range(start, end, objective.stride):
            cut[q] = start if objective.hidden_share else target
            targets[q, 0], targets[q, 1] = target, min(target + objective.horizon, end)
            for x in range(n_extras):
                count = _number(data.extras[event[target], x], local, rows, count)
                extras[q, x] = local[data.extras[event[target], x]]
            q += 1
        query_indptr[n + 1] = q
    for row in rows[:count]:
        local[row] = -1
    return Batch(
        event_indptr, query_indptr, event, item, cut[:q], targets[:q], extras[:q], rows[:count]
    )


@kernel
def sum_features(rows: Array, features: SparseRows, weights: Array, out: Array) -> None:
    """Write `features[rows] @ weights` to `out`."""
    for n, row in enumerate(rows):
        for f in lanes(out.shape[1]):
            summed = splat(0)
            for j in entries(features.indptr, row):
                summed += features.data[j] * load(weights, features.indices[j], f)
            store(out, n, f, summed)


@inline
def _dot(left: Array, a: int, right: Array, b: int) -> np.float32:
    products = splat(0)
    for f in lanes(left.shape[1]):
        products += load(left, a, f) * load(right, b, f)
    return np.float32(total(products))


@kernel
def encode_queries(
    users: tuple[int, int],
    batch: Batch,
    data: Sequences,
    encoder: Encoder,
    inputs: Array,
    queries: Array,
    scales: Array,
) -> None:
    """Write the query vectors of a range of users, in one forward scan over each one's events.

    With s_k <- decay_k s_k + a x for each event's weight a and input vector x, the query is
    sum_k gate_k * s_k / n_k + extras, scaled to a fixed length. n_k is the root of the summed
    squared weights in s_k. `scales[q]` keeps each 1 / n_k, and then the final scaling.
    """
    n_sums, width = encoder.gates.shape
    sums, squares = np.empty((n_sums, width), np.float32), np.empty(n_sums, np.float32)
    for user in range(users[0], users[1]):
        sums[:], squares[:] = 0, 0
        e = batch.event_indptr[user]
        for q in range(batch.query_indptr[user], batch.query_indptr[user + 1]):
            while e < batch.cut[q]:
                weight, row = data.input_weight[batch.event[e]], batch.item[e]
                mask = (e + encoder.mask_offset) & (len(encoder.dropout) - 1)
                for k in range(n_sums):
                    decay = encoder.decays[k]
                    squares[k] = decay * decay * squares[k] + weight * weight
                    for f in lanes(width):
                        x = weight * load(inputs, row, f) * load(encoder.dropout, mask, f)
                        store(sums, k, f, decay * load(sums, k, f) + x)
                e += 1
            for k in range(n_sums):
                scales[q, k] = np.float32(1) / np.sqrt(squares[k] + TINY)
            for f in lanes(width):
                vector = splat(0)
                for k in range(n_sums):
                    vector += scales[q, k] * load(encoder.gates, k, f) * load(sums, k, f)
                for row in batch.extras[q]:
                    vector += load(inputs, row, f)
                store(queries, q, f, vector)
            queries[q, width - 1] = 0
            scales[q, n_sums] = encoder.length / np.sqrt(_dot(queries, q, queries, q) + TINY)
            for f in lanes(width):
                store(queries, q, f, scales[q, n_sums] * load(queries, q, f))
            queries[q, width - 1] = 1


@kernel
def mask_logits(users: tuple[int, int], batch: Batch, mask_history: bool, logits: Array) -> None:
    """Take each query's targets, and with `mask_history` its history, out of its negatives."""
    first_query, n_candidates = batch.query_indptr[users[0]], logits.shape[1]
    seen = np.empty(batch.event_indptr[users[1]] - batch.event_indptr[users[0]], np.uint32)
    for user in range(users[0], users[1]):
        e, n_seen = batch.event_indptr[user], 0
        for q in range(batch.query_indptr[user], batch.query_indptr[user + 1]):
            row = logits[q - first_query]
            while mask_history and e < batch.cut[q]:
                seen[n_seen] = batch.item[e]
                n_seen += batch.item[e] < n_candidates
                e += 1
            for n in range(n_seen):
                row[seen[n]] = MASKED
            for t in range(batch.targets[q, 0], batch.targets[q, 1]):
                if batch.item[t] < n_candidates:
                    row[batch.item[t]] = MASKED


@kernel
def target_gradients(
    first_query: int,
    batch: Batch,
    data: Sequences,
    queries: Array,
    outputs: Array,
    log_negatives: Array,
    query_gradient: Array,
    output_gradient: Array,
    negative_share: Array,
) -> tuple[float, float]:
    """Write the gradient through the targets' scores, and return the loss and the targets' weight.

    A query's loss is sum_t w_t (log Z - s_t), where Z sums exp(score) over its targets t and its
    negatives, whose part is exp(`log_negatives`). `negative_share` gets the loss's derivative by
    `log_negatives`, from which the caller takes the gradient through the negatives.
    """
    width, loss, weight = queries.shape[1], 0.0, 0.0
    scores = np.empty(len(batch.item), np.float32)
    for n in range(len(log_negatives)):
        q, top, query_weight = first_query + n, log_negatives[n], np.float32(0)
        targets = range(batch.targets[q, 0], batch.targets[q, 1])
        for t in targets:
            scores[t] = _dot(queries, q, outputs, batch.item[t])
            top = max(top, scores[t])
            query_weight += data.target_weight[batch.event[t]]
            loss -= data.target_weight[batch.event[t]] * scores[t]
        negatives = partition = np.exp(log_negatives[n] - top)
        for t in targets:
            scores[t] = np.exp(scores[t] - top)
            partition += scores[t]
        loss += query_weight * (top + np.log(partition))
        weight += float(query_weight)
        negative_share[n] = query_weight * negatives / partition
        query_gradient[q] = 0
        for t in targets:
            row = batch.item[t]
            slope = query_weight * scores[t] / partition - data.target_weight[batch.event[t]]
            for f in lanes(width):
                to_query, to_item = slope * load(outputs, row, f), slope * load(queries, q, f)
                store(query_gradient, q, f, load(query_gradient, q, f) + to_query)
                store(output_gradient, row, f, load(output_gradient, row, f) + to_item)
    return loss, weight


@kernel
def backpropagate(
    users: tuple[int, int],
    batch: Batch,
    data: Sequences,
    encoder: Encoder,
    inputs: Array,
    queries: Array,
    scales: Array,
    query_gradient: Array,
    input_gradient: Array,
    gate_gradient: Array,
) -> None:
    """Carry the queries' gradients back through `encode_queries`, in one backward scan."""
    n_sums, width = encoder.gates.shape
    adjoint = np.empty((n_sums, width), np.float32)  # the gradient by gate_k * s_k
    for user in range(users[0], users[1]):
        adjoint[:] = 0
        first_query = batch.query_indptr[user]
        for q in range(batch.query_indptr[user + 1] - 1, first_query - 1, -1):
            # Scaling to a fixed length removes the gradient's component along the query.
            query_gradient[q, width - 1] = queries[q, width - 1] = 0
            along = np.float32(_dot(queries, q, query_gradient, q) / encoder.length**2)
            for f in lanes(width):
                unscaled = load(query_gradient, q, f) - along * load(queries, q, f)
                gradient = scales[q, n_sums] * unscaled
                for k in range(n_sums):
                    store(adjoint, k, f, load(adjoint, k, f) + scales[q, k] * gradient)
                for row in batch.extras[q]:
                    store(input_gradient, row, f, load(input_gradient, row, f) + gradient)
            earlier = batch.cut[q - 1] if q > first_query else batch.event_indptr[user]
            for e in range(batch.cut[q] - 1, earlier - 1, -1):
                weight, row = data.input_weight[batch.event[e]], batch.item[e]
                mask = (e + encoder.mask_offset) & (len(encoder.dropout) - 1)
                for f in lanes(width):
                    kept = weight * load(encoder.dropout, mask, f)
                    x, gradient = kept * load(inputs, row, f), splat(0)
                    for k in range(n_sums):
                        own = load(adjoint, k, f)
                        gradient += load(encoder.gates, k, f) * own
                        store(gate_gradient, k, f, load(gate_gradient, k, f) + own * x)
                        store(adjoint, k, f, encoder.decays[k] * own)
                    store(input_gradient, row, f, load(input_gradient, row, f) + kept * gradient)


@kernel
def add_feature_gradients(
    rows: Array, features: SparseRows, shards: Array, gradient: Array, touched: Array
) -> None:
    """Add `features[rows].T @ sum(shards)` to `gradient`, and reset the shards to zero."""
    n_shards, size, width = shards.shape
    flat = shards.reshape(n_shards * size, width)
    for n, row in enumerate(rows):
        for j in entries(features.indptr, row):
            touched[features.indices[j]] = True
        for f in lanes(width):
            summed = splat(0)
            for shard in range(n_shards):
                summed += load(flat, shard * size + n, f)
                store(flat, shard * size + n, f, splat(0))
            for j in entries(features.indptr, row):
                column = features.indices[j]
                store(gradient, column, f, load(gradient, column, f) + features.data[j] * summed)


@kernel
def adam_step(features: Array, adam: Adam, rate: float, weight_decay: Array) -> None:
    """Update these features by AdamW (Loshchilov and Hutter, 2019), and reset their gradients."""
    for n, j in enumerate(features):
        for f in lanes(adam.weights.shape[1]):
            gradient = load(adam.gradient, j, f)
            mean = 0.9 * load(adam.mean, j, f) + 0.1 * gradient
            square = 0.99 * load(adam.square, j, f) + 0.01 * (gradient * gradient + TINY)
            step = rate * mean / sqrt(square)
            store(adam.weights, j, f, weight_decay[n] * load(adam.weights, j, f) - step)
            store(adam.mean, j, f, mean)
            store(adam.square, j, f, square)
            store(adam.gradient, j, f, splat(0))
