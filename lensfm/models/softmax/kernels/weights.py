"""From the features' weights to each row's vectors, and the gradient back, into AdamW."""

from typing import NamedTuple

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.jit import entries, inline, subroutine
from lensfm.core.simd import (
    adam_direction,
    lanes,
    load,
    multiply,
    prefetch_ahead,
    prefetch_row,
    splat,
    store,
)
from lensfm.models.softmax.kernels.batches import Batch, Features, FeatureUses
from lensfm.models.softmax.kernels.loss import MASKED, Gradients, Negatives

QUERIES_IN_CACHE = 64


class Adam(NamedTuple):
    """Weights, and the running moments of their gradients, all of one shape."""

    weights: Array
    mean: Array
    square: Array


class RowVectors(NamedTuple):
    """For each row of a batch, the vector that it adds to a query, and its vector as a target."""

    inputs: Array
    outputs: Array


@subroutine
def sum_features(
    first: int, end: int, rows: Array, features: Features, weights: Array, out: RowVectors
) -> None:
    """Write the vectors of a range of a batch's rows."""
    for n in range(first, end):
        for j in entries(features.indptr, rows[min(n + 8, end - 1)]):
            prefetch_row(weights, features.indices[j])
        for f in lanes(weights.shape[1]):
            as_input, as_output = splat(0), splat(0)
            for j in entries(features.indptr, rows[n]):
                weight = load(weights, features.indices[j], f)
                as_input += features.input_value[j] * weight
                as_output += features.output_value[j] * weight
            store(out.inputs, n, f, as_input)
            store(out.outputs, n, f, as_output)


@subroutine
def transpose_negatives(first: int, end: int, log_chances: Array, negatives: Negatives) -> None:
    """Write a range of `negatives.columns`.

    Dividing each term by its chance of being drawn keeps the softmax's sum unbiased.
    """
    columns, bias = negatives.columns, len(negatives.columns) - 1
    for f in range(len(columns)):
        for n in range(first, min(end, negatives.size)):
            columns[f, n] = negatives.vectors[n, f]
    for n in range(first, end):
        columns[bias, n] = columns[bias, n] - log_chances[n] if n < negatives.size else MASKED


@subroutine
def sum_extras(first: int, end: int, extras: Array, inputs: Array, out: Array) -> None:
    """Write, for a range of queries, the sum of the vectors of the user and the context."""
    for q in range(first, end):
        for f in lanes(out.shape[1]):
            summed = splat(0)
            for row in extras[q]:
                summed += load(inputs, row, f)
            store(out, q, f, summed)


@subroutine
def row_gradients(
    first: int,
    end: int,
    batch: Batch,
    n_negatives: int,
    queries: Array,
    by_logit: Gradients,
    by_event: Array,
    by_unscaled_query: Array,
    out: RowVectors,
) -> None:
    """Gather the gradient by the vectors of a range of rows, from wherever they were used."""
    n_queries, end_negative = len(batch.histories.cut), min(end, n_negatives)
    out.outputs[first:end_negative] = 0
    for start in range(0, n_queries, QUERIES_IN_CACHE):
        own = slice(start, min(start + QUERIES_IN_CACHE, n_queries))
        multiply(by_logit.negatives[own].T, queries[own], out.outputs, first, end_negative, True)
    events, targets, extras = batch.events_by_row, batch.targets_by_row, batch.extras_by_row
    for n in range(first, end):
        for j in entries(events.indptr, n):
            prefetch_ahead(by_event, events.members, j)
        for f in lanes(queries.shape[1]):
            by_input = splat(0)
            by_output = load(out.outputs, n, f) if n < n_negatives else splat(0)
            for j in entries(events.indptr, n):
                by_input += load(by_event, events.members[j], f)
            for j in entries(extras.indptr, n):
                by_input += load(by_unscaled_query, extras.members[j] // batch.extras.shape[1], f)
            for j in entries(targets.indptr, n):
                t = targets.members[j]
                by_output += by_logit.targets[t] * load(queries, batch.targets.query[t], f)
            store(out.inputs, n, f, by_input)
            store(out.outputs, n, f, by_output)


@inline
def _adam_step(adam: Adam, j: int, f: int, gradient, rate: float, shrink: float) -> None:  # type: ignore[no-untyped-def]
    """Update one vector by AdamW (Loshchilov and Hutter, 2019)."""
    step = adam_direction(adam.mean, adam.square, j, f, gradient)
    store(adam.weights, j, f, shrink * load(adam.weights, j, f) - rate * step)


@subroutine
def update_features(
    first: int,
    end: int,
    uses: FeatureUses,
    by_row: RowVectors,
    adam: Adam,
    rate: float,
    total_decay: float,
    decayed: Array,
) -> None:
    """Update a range of a batch's features. Each catches up on its weight decay."""
    indptr, rows, input_value, output_value = uses.by_feature
    for n in range(first, end):
        for table in (adam.weights, adam.mean, adam.square):
            prefetch_ahead(table, uses.features, n)
        for j in entries(indptr, n):
            for gradient in (by_row.inputs, by_row.outputs):
                prefetch_ahead(gradient, rows, j)
        feature = uses.features[n]
        shrink = np.exp(np.float32(decayed[feature] - total_decay))
        decayed[feature] = total_decay
        for f in lanes(adam.weights.shape[1]):
            as_input, as_output = splat(0), splat(0)
            for j in entries(indptr, n):
                as_input += input_value[j] * load(by_row.inputs, rows[j], f)
                as_output += output_value[j] * load(by_row.outputs, rows[j], f)
            _adam_step(adam, feature, f, as_input + as_output, rate, shrink)


@subroutine
def update_table(adam: Adam, parts: Array, owner: Array, rate: float) -> None:
    """Update a small table without weight decay. `parts[n]` is a gradient by row `owner[n]`."""
    gradient: Array = np.zeros(adam.weights.shape, np.float32)
    for n, j in enumerate(owner):
        for f in lanes(gradient.shape[1]):
            store(gradient, j, f, load(gradient, j, f) + load(parts, n, f))
    for j in range(len(gradient)):
        for f in lanes(gradient.shape[1]):
            _adam_step(adam, j, f, load(gradient, j, f), rate, 1.0)
