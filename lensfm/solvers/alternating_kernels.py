"""Least squares for one block with the others fixed. With noise, these are Gibbs draws.

A vector's columns are [unused, bias, factors..., padding]. Column 0 is where the regression
keeps its target, so that one matrix holds the Gram matrix and the right-hand side.
Each kernel moves a weight `reach` times the way to its new value; above 1 is over-relaxation.
"""

import numpy as np

from lensfm.core.arrays import Array
from lensfm.solvers.jit import entries, inline, kernel
from lensfm.solvers.simd import LINE, lanes, load, prefetch, splat, store, total

BIAS = 1
BATCH = 128  # of ratings, gathered so that they stay in the first-level cache
AHEAD = 12
Ratings = tuple[Array, Array, Array]


@inline
def _dot(vectors: Array, a: int, b: int) -> np.float32:
    """Of the factors."""
    products = splat(0)
    for f in lanes(vectors.shape[1]):
        products += load(vectors, a, f) * load(vectors, b, f)
    return np.float32(total(products) - vectors[a, BIAS] * vectors[b, BIAS])


@inline
def _add_gram(gram: Array, batch: Array, count: int, size: int) -> None:
    """The lower triangle of batch' batch. Eight rows at a time keep the multipliers busy."""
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
                a0, a1, a2, a3 = (
                    a0 + y[0, 0] * r0,
                    a1 + y[1, 0] * r1,
                    a2 + y[2, 0] * r2,
                    a3 + y[3, 0] * r3,
                )
                a4, a5, a6, a7 = (
                    a4 + y[0, 1] * r0,
                    a5 + y[1, 1] * r1,
                    a6 + y[2, 1] * r2,
                    a7 + y[3, 1] * r3,
                )
            store(gram, i, f, load(gram, i, f) + (a0 + a1 + a2 + a3))
            store(gram, i + 1, f, load(gram, i + 1, f) + (a4 + a5 + a6 + a7))


@inline
def _gather(
    batch: Array, start: int, count: int, own: int, ratings: Ratings, roots: Array, vectors: Array
) -> None:
    """The regression's rows [target, 1, partners' factors], each times the root of its weight."""
    _, partners, targets = ratings
    width, own_root = vectors.shape[1], roots[own]
    for n in range(count):
        r = np.uint64(start + n)
        a, later = partners[r, 0], partners[np.uint64(min(start + n + AHEAD, len(targets) - 1)), 0]
        root, target = own_root * roots[a], targets[r] - vectors[a, BIAS]
        if partners.shape[1] == 1:
            for f in lanes(width):
                prefetch(vectors, later, f)
                store(batch, n, f, root * load(vectors, a, f))
        else:
            b = partners[r, 1]
            root *= roots[b]
            target -= vectors[b, BIAS] + _dot(vectors, a, b)
            for f in lanes(width):
                store(batch, n, f, root * (load(vectors, a, f) + load(vectors, b, f)))
        batch[n, 0], batch[n, BIAS] = root * target, root
    for n in range(count, count + 3 & ~3):  # `_add_gram` may read them in fours
        for f in lanes(width):
            store(batch, n, f, splat(0))


@inline
def _eliminate(gram: Array, size: int, floor: Array, strength: np.float32) -> None:
    """Cholesky in place, from the last row up: gram = L' L. Column 0 is substituted on the way."""
    for signed in range(size - 1, 0, -1):
        i = np.uint64(signed)
        for f in lanes(signed + 1):
            row = load(gram, i, f)
            for n in range(size - 1 - signed):  # the row just finished comes last
                j = np.uint64(size - 1 - n)
                row -= gram[j, i] * load(gram, j, f)
            store(gram, i, f, row)
        # The pivot can't be below the prior's precision, though rounding may say so.
        pivot = np.sqrt(max(gram[i, i], floor[i] * strength))
        scale = np.float32(1) / pivot
        for f in lanes(signed + 1):
            store(gram, i, f, scale * load(gram, i, f))
        gram[i, i] = scale


