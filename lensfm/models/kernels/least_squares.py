"""Least squares for one block with the others fixed. With noise, these are Gibbs draws.

A vector's columns are [0, bias, factors..., padding]. In a row of a regression, column 0 holds the
target, so that one product of the rows gives both the Gram matrix and the right-hand side.
"""

from typing import NamedTuple

import numpy as np

from lensfm.core.arrays import Array
from lensfm.models.kernels.jit import SparseRows, entries, inline, kernel
from lensfm.models.kernels.simd import LINE, lanes, load, prefetch, splat, store, total

BIAS_COLUMN = 1
BATCH = 128  # of ratings, gathered so that they stay in the first-level cache
PREFETCH_DISTANCE = 12  # in ratings


class Vectors(NamedTuple):
    """The rows of all blocks."""

    values: Array  # [rows, padded width]
    sqrt_precision: Array  # a rating's weight is the square of the product of these over its rows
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


class Features(NamedTuple):
    """The features that explain a block's vectors. Each group's weights are normal around zero."""

    rows: SparseRows  # [features, rows of the block]
    group: Array
    group_precision: Array  # [groups, width]
    weights: Array  # [features, width]


class Draw(NamedTuple):
    """The new value is old + relaxation * (solution + noise * its standard deviation - old)."""

    noise: Array  # empty for the solution itself
    relaxation: float


EXACT = Draw(np.zeros((0, 0), np.float32), 1.0)  # no noise and no over-relaxation


@inline
def _round_up(count: int, power_of_two: int) -> int:
    return (count + power_of_two - 1) & -power_of_two


@inline
def _dot(vectors: Array, a: int, b: int) -> np.float32:
    """Return the inner product of two rows' factors."""
    products = splat(0)
    for f in lanes(vectors.shape[1]):
        products += load(vectors, a, f) * load(vectors, b, f)
    return np.float32(total(products) - vectors[a, BIAS_COLUMN] * vectors[b, BIAS_COLUMN])


@inline
def _add_gram(gram: Array, batch: Array, count: int, size: int) -> None:
    """Add the lower triangle of batch' batch to `gram`, eight rows at a time for speed."""
    in_eights = size - 2 if size % 8 == 2 else size
    for i in range(0, in_eights, 8):
        for f in lanes(i + 1):
            a0, a1, a2, a3 = splat(0), splat(0), splat(0), splat(0)
            a4, a5, a6, a7 = splat(0), splat(0), splat(0), splat(0)
            for n in range(count):
                row, x = load(batch, n, f), batch[n, i : i + 8]
                a0, a1, a2, a3 = a0 + x[0] * row, a1 + x[1] * row, a2 + x[2] * row, a3 + x[3] * row
                a4, a5, a6, a7 = a4 + x[4] * row, a5 + x[5] * row, a6 + x[6] * row, a7 + x[7] * row
            for n, summed in enumerate((a0, a1, a2, a3, a4, a5, a6, a7)):
                store(gram, i + n, f, load(gram, i + n, f) + summed)
    if in_eights < size:  # the usual ranks are multiples of 8, and leave two rows
        i = in_eights
        for f in lanes(i + 1):
            a0, a1, a2, a3 = splat(0), splat(0), splat(0), splat(0)
            a4, a5, a6, a7 = splat(0), splat(0), splat(0), splat(0)
            for n in range(0, count, 4):
                r0, r1 = load(batch, n, f), load(batch, n + 1, f)
                r2, r3 = load(batch, n + 2, f), load(batch, n + 3, f)
                y = batch[n : n + 4, i : i + 2]
                a0, a4 = a0 + y[0, 0] * r0, a4 + y[0, 1] * r0
                a1, a5 = a1 + y[1, 0] * r1, a5 + y[1, 1] * r1
                a2, a6 = a2 + y[2, 0] * r2, a6 + y[2, 1] * r2
                a3, a7 = a3 + y[3, 0] * r3, a7 + y[3, 1] * r3
            store(gram, i, f, load(gram, i, f) + (a0 + a1 + a2 + a3))
            store(gram, i + 1, f, load(gram, i + 1, f) + (a4 + a5 + a6 + a7))


