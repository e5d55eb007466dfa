"""Stochastic gradient steps.

Column j has `factors[j]`, and `scalars[j]`: its bias, its two rates, and the share of its weights
that is kept at an update. Each kernel is compiled once, with copies for the commonest widths.
"""

import numpy as np

from lensfm.core.arrays import Array
from lensfm.solvers.jit import entries, inline, kernel
from lensfm.solvers.simd import lanes, load, splat, store, total

BIAS, BIAS_RATE, RATE, KEEP = range(4)
Csr = tuple[Array, Array, Array]


@kernel
def sort_into_cells(
    first: Array, second: Array, first_cell: Array, second_cell: Array, cells: int
) -> tuple[Array, Array]:
    """The ratings by cell, `first_cell[first] + second_cell[second]`, and each cell's start."""
    starts = np.zeros(cells + 1, np.uint64)
    for r in range(len(first)):
        starts[first_cell[first[r]] + second_cell[second[r]] + np.uint32(1)] += np.uint64(1)
    for cell in range(cells):
        starts[cell + 1] += starts[cell]
    free = starts.copy()
    order = np.empty(len(first), np.uint32)
    for r in range(len(first)):
        cell = first_cell[first[r]] + second_cell[second[r]]
        order[free[cell]] = r
        free[cell] += np.uint64(1)
    return order, starts


@kernel
def shuffle_cells(order: Array, starts: Array, seed: int) -> None:
    """Fisher-Yates, on the high bits of Knuth's linear congruential generator."""
    state = np.uint64(seed)
    for cell in range(len(starts) - 1):
        first = starts[cell]
        for r in entries(starts, cell):
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            other = first + ((state >> np.uint64(32)) * (r - first + np.uint64(1)) >> np.uint64(32))
            order[r], order[other] = order[other], order[r]


@inline
def _mf_steps(rows: Array, targets: Array, scalars: Array, factors: Array) -> float:
    squared_error, width = np.float32(0), factors.shape[1]
    for r in range(len(targets)):
        u, i = rows[r, 0], rows[r, 1]
        products = splat(0)
        for f in lanes(width):
            products += load(factors, u, f) * load(factors, i, f)
        error = targets[r] - scalars[u, BIAS] - scalars[i, BIAS] - total(products)
        squared_error += error * error
        keep_u, keep_i = scalars[u, KEEP], scalars[i, KEEP]
        pull_u, pull_i = scalars[u, RATE] * error, scalars[i, RATE] * error
        scalars[u, BIAS] = keep_u * scalars[u, BIAS] + scalars[u, BIAS_RATE] * error
        scalars[i, BIAS] = keep_i * scalars[i, BIAS] + scalars[i, BIAS_RATE] * error
        for f in lanes(width):
            p, q = load(factors, u, f), load(factors, i, f)
            store(factors, u, f, keep_u * p + pull_u * q)
            store(factors, i, f, keep_i * q + pull_i * p)
    return float(squared_error)


@kernel
def mf_steps(rows: Array, targets: Array, scalars: Array, factors: Array) -> float:
    """`fm_steps` for ratings that have just the two columns in `rows`, of value 1."""
    width = factors.shape[1]
    if rows.shape[1] == 2 and scalars.shape[1] == 4:  # so that the strides are constants too
        if width == 16:
            return _mf_steps(rows, targets, scalars, factors)
        if width == 32:
            return _mf_steps(rows, targets, scalars, factors)
    return _mf_steps(rows, targets, scalars, factors)


