"""One vector's regression, by updating one coordinate at a time (Rendle, 2012).

A pass costs O(rank) for each rating, where the normal equations cost O(rank^2). The regression is
held transposed in `columns`, as [width, ratings], with the residuals in place of the targets.
"""

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.jit import LANES, inline
from lensfm.core.simd import lanes, load, splat, store, total, transpose_tile
from lensfm.models.fm.kernels.regression import (
    BATCH,
    BIAS_COLUMN,
    PADDING,
    Draw,
    RatingsByRow,
    VectorPrior,
    Vectors,
    gather_rows,
    round_up,
)

RESIDUALS = 0  # the row of `columns`
# The rows of the scratch array `terms`, which hold for each coordinate the parts of its update.
STEP_SIZE, PRIOR_AND_NOISE, SHARED_PRODUCT = range(3)


@inline
def _gather_columns(
    row: int, own: int, ratings: RatingsByRow, vectors: Vectors, batch: Array, columns: Array
) -> int:
    """Write the transposed regression to `columns`, and return its length with the padding."""
    first = ratings.indptr[row]
    n_ratings = ratings.indptr[row + 1] - first
    for start in range(0, n_ratings, BATCH):
        count = min(BATCH, n_ratings - start)
        gather_rows(batch, first + start, count, own, ratings, vectors)
        for i in range(0, vectors.size, 4):
            for n in range(0, round_up(count, PADDING), 4):
                transpose_tile(batch, n, i, columns, start + n)
    return round_up(n_ratings, PADDING)


@inline
def _subtract_and_multiply(
    columns: Array, length: int, changed: int, change: np.float32, left: int, right: int
) -> np.float32:
    """Take one coordinate's change off the residuals, and then return the product of two rows.

    Both happen in one pass over the ratings, with two sums so that neither waits for the other.
    """
    even, odd = splat(0), splat(0)
    for n in range(0, length, PADDING):
        for m in (n, n + LANES):
            residuals = load(columns, RESIDUALS, m) - change * load(columns, changed, m)
            store(columns, RESIDUALS, m, residuals)
            even, odd = odd, even + load(columns, left, m) * load(columns, right, m)
    return np.float32(total(even + odd))


@inline
def _add_shared_product(terms: Array, shared_gram: Array, i: int, change: np.float32) -> None:
    """Keep `shared_gram @ vector` up to date with a change of coordinate i."""
    if shared_gram[i, i]:  # otherwise the whole row is zero, as it is outside implicit ALS
        for f in lanes(terms.shape[1]):
            product = load(terms, SHARED_PRODUCT, f) + change * load(shared_gram, i, f)
            store(terms, SHARED_PRODUCT, f, product)


@inline
def update_coordinates(
    row: int,
    own: int,
    ratings: RatingsByRow,
    prior: VectorPrior,
    draw: Draw,
    vectors: Vectors,
    batch: Array,
    columns: Array,
    terms: Array,
) -> None:
    """Update the vector of a block's `row`, which is row `own` of all blocks.

    With the column x, the residuals e, the prior's precision p and mean m, and the shared Gram
    matrix G, coordinate i has the conditional variance s = 1 / (x'x + p + G_ii) and the conditional
    mean w_i + s * (x'e + p * (m - w_i) - (Gw)_i). Each in turn takes the step that `Draw` gives.
    """
    values, relaxation = vectors.values, np.float32(draw.relaxation)
    precision_scale = prior.precision_scales[row]
    length = _gather_columns(row, own, ratings, vectors, batch, columns)
    for f in lanes(values.shape[1]):
        store(terms, SHARED_PRODUCT, f, splat(0))
    # Turn the targets into residuals, and compute all that the other updates don't change.
    for i in range(BIAS_COLUMN, vectors.size):
        squares = _subtract_and_multiply(
            columns, length, changed=i, change=values[own, i], left=i, right=i
        )
        _add_shared_product(terms, prior.shared_gram, i, values[own, i])
        ridge = prior.precision[i] * precision_scale
        precision = squares + ridge + prior.shared_gram[i, i]
        terms[STEP_SIZE, i] = relaxation / precision
        terms[PRIOR_AND_NOISE, i] = ridge * (prior.means[row, i] - values[own, i])
        if len(draw.noise):
            terms[PRIOR_AND_NOISE, i] += draw.noise[row, i] * np.sqrt(precision)
    # A change reaches the residuals in the next coordinate's pass, so the first pass has none.
    changed, change = BIAS_COLUMN, np.float32(0)
    for i in range(BIAS_COLUMN, vectors.size):
        slope = terms[PRIOR_AND_NOISE, i] - terms[SHARED_PRODUCT, i]
        slope += _subtract_and_multiply(columns, length, changed, change, RESIDUALS, i)
        changed, change = i, terms[STEP_SIZE, i] * slope
        values[own, i] += change
        _add_shared_product(terms, prior.shared_gram, i, change)