@inline
def _add_contexts(row: Array, n: int, others: Array, r: np.uint64, vectors: Vectors) -> np.float32:
    """Add the factors of rating r's contexts to `row[n]`, and return their part of its score."""
    score, values = np.float32(0), vectors.values
    for block in range(1, others.shape[1]):
        context = others[r, block]
        score += values[context, BIAS_COLUMN]
        for earlier in range(block):
            score += _dot(values, others[r, earlier], context)
        for f in lanes(values.shape[1]):
            store(row, n, f, load(row, n, f) + load(values, context, f))
    return score


@inline
def _gather(
    batch: Array, start: int, count: int, own: int, ratings: RatingsByRow, vectors: Vectors
) -> None:
    """Write the regression's rows for `count` ratings, each times the root of its weight.

    A row is [target less the other blocks' terms, 1, the sum of the other blocks' factors].
    """
    _, others, targets = ratings
    values, sqrt_precision, _ = vectors
    width, own_root = values.shape[1], sqrt_precision[own]
    for n in range(count):
        r = np.uint64(start + n)
        first = others[r, 0]
        root, target = own_root * sqrt_precision[first], targets[r] - values[first, BIAS_COLUMN]
        if others.shape[1] == 1:
            later = others[np.uint64(min(start + n + PREFETCH_DISTANCE, len(targets) - 1)), 0]
            for f in lanes(width):
                prefetch(values, later, f)
                store(batch, n, f, root * load(values, first, f))
        else:
            root *= sqrt_precision[others[r, 1]]  # only users and items have one, and come first
            for f in lanes(width):
                store(batch, n, f, load(values, first, f))
            target -= _add_contexts(batch, n, others, r, vectors)
            for f in lanes(width):
                store(batch, n, f, root * load(batch, n, f))
        batch[n, 0], batch[n, BIAS_COLUMN] = root * target, root
    for n in range(count, _round_up(count, 4)):  # `_add_gram` may read them in fours
        for f in lanes(width):
            store(batch, n, f, splat(0))


@inline
def _subtract_finished_rows(gram: Array, first: int, end: int, size: int) -> None:
    """Eliminate the factor's rows from `end` on in up to four rows at once, from `first`."""
    for f in lanes(end):
        a0, a1, a2, a3 = splat(0), splat(0), splat(0), splat(0)
        for j in range(np.uint64(end), np.uint64(size)):
            row, x = load(gram, j, f), gram[j, first : first + 4]
            a0, a1, a2, a3 = a0 + x[0] * row, a1 + x[1] * row, a2 + x[2] * row, a3 + x[3] * row
        for n, summed in enumerate((a0, a1, a2, a3)):
            if first + n < end:
                store(gram, first + n, f, load(gram, first + n, f) - summed)


@inline
def _factorize(gram: Array, size: int, floor: Array, precision_scale: np.float32) -> None:
    """Factorize gram = L'L in place, from the last row up, with 1 / L_ii on the diagonal.

    That also substitutes column 0, the right-hand side b, which ends as the solution of L'x = b.
    """
    for signed in range(size - 1, 0, -1):
        i = np.uint64(signed)
        finished = (size - 1 - signed) % 4  # rows of this group of four; earlier groups are done
        if finished == 0 and signed < size - 1:
            _subtract_finished_rows(gram, max(signed - 3, 0), signed + 1, size)
        for f in lanes(signed + 1):
            row = load(gram, i, f)
            for n in range(finished):  # the row just finished comes last
                j = np.uint64(signed + finished - n)
                row -= gram[j, i] * load(gram, j, f)
            store(gram, i, f, row)
        # The pivot can't be below the prior's precision, though rounding may say so.
        pivot = np.sqrt(max(gram[i, i], floor[i] * precision_scale))
        scale = np.float32(1) / pivot
        for f in lanes(signed + 1):
            store(gram, i, f, scale * load(gram, i, f))
        gram[i, i] = scale