@inline
def _fm_steps(
    rows: Array,
    targets: Array,
    table: Csr,
    factor_blocks: int,
    inner_pairs: bool,
    scalars: Array,
    factors: Array,
    sums: Array,
) -> float:
    starts, columns, values = table
    width = factors.shape[1]
    squared_error = 0.0
    for r in range(len(targets)):
        error, pairs = targets[r], splat(0)
        for block in range(rows.shape[1]):
            for n in entries(starts, rows[r, block]):
                error -= values[n] * scalars[columns[n], BIAS]
        for f in lanes(width):
            everything = splat(0)
            for block in range(factor_blocks):
                part, inside = splat(0), splat(0)
                for n in entries(starts, rows[r, block]):
                    term = values[n] * load(factors, columns[n], f)
                    inside += part * term
                    part += term
                pairs += everything * part + inside if inner_pairs else everything * part
                everything += part
                store(sums, block, f, part)
            store(sums, factor_blocks, f, everything)
        error -= total(pairs)
        squared_error += error * error
        for block in range(rows.shape[1]):
            for n in entries(starts, rows[r, block]):
                j, x = columns[n], values[n]
                keep, pull = scalars[j, KEEP], scalars[j, RATE] * x * error
                scalars[j, BIAS] = keep * scalars[j, BIAS] + scalars[j, BIAS_RATE] * x * error
                if block < factor_blocks:
                    for f in lanes(width):
                        own = load(factors, j, f)
                        apart = x * own if inner_pairs else load(sums, block, f)
                        others = load(sums, factor_blocks, f) - apart
                        store(factors, j, f, keep * own + pull * others)
    return squared_error


@kernel
def fm_steps(
    rows: Array,
    targets: Array,
    table: Csr,
    factor_blocks: int,
    inner_pairs: bool,
    scalars: Array,
    factors: Array,
) -> float:
    """Rating r has the features in the rows `rows[r]` of `table`, one row for each block.

    Only the first `factor_blocks` blocks have factors. Returns the sum of squared errors.
    """
    sums = np.zeros((factor_blocks + 1, factors.shape[1]), np.float32)  # each block's, then all
    if rows.shape[1] == factor_blocks == 2 and scalars.shape[1] == 4:
        if factors.shape[1] == 16:
            return _fm_steps(
                rows, targets, table, factor_blocks, inner_pairs, scalars, factors, sums
            )
        if factors.shape[1] == 32:
            return _fm_steps(
                rows, targets, table, factor_blocks, inner_pairs, scalars, factors, sums
            )
    return _fm_steps(rows, targets, table, factor_blocks, inner_pairs, scalars, factors, sums)


@kernel
def pool(members: Csr, owner: int, column: int, scalars: Array, factors: Array) -> None:
    """Set `column` to the weighted sum of the columns in row `owner` of `members`."""
    starts, columns, values = members
    bias = np.float32(0)
    for n in entries(starts, owner):
        bias += values[n] * scalars[columns[n], BIAS]
    scalars[column, BIAS] = bias
    for f in lanes(factors.shape[1]):
        summed = splat(0)
        for n in entries(starts, owner):
            summed += values[n] * load(factors, columns[n], f)
        store(factors, column, f, summed)


@kernel
def pooled_steps(
    owners: Array,
    runs: Array,
    members: Csr,
    first_stand_in: int,
    rows: Array,
    targets: Array,
    table: Csr,
    factor_blocks: int,
    inner_pairs: bool,
    scalars: Array,
    factors: Array,
) -> float:
    """`fm_steps` over each owner's run of ratings, in time linear in the ratings.

    One stand-in column takes the steps for all of the owner's history. The history's values have
    unit length, so sharing its change out after the run equals stepping each member each time.
    """
    starts, columns, values = members
    squared_error = 0.0
    before = np.empty((1, factors.shape[1]), np.float32)
    for owner in owners:
        stand_in, first, last = first_stand_in + owner, runs[owner], runs[owner + 1]
        pool(members, owner, stand_in, scalars, factors)
        keep = np.float32(scalars[stand_in, KEEP] ** (last - first))
        bias_before = keep * scalars[stand_in, BIAS]
        for f in lanes(factors.shape[1]):
            store(before, 0, f, keep * load(factors, stand_in, f))
        squared_error += fm_steps(
            rows[first:last],
            targets[first:last],
            table,
            factor_blocks,
            inner_pairs,
            scalars,
            factors,
        )
        bias_change = scalars[stand_in, BIAS] - bias_before
        for n in entries(starts, owner):
            scalars[columns[n], BIAS] = keep * scalars[columns[n], BIAS] + values[n] * bias_change
        for f in lanes(factors.shape[1]):
            change = load(factors, stand_in, f) - load(before, 0, f)
            for n in entries(starts, owner):
                store(
                    factors, columns[n], f, keep * load(factors, columns[n], f) + values[n] * change
                )
    return squared_error
