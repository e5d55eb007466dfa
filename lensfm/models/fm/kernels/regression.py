"""The ridge regression for one user's, item's or context's vector, with all other vectors fixed.

A vector's columns are [0, bias, factors..., padding]. In a row of a regression, column 0 holds the
target, so that the targets are gathered, multiplied and transposed along with the inputs.
"""

from typing import Any, NamedTuple

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.jit import LANES, inline
from lensfm.core.simd import lanes, load, prefetch_ahead, splat, store, total

BIAS_COLUMN = 1
PADDING = 2 * LANES  # a batch is filled up with zero rows to a multiple of this
BATCH = 128  # of ratings, which stay in the first-level cache; a multiple of PADDING


class Vectors(NamedTuple):
    """The rows of all blocks."""

    values: Array  # [rows, padded width]
    sqrt_precision: Array  # a rating's weight is the square of the product of these over its rows
    sqrt_alpha: np.float32  # and of this, which all ratings share
    size: int  # the columns in use


class RatingsByRow(NamedTuple):
    """The ratings sorted by the rows of one block."""

    indptr: Array
    others: Array  # [ratings, blocks - 1]: each rating's rows in the other blocks
    targets: Array


class VectorPrior(NamedTuple):
    """Row n is normal around `means[n]`, with the precisions `precision_scales[n] * precision`."""

    means: Array
    precision: Array
    precision_scales: Array
    shared_gram: Array  # added to every row's Gram matrix: implicit ALS's unobserved pairs


class Draw(NamedTuple):
    """The new value is old + relaxation * (solution + noise * its standard deviation - old).

    For a draw from the posterior, the noise is normal with a variance of 2 / relaxation - 1.
    """

    noise: Array  # empty for the solution itself
    relaxation: float


EXACT = Draw(np.zeros((0, 0), np.float32), 1.0)  # no noise and no over-relaxation


@inline
def round_up(count: int, power_of_two: int) -> int:
    return (count + power_of_two - 1) & -power_of_two


@inline
def factor_product(vectors: Array, a: int, b: int) -> np.float32:
    """Return the inner product of two rows' factors."""
    products = splat(0)
    for f in lanes(vectors.shape[1]):
        products += load(vectors, a, f) * load(vectors, b, f)
    return np.float32(total(products) - vectors[a, BIAS_COLUMN] * vectors[b, BIAS_COLUMN])


@inline
def add_contexts(row: Array, n: int, others: Array, r: Any, values: Array) -> np.float32:
    """Add the factors of rating r's contexts to `row[n]`, and return their part of its score."""
    score, products = np.float32(0), splat(0)
    for block in range(1, others.shape[1]):
        context = others[r, block]
        # The products below take in the two biases too, which is taken back here.
        score += values[context, BIAS_COLUMN] * (np.float32(1) - row[n, BIAS_COLUMN])
        for f in lanes(values.shape[1]):
            earlier, own = load(row, n, f), load(values, context, f)
            products += earlier * own
            store(row, n, f, earlier + own)
    return np.float32(score + total(products))


@inline
def gather_rows(
    batch: Array, start: int, count: int, own: int, ratings: RatingsByRow, vectors: Vectors
) -> None:
    """Write the regression's rows for `count` ratings, each times the root of its weight.

    A row is [target less the other blocks' terms, 1, the sum of the other blocks' factors].
    """
    _, others, targets = ratings
    values, sqrt_precision, sqrt_alpha, _ = vectors
    width, own_root = values.shape[1], sqrt_alpha * sqrt_precision[own]
    for n in range(count):
        r = np.uint64(start + n)
        first = others[r, 0]
        prefetch_ahead(values, others[:, 0], r)
        root, target = own_root * sqrt_precision[first], targets[r] - values[first, BIAS_COLUMN]
        if others.shape[1] == 1:
            for f in lanes(width):
                store(batch, n, f, root * load(values, first, f))
        else:
            root *= sqrt_precision[others[r, 1]]  # only users and items have one, and come first
            for f in lanes(width):
                store(batch, n, f, load(values, first, f))
            target -= add_contexts(batch, n, others, r, values)
            for f in lanes(width):
                store(batch, n, f, root * load(batch, n, f))
        batch[n, 0], batch[n, BIAS_COLUMN] = root * target, root
    for n in range(count, round_up(count, PADDING)):
        for f in lanes(width):
            store(batch, n, f, splat(0))
