"""One vector's regression, solved exactly from its normal equations."""

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.jit import inline
from lensfm.core.simd import lanes, load, splat, store, total
from lensfm.models.fm.kernels.regression import (
    BATCH,
    BIAS_COLUMN,
    Draw,
    RatingsByRow,
    VectorPrior,
    Vectors,
    gather_rows,
    round_up,
)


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
    if in_eights < size:  # a rank that is a multiple of 8 leaves two rows
        i = in_eights
        for f in lanes(i + 1):
            a0, a1, a2, a3 = splat(0), splat(0), splat(0), splat(0)
            a4, a5, a6, a7 = splat(0), splat(0), splat(0), splat(0)
            for n in range(0, count, 4):  # past `count`, the batch is padded with zeros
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


@inline
def solve_vector(
    row: int,
    own: int,
    ratings: RatingsByRow,
    prior: VectorPrior,
    draw: Draw,
    vectors: Vectors,
    batch: Array,
    gram: Array,
    solution: Array,
) -> None:
    """Update the vector of a block's `row`, which is row `own` of all blocks, as a whole.

    With X the rows of `gather_rows`, y their targets, and the prior's precision P and mean m, the
    solution of (X'X + P) w = X'y + Pm is the posterior mean. With X'X + P = L'L, adding standard
    normal noise before the last substitution gives the posterior's covariance, (L'L)^-1.
    """
    values, size = vectors.values, vectors.size
    last, precision_scale = ratings.indptr[row + 1], prior.precision_scales[row]
    for i in range(round_up(size, 8)):
        for f in lanes(i + 1):
            store(gram, i, f, load(prior.shared_gram, i, f))
    for start in range(ratings.indptr[row], last, BATCH):
        count = min(BATCH, last - start)
        gather_rows(batch, start, count, own, ratings, vectors)
        _add_gram(gram, batch, count, size)
    for i in range(BIAS_COLUMN, size):
        ridge = prior.precision[i] * precision_scale
        gram[i, i] += ridge
        gram[i, 0] += ridge * prior.means[row, i]
    _factorize(gram, size, prior.precision, precision_scale)
    if len(draw.noise):
        for i in range(BIAS_COLUMN, size):
            gram[i, 0] += draw.noise[row, i]
    for f in lanes(values.shape[1]):
        store(solution, 0, f, splat(0))
    for i in range(BIAS_COLUMN, size):
        products = splat(0)
        for f in lanes(i):
            products += load(gram, i, f) * load(solution, 0, f)
        solution[0, i] = (gram[i, 0] - total(products)) * gram[i, i]
    for i in range(BIAS_COLUMN, size):
        values[own, i] += np.float32(draw.relaxation) * (solution[0, i] - values[own, i])