@kernel
def update_vectors(
    first: int,
    end: int,
    offset: int,
    ratings: RatingsByRow,
    prior: VectorPrior,
    draw: Draw,
    vectors: Vectors,
) -> None:
    """Update the vectors of a block's rows from `first` to `end`. The block starts at `offset`.

    With X the rows of `_gather`, y their targets, and the prior's precision P and mean m, the
    solution of (X'X + P) w = X'y + Pm is the posterior mean. With X'X + P = L'L, adding standard
    normal noise before the last substitution gives the posterior's covariance, (L'L)^-1.
    """
    values, size = vectors.values, vectors.size
    width = values.shape[1]
    memory = np.zeros((width + BATCH + 1) * width + LINE, np.float32)
    aligned = memory[(64 - np.int64(memory.ctypes.data % 64)) // 4 :]
    gram = aligned[: width * width].reshape(width, width)
    batch = aligned[width * width : (width + BATCH) * width].reshape(BATCH, width)
    solution = np.zeros((1, width), np.float32)
    for row in range(first, end):
        own, last = offset + row, ratings.indptr[row + 1]
        precision_scale = prior.precision_scales[row]
        for i in range(_round_up(size, 8)):
            for f in lanes(i + 1):
                store(gram, i, f, load(prior.shared_gram, i, f))
        for start in range(ratings.indptr[row], last, BATCH):
            count = min(BATCH, last - start)
            _gather(batch, start, count, own, ratings, vectors)
            _add_gram(gram, batch, count, size)
        for i in range(BIAS_COLUMN, size):
            ridge = prior.precision[i] * precision_scale
            gram[i, i] += ridge
            gram[i, 0] += ridge * prior.means[row, i]
        _factorize(gram, size, prior.precision, precision_scale)
        if len(draw.noise):
            for i in range(BIAS_COLUMN, size):
                gram[i, 0] += draw.noise[row, i]
        solution[:] = 0
        for i in range(BIAS_COLUMN, size):
            products = splat(0)
            for f in lanes(i):
                products += load(gram, i, f) * load(solution, 0, f)
            solution[0, i] = (gram[i, 0] - total(products)) * gram[i, i]
        for i in range(BIAS_COLUMN, size):
            values[own, i] += np.float32(draw.relaxation) * (solution[0, i] - values[own, i])


@kernel
def compute_residuals(
    first: int, end: int, ratings: RatingsByRow, vectors: Array, out: Array
) -> float:
    """Write the residuals of the users from `first` to `end`, and return their sum of squares."""
    squares, others = 0.0, ratings.others
    for user in range(first, end):
        for r in entries(ratings.indptr, user):
            item = others[r, 0]
            score = (
                vectors[user, BIAS_COLUMN] + vectors[item, BIAS_COLUMN] + _dot(vectors, user, item)
            )
            for block in range(1, others.shape[1]):
                context = others[r, block]
                score += vectors[context, BIAS_COLUMN] + _dot(vectors, user, context)
                for earlier in range(block):
                    score += _dot(vectors, others[r, earlier], context)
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
    """Sum these users' squared residuals, times their precisions, for each user and each item."""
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
    first: int, end: int, ratings: RatingsByRow, sqrt_precision: Array, out: Array
) -> None:
    """Write the noise precision of each of these users' ratings."""
    for user in range(first, end):
        for r in entries(ratings.indptr, user):
            root = sqrt_precision[user] * sqrt_precision[ratings.others[r, 0]]
            out[r] = root * root


@kernel
def update_mean(mean: Array, draw: Array, count: int) -> None:
    """Make a flat array's running mean over `count` - 1 draws the mean with one more."""
    share = np.float32(1 / count)
    for n in range(len(mean)):
        mean[n] += share * (draw[n] - mean[n])
