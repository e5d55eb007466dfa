"""One mini-batch of the field-weighted FM: its scores, and the update of each field's columns.

A vector's column 0 is its bias. It takes no part in the pairs.
"""

from typing import NamedTuple

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.jit import SparseRows, entries, kernel, random_below
from lensfm.core.simd import (
    adam_direction,
    lanes,
    load,
    multiply,
    prefetch_row,
    splat,
    store,
    total,
)


class Weights(NamedTuple):
    """Each column's vector and the running moments of its gradient, as [columns, width]."""

    vectors: Array
    mean: Array
    square: Array
    decayed: Array  # for each column, the total weight decay that it has had


class Batch(NamedTuple):
    rows: Array  # [examples, fields]: each one's row of the table of features
    scores: Array  # [examples]
    by_vector: Array  # [examples * fields, width]: the score's gradient by each field's vector
    by_pair: Array  # [examples, pairs of fields]: its gradient by each pair's weight


@kernel
def forward(
    first: int,
    end: int,
    batch: Batch,
    table: SparseRows,
    vectors: Array,
    pair_weights: Array,
    dropout: Array,
    seed: int,
) -> None:
    """Write the scores of a range of examples, and their gradients.

    With e_f the sum of field f's vectors after dropout, and m_f = sum_g r_fg e_g, the score is
    the biases plus sum_f <e_f, m_f> / 2. Its gradient is m_f by e_f, and <e_f, e_g> by r_fg.
    """
    n_fields, width = batch.rows.shape[1], vectors.shape[1]
    fields, masks = np.empty((n_fields, width), np.float32), np.empty(n_fields, np.uint64)
    state = np.uint64(seed)
    for n in range(first, end):
        score = np.float32(0)
        for field in range(n_fields):
            for j in entries(table.indptr, batch.rows[min(n + 2, end - 1), field]):
                prefetch_row(vectors, table.indices[j])
            state, masks[field] = random_below(state, len(dropout))
            for f in lanes(width):
                summed = splat(0)
                for j in entries(table.indptr, batch.rows[n, field]):
                    summed += table.data[j] * load(vectors, table.indices[j], f)
                store(fields, field, f, summed * load(dropout, masks[field], f))
            score += fields[field, 0]
            fields[field, 0] = 0
        mixed = batch.by_vector[n * n_fields : (n + 1) * n_fields]
        multiply(pair_weights, fields, mixed, 0, n_fields, False)
        pair = 0
        for field in range(n_fields):
            for other in range(field):
                products = splat(0)
                for f in lanes(width):
                    products += load(fields, field, f) * load(fields, other, f)
                batch.by_pair[n, pair] = total(products)
                score += pair_weights[field, other] * batch.by_pair[n, pair]
                pair += 1
            for f in lanes(width):
                store(mixed, field, f, load(mixed, field, f) * load(dropout, masks[field], f))
            mixed[field, 0] = 1
        batch.scores[n] = score


@kernel
def field_gradients(
    field: int, batch: Batch, slopes: Array, table: SparseRows, slots: Array
) -> tuple[Array, Array]:
    """Return the columns of one field that a batch uses, and the loss's gradient by each.

    `slopes` is the gradient by each score. `slots` is scratch space, of -1 for each column.
    """
    (n_examples, n_fields), width, n_entries = batch.rows.shape, batch.by_vector.shape[1], 0
    for row in batch.rows[:, field]:
        n_entries += table.indptr[row + 1] - table.indptr[row]
    columns, count = np.empty(n_entries, np.int64), 0
    for row in batch.rows[:, field]:
        for j in entries(table.indptr, row):
            if slots[table.indices[j]] < 0:
                slots[table.indices[j]], columns[count] = count, table.indices[j]
                count += 1
    gradients = np.zeros((count, width), np.float32)
    for n in range(n_examples):
        prefetch_row(batch.by_vector, min(n + 4, n_examples - 1) * n_fields + field)
        for j in entries(table.indptr, batch.rows[n, field]):
            slot, factor = slots[table.indices[j]], slopes[n] * table.data[j]
            for f in lanes(width):
                added = factor * load(batch.by_vector, n * n_fields + field, f)
                store(gradients, slot, f, load(gradients, slot, f) + added)
    for column in columns[:count]:
        slots[column] = -1
    return columns[:count], gradients


@kernel
def update_field(
    field: int,
    batch: Batch,
    slopes: Array,
    table: SparseRows,
    slots: Array,
    weights: Weights,
    rate: float,
    total_decay: float,
) -> None:
    """Take a step of AdamW on one field's columns. Each catches up on its weight decay."""
    columns, gradients = field_gradients(field, batch, slopes, table, slots)
    for slot, column in enumerate(columns):
        for each in (weights.vectors, weights.mean, weights.square):
            prefetch_row(each, columns[min(slot + 2, len(columns) - 1)])
        shrink = np.exp(np.float32(weights.decayed[column] - total_decay))
        weights.decayed[column] = total_decay
        for f in lanes(gradients.shape[1]):
            gradient = load(gradients, slot, f)
            step = adam_direction(weights.mean, weights.square, column, f, gradient)
            decayed = shrink * load(weights.vectors, column, f)
            store(weights.vectors, column, f, decayed - rate * step)
