"""Least squares for one block with the others fixed. With noise, these are Gibbs draws."""

from typing import NamedTuple

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.jit import SparseRows, entries, kernel
from lensfm.core.simd import LINE, lanes, load, prefetch_ahead, store
from lensfm.models.fm.kernels.cholesky import solve_vector
from lensfm.models.fm.kernels.coordinates import update_coordinates
from lensfm.models.fm.kernels.regression import (
    BATCH,
    BIAS_COLUMN,
    Draw,
    RatingsByRow,
    VectorPrior,
    Vectors,
    add_contexts,
    factor_product,
    round_up,
)

# A larger regression would leave the processor's cache, so it is solved from its normal equations.
MOST_COORDINATE_FLOATS = 1 << 20


class Features(NamedTuple):
    """The features that explain a block's vectors. Each group's weights are normal around zero."""

    rows: SparseRows  # [features, rows of the block]
    group: Array
    group_precision: Array  # [groups, width]
    weights: Array  # [features, width]


@kernel
def _aligned_zeros(rows: int, columns: int) -> Array:
    """Return float32 zeros that start on a cache line."""
    memory = np.zeros(rows * columns + LINE, np.float32)
    start = (64 - np.int64(memory.ctypes.data % 64)) // 4
    return memory[start : start + rows * columns].reshape(rows, columns)


@kernel
def update_vectors(
    first: int,
    end: int,
    offset: int,
    ratings: RatingsByRow,
    prior: VectorPrior,
    draw: Draw,
    vectors: Vectors,
    by_coordinate: bool,
) -> None:
    """Update the vectors of a block's rows from `first` to `end`. The block starts at `offset`."""
    width, longest = vectors.values.shape[1], 0
    for row in range(first, end):
        count = ratings.indptr[row + 1] - ratings.indptr[row]
        if by_coordinate and count * width <= MOST_COORDINATE_FLOATS:
            longest = max(longest, count)
    batch, gram = _aligned_zeros(BATCH, width), _aligned_zeros(width, width)
    solution, terms = _aligned_zeros(1, width), _aligned_zeros(3, width)
    # Rows that are an odd number of cache lines long don't compete for the same cache sets.
    # Two lines are a multiple of PADDING, so the padded ratings fit too.
    columns = _aligned_zeros(width, round_up(longest, 2 * LINE) + LINE)
    for row in range(first, end):
        own = offset + row
        if by_coordinate and ratings.indptr[row + 1] - ratings.indptr[row] <= longest:
            update_coordinates(row, own, ratings, prior, draw, vectors, batch, columns, terms)
        else:
            solve_vector(row, own, ratings, prior, draw, vectors, batch, gram, solution)


@kernel
def compute_residuals(
    first: int, end: int, ratings: RatingsByRow, vectors: Array, out: Array
) -> float:
    """Write the residuals of the users from `first` to `end`, and return their sum of squares."""
    squares, others, sums = 0.0, ratings.others, np.empty((1, vectors.shape[1]), np.float32)
    for user in range(first, end):
        for r in entries(ratings.indptr, user):
            item = others[r, 0]
            score = (
                vectors[user, BIAS_COLUMN]
                + vectors[item, BIAS_COLUMN]
                + factor_product(vectors, user, item)
            )
            if others.shape[1] > 1:
                for f in lanes(vectors.shape[1]):
                    store(sums, 0, f, load(vectors, user, f) + load(vectors, item, f))
                score += add_contexts(sums, 0, others, r, vectors)
            out[r] = ratings.targets[r] - score
            squares += out[r] * out[r]
    return squares


@kernel
def update_features(
    features: Features,
    column_precision: Array,
    row_precision: Array,
    draw: Draw,
    id_weights: Array,
    size: int,
) -> None:
    """Update each feature's weights in turn, by regressing the block's vectors on it.

    `id_weights` is the vectors less what the features explain. It is the regression's residual,
    whose precision is its row's times its column's, and is kept up to date. Each column is a
    regression of its own.
    """
    indptr, rows, values = features.rows
    weights = features.weights
    width = weights.shape[1]
    sums, change = np.zeros((1, width), np.float32), np.zeros((1, width), np.float32)
    for j in range(len(weights)):
        sums[:], squares = 0, np.float32(0)
        for n in entries(indptr, j):
            row, weighted = rows[n], values[n] * row_precision[rows[n]]
            squares += weighted * values[n]
            prefetch_ahead(id_weights, rows, n)
            for f in lanes(width):
                store(sums, 0, f, load(sums, 0, f) + weighted * load(id_weights, row, f))
        for i in range(BIAS_COLUMN, size):
            precision = (
                column_precision[i] * squares + features.group_precision[features.group[j], i]
            )
            new = column_precision[i] * (sums[0, i] + squares * weights[j, i]) / precision
            if len(draw.noise):
                new += draw.noise[j, i] / np.sqrt(precision)
            change[0, i] = draw.relaxation * (new - weights[j, i])
            weights[j, i] += change[0, i]
        for n in entries(indptr, j):
            row, x = rows[n], values[n]
            for f in lanes(width):
                store(id_weights, row, f, load(id_weights, row, f) - x * load(change, 0, f))


@kernel
def update_biases(
    indptr: Array,
    bias: Array,
    precision: float,
    draw: Draw,
    rating_precision: Array,
    residuals: Array,
    targets: Array,
) -> None:
    """Update the biases of some sessions, and take each change off their residuals and targets."""
    for session in range(len(bias)):
        errors, weight = np.float32(0), np.float32(0)
        for r in entries(indptr, session):
            errors += rating_precision[r] * residuals[r]
            weight += rating_precision[r]
        variance = np.float32(1) / (weight + np.float32(precision))
        new = (errors + weight * bias[session]) * variance + draw.noise[session] * np.sqrt(variance)
        change = np.float32(draw.relaxation * (new - bias[session]))
        bias[session] += change
        for r in entries(indptr, session):
            residuals[r] -= change
            targets[r] -= change


@kernel
def weighted_squares(
    first: int, end: int, ratings: RatingsByRow, sqrt_precision: Array, residuals: Array
) -> Array:
    """Sum these users' squared residuals, times both their tau, for each user and each item."""
    sums = np.zeros(len(sqrt_precision))
    for user in range(first, end):
        own = 0.0
        for r in entries(ratings.indptr, user):
            item = ratings.others[r, 0]
            scaled = sqrt_precision[user] * sqrt_precision[item] * residuals[r]
            own += scaled * scaled
            sums[item] += scaled * scaled
        sums[user] = own
    return sums


@kernel
def rating_precisions(
    first: int, end: int, ratings: RatingsByRow, sqrt_precision: Array, alpha: float, out: Array
) -> None:
    """Write the noise precision of each of these users' ratings."""
    for user in range(first, end):
        for r in entries(ratings.indptr, user):
            root = sqrt_precision[user] * sqrt_precision[ratings.others[r, 0]]
            out[r] = alpha * root * root


@kernel
def update_mean(mean: Array, draw: Array, count: int) -> None:
    """Make a flat array's running mean over `count` - 1 draws the mean with one more."""
    share = np.float32(1 / count)
    for n in range(len(mean)):
        mean[n] += share * (draw[n] - mean[n])