@kernel
def solve_rows(
    first: int,
    last: int,
    offset: int,
    ratings: Ratings,
    prior: tuple[Array, Array, Array, Array],
    noise: Array,
    roots: Array,
    vectors: Array,
    size: int,
    reach: float,
) -> None:
    """Solve for `vectors[offset + row]`, whole, for each row from `first` to `last`.

    ratings: each row's start; each rating's one or two other vectors, and its target.
    prior: each row's mean; each column's precision; each row's factor on it; a Gram matrix to add.
    A rating's weight is the square of the product of its roots. `noise` may be empty.
    """
    starts = ratings[0]
    means, precision, strengths, shared_gram = prior
    width = vectors.shape[1]
    memory = np.zeros((width + BATCH + 1) * width + LINE, np.float32)
    aligned = memory[(64 - np.int64(memory.ctypes.data % 64)) // 4 :]
    gram = aligned[: width * width].reshape(width, width)
    batch = aligned[width * width : (width + BATCH) * width].reshape(BATCH, width)
    solution = np.zeros(width, np.float32)
    for row in range(first, last):
        own, end = offset + row, starts[row + 1]
        for i in range(size + 7 & ~7):
            for f in lanes(i + 1):
                store(gram, i, f, load(shared_gram, i, f))
        for start in range(starts[row], end, BATCH):
            count = min(BATCH, end - start)
            _gather(batch, start, count, own, ratings, roots, vectors)
            _add_gram(gram, batch, count, size)
        for i in range(1, size):
            ridge = precision[i] * strengths[row]
            gram[i, i] += ridge
            gram[i, 0] += ridge * means[row, i]
        _eliminate(gram, size, precision, strengths[row])
        if len(noise):
            for i in range(1, size):
                gram[i, 0] += noise[row, i]
        for i in range(1, size):
            value, lower = gram[i, 0], gram[i]
            for j in range(np.uint64(1), np.uint64(i)):
                value -= lower[j] * solution[j]
            solution[i] = value * lower[i]
        for i in range(1, size):
            vectors[own, i] += np.float32(reach) * (solution[i] - vectors[own, i])


@kernel
def subtract_scores(
    first: int,
    last: int,
    starts: Array,
    partners: Array,
    targets: Array,
    vectors: Array,
    out: Array,
) -> float:
    """The residuals of the users from `first` to `last`, and the sum of their squares."""
    squares = 0.0
    for user in range(first, last):
        for r in entries(starts, user):
            a = partners[r, 0]
            score = vectors[user, BIAS] + vectors[a, BIAS] + _dot(vectors, user, a)
            if partners.shape[1] == 2:
                b = partners[r, 1]
                score += vectors[b, BIAS] + _dot(vectors, user, b) + _dot(vectors, a, b)
            out[r] = targets[r] - score
            squares += out[r] * out[r]
    return squares


@kernel
def regress_columns(
    table: tuple[Array, Array, Array],
    strengths: Array,
    groups: Array,
    group_precision: Array,
    own_precision: Array,
    noise: Array,
    weights: Array,
    deviations: Array,
    size: int,
    reach: float,
) -> None:
    """One pass over the features that explain a block's vectors, all factors at once.

    `table` is by column. `deviations`, the vectors less what the features explain, is kept so.
    """
    starts, rows, values = table
    width = weights.shape[1]
    sums, change = np.zeros((1, width), np.float32), np.zeros((1, width), np.float32)
    for j in range(len(weights)):
        curvature = np.float32(0)
        for f in lanes(width):
            summed, curvature = splat(0), np.float32(0)
            for n in entries(starts, j):
                pull = values[n] * strengths[rows[n]]
                summed += pull * load(deviations, rows[n], f)
                curvature += pull * values[n]
            store(sums, 0, f, summed)
        for i in range(1, size):
            precision = own_precision[i] * curvature + group_precision[groups[j], i]
            drawn = own_precision[i] * (sums[0, i] + curvature * weights[j, i]) / precision
            if len(noise):
                drawn += noise[j, i] / np.sqrt(precision)
            change[0, i] = reach * (drawn - weights[j, i])
            weights[j, i] += change[0, i]
        for n in entries(starts, j):
            row, x = rows[n], values[n]
            for f in lanes(width):
                store(deviations, row, f, load(deviations, row, f) - x * load(change, 0, f))


@kernel
def draw_biases(
    first: int,
    last: int,
    starts: Array,
    weights: Array,
    precision: float,
    noise: Array,
    bias: Array,
    residuals: Array,
    targets: Array,
    reach: float,
) -> None:
    """For a block without factors, whose row `first + n` has a run of ratings and `noise[n]`."""
    for row in range(first, last):
        pull, curvature = np.float32(0), np.float32(0)
        for r in entries(starts, row):
            pull += weights[r] * residuals[r]
            curvature += weights[r]
        variance = np.float32(1) / (curvature + np.float32(precision))
        drawn = (pull + curvature * bias[row]) * variance + noise[row - first] * np.sqrt(variance)
        change = np.float32(reach * (drawn - bias[row]))
        bias[row] += change
        for r in entries(starts, row):
            residuals[r] -= change
            targets[r] -= change


@kernel
def weighted_squares(
    first: int,
    last: int,
    starts: Array,
    partners: Array,
    roots: Array,
    residuals: Array,
    out: Array,
) -> None:
    """Add each weighted squared residual of these users to its user's and its item's sum."""
    for user in range(first, last):
        own = 0.0
        for r in entries(starts, user):
            scaled = roots[user] * roots[partners[r, 0]] * residuals[r]
            own += scaled * scaled
            out[partners[r, 0]] += scaled * scaled
        out[user] += own


@kernel
def rating_weights(
    first: int, last: int, starts: Array, partners: Array, roots: Array, out: Array
) -> None:
    for user in range(first, last):
        for r in entries(starts, user):
            root = roots[user] * roots[partners[r, 0]]
            out[r] = root * root
