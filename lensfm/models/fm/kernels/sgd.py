"""Stochastic gradient steps on the squared error or the logistic loss.

Each kernel is compiled once for all ranks. Its branches on the width make the compiler emit copies
with unrolled loops for the commonest ones.
"""

from typing import Any, NamedTuple

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.jit import SparseRows, entries, inline, kernel, random_below
from lensfm.core.simd import lanes, load, prefetch_ahead, splat, store, total

# The columns of `Parameters.scalars`. An update multiplies the old weights by WEIGHT_DECAY.
BIAS, BIAS_RATE, RATE, WEIGHT_DECAY = range(4)


class Link(NamedTuple):
    """For labels, the probability is the sigmoid of `intercept + scale * output`."""

    is_logistic: bool
    intercept: np.float32
    scale: np.float32


class Parameters(NamedTuple):
    """The weights and learning rates of each column of the design matrix."""

    scalars: Array  # [columns, 4], side by side so that an update reads one cache line
    factors: Array  # [columns, padded rank]
    link: Link


class Design(NamedTuple):
    """A rating names one row of `table` for each block, and has the features of those rows."""

    table: SparseRows
    factor_blocks: int  # the blocks after these have biases alone
    within_block_pairs: bool


class ImplicitSums(NamedTuple):
    """Each user's history, or each item's audience, and where its sum is kept."""

    members: SparseRows  # [owners, columns], with rows of unit length
    first_column: int  # column `first_column + owner` holds the sum of the owner's members


class Replicas(NamedTuple):
    """Private copies of shared columns, which threads update without a race."""

    copies: SparseRows  # for each shared column: its copies, and each one's share in the merge
    columns: Array  # the shared columns


@kernel
def sort_into_blocks(
    user: Array, item: Array, user_part: Array, item_part: Array, n_blocks: int
) -> tuple[Array, Array]:
    """Sort the ratings by `user_part[user] + item_part[item]`; return the order and `indptr`."""
    indptr = np.zeros(n_blocks + 1, np.uint64)
    for r in range(len(user)):
        indptr[user_part[user[r]] + item_part[item[r]] + np.uint32(1)] += np.uint64(1)
    for block in range(n_blocks):
        indptr[block + 1] += indptr[block]
    free = indptr.copy()
    order = np.empty(len(user), np.uint32)
    for r in range(len(user)):
        block = user_part[user[r]] + item_part[item[r]]
        order[free[block]] = r
        free[block] += np.uint64(1)
    return order, indptr


@kernel
def shuffle_blocks(order: Array, indptr: Array, seed: int) -> None:
    """Shuffle the ratings inside each block, by the Fisher-Yates algorithm."""
    state = np.uint64(seed)
    for block in range(len(indptr) - 1):
        first = indptr[block]
        for r in entries(indptr, block):
            state, step = random_below(state, r - first + np.uint64(1))
            order[r], order[first + step] = order[first + step], order[r]


@inline
def _error_and_loss(target: np.float32, output: np.float32, link: Link) -> tuple[Any, Any]:
    """Return minus the gradient by the output, and the squared error or the logistic loss."""
    if not link.is_logistic:
        return target - output, (target - output) * (target - output)
    one = np.float32(1)
    error = target - one / (one + np.exp(-link.intercept - link.scale * output))
    return link.scale * error, -np.log(max(one - abs(error), np.float32(1e-7)))


@inline
def _step_bias(scalars: Array, column: int, error: np.float32) -> None:
    decayed = scalars[column, WEIGHT_DECAY] * scalars[column, BIAS]
    scalars[column, BIAS] = decayed + scalars[column, BIAS_RATE] * error


@inline
def _mf_steps(rows: Array, targets: Array, scalars: Array, factors: Array, link: Link) -> float:
    losses, width = np.float32(0), factors.shape[1]
    for r in range(len(targets)):
        u, i = rows[r, 0], rows[r, 1]
        products = splat(0)
        for f in lanes(width):
            products += load(factors, u, f) * load(factors, i, f)
        output = scalars[u, BIAS] + scalars[i, BIAS] + total(products)
        error, loss = _error_and_loss(targets[r], output, link)
        losses += loss
        decay_u, decay_i = scalars[u, WEIGHT_DECAY], scalars[i, WEIGHT_DECAY]
        step_u, step_i = scalars[u, RATE] * error, scalars[i, RATE] * error
        _step_bias(scalars, u, error)
        _step_bias(scalars, i, error)
        for f in lanes(width):
            p, q = load(factors, u, f), load(factors, i, f)
            store(factors, u, f, decay_u * p + step_u * q)
            store(factors, i, f, decay_i * q + step_i * p)
    return float(losses)


@kernel
def mf_steps(rows: Array, targets: Array, parameters: Parameters) -> float:
    """Do `fm_steps` for ratings that have just the two columns in `rows`, each of value 1."""
    scalars, factors, link = parameters
    # Inside this, the strides and the link are constants too.
    if rows.shape[1] == 2 and scalars.shape[1] == 4 and not link.is_logistic:
        if factors.shape[1] == 16:
            return _mf_steps(rows, targets, scalars, factors, link)
        if factors.shape[1] == 32:
            return _mf_steps(rows, targets, scalars, factors, link)
    return _mf_steps(rows, targets, scalars, factors, link)


@inline
def _fm_steps(
    rows: Array,
    targets: Array,
    design: Design,
    scalars: Array,
    factors: Array,
    link: Link,
    sums: Array,
) -> float:
    (indptr, columns, values), factor_blocks, within_block_pairs = design
    width = factors.shape[1]
    losses = 0.0
    for r in range(len(targets)):
        output, pairs = np.float32(0), splat(0)
        for block in range(rows.shape[1]):
            for n in entries(indptr, rows[r, block]):
                output += values[n] * scalars[columns[n], BIAS]
        for f in lanes(width):
            row_sum = splat(0)
            for block in range(factor_blocks):
                block_sum, within = splat(0), splat(0)
                for n in entries(indptr, rows[r, block]):
                    term = values[n] * load(factors, columns[n], f)
                    within += block_sum * term
                    block_sum += term
                pairs += row_sum * block_sum + within if within_block_pairs else row_sum * block_sum
                row_sum += block_sum
                store(sums, block, f, block_sum)
            store(sums, factor_blocks, f, row_sum)
        error, loss = _error_and_loss(targets[r], output + total(pairs), link)
        losses += loss
        for block in range(rows.shape[1]):
            for n in entries(indptr, rows[r, block]):
                j, x = columns[n], values[n]
                decay, step = scalars[j, WEIGHT_DECAY], scalars[j, RATE] * x * error
                scalars[j, BIAS] = decay * scalars[j, BIAS] + scalars[j, BIAS_RATE] * x * error
                if block < factor_blocks:
                    for f in lanes(width):
                        own = load(factors, j, f)
                        unpaired = x * own if within_block_pairs else load(sums, block, f)
                        gradient = load(sums, factor_blocks, f) - unpaired
                        store(factors, j, f, decay * own + step * gradient)
    return losses


@kernel
def fm_steps(rows: Array, targets: Array, design: Design, parameters: Parameters) -> float:
    """Take one step for each rating in turn, and return the sum of their losses."""
    scalars, factors, link = parameters
    # Each block's sum of factors, and then the sum of them all.
    sums = np.zeros((design.factor_blocks + 1, factors.shape[1]), np.float32)
    if rows.shape[1] == design.factor_blocks == 2 and scalars.shape[1] == 4:
        if factors.shape[1] == 16:
            return _fm_steps(rows, targets, design, scalars, factors, link, sums)
        if factors.shape[1] == 32:
            return _fm_steps(rows, targets, design, scalars, factors, link, sums)
    return _fm_steps(rows, targets, design, scalars, factors, link, sums)


@inline
def _svdpp_steps(
    u: int, z: int, rows: Array, targets: Array, scalars: Array, factors: Array, link: Link
) -> float:
    """Do `fm_steps` for one user, whose only columns are their id u and their implicit sum z."""
    losses, width = np.float32(0), factors.shape[1]
    decay_u, decay_z = scalars[u, WEIGHT_DECAY], scalars[z, WEIGHT_DECAY]
    for r in range(len(targets)):
        i, products = rows[r, 1], splat(0)
        prefetch_ahead(factors, rows[:, 1], r)
        for f in lanes(width):
            products += (load(factors, u, f) + load(factors, z, f)) * load(factors, i, f)
        output = scalars[i, BIAS] + scalars[u, BIAS] + scalars[z, BIAS] + total(products)
        error, loss = _error_and_loss(targets[r], output, link)
        losses += loss
        decay_i, step_i = scalars[i, WEIGHT_DECAY], scalars[i, RATE] * error
        rate_u, rate_z = scalars[u, RATE], scalars[z, RATE]
        for f in lanes(width):
            p, y, q = load(factors, u, f), load(factors, z, f), load(factors, i, f)
            store(factors, u, f, decay_u * p + error * (rate_u * q))
            store(factors, z, f, decay_z * y + error * (rate_z * q))
            store(factors, i, f, decay_i * q + step_i * (p + y))
        _step_bias(scalars, u, error)
        _step_bias(scalars, z, error)
        _step_bias(scalars, i, error)
    return float(losses)


@inline
def _sum_members(sums: ImplicitSums, owner: int, scalars: Array, factors: Array) -> None:
    (indptr, columns, values), column = sums.members, sums.first_column + owner
    bias = np.float32(0)
    for f in lanes(factors.shape[1]):
        store(factors, column, f, splat(0))
    for n in entries(indptr, owner):
        member, x = columns[n], values[n]
        bias += x * scalars[member, BIAS]
        for f in lanes(factors.shape[1]):
            store(factors, column, f, load(factors, column, f) + x * load(factors, member, f))
    scalars[column, BIAS] = bias


@kernel
def refresh_sums(sums: ImplicitSums, parameters: Parameters) -> None:
    """Set every owner's implicit sum to the weighted sum of its members' weights."""
    for owner in range(len(sums.members.indptr) - 1):
        _sum_members(sums, owner, parameters.scalars, parameters.factors)


@inline
def _spread_change(
    sums: ImplicitSums,
    owner: int,
    decay: np.float32,
    before: Array,
    bias_before: np.float32,
    scalars: Array,
    factors: Array,
) -> None:
    """Give each member its share of what the steps added to the owner's sum, and decay it."""
    (indptr, columns, values), column = sums.members, sums.first_column + owner
    bias_change = scalars[column, BIAS] - decay * bias_before
    change = before  # which is not needed again
    for f in lanes(factors.shape[1]):
        store(change, 0, f, load(factors, column, f) - decay * load(before, 0, f))
    for n in entries(indptr, owner):
        member, x = columns[n], values[n]
        scalars[member, BIAS] = decay * scalars[member, BIAS] + x * bias_change
        for f in lanes(factors.shape[1]):
            store(factors, member, f, decay * load(factors, member, f) + x * load(change, 0, f))


@inline
def _implicit_steps(
    owners: Array,
    indptr: Array,
    rows: Array,
    targets: Array,
    sums: ImplicitSums,
    design: Design | None,
    scalars: Array,
    factors: Array,
    link: Link,
    before: Array,
) -> float:
    losses = 0.0
    for owner in owners:
        column, own = sums.first_column + owner, slice(indptr[owner], indptr[owner + 1])
        _sum_members(sums, owner, scalars, factors)
        bias_before = scalars[column, BIAS]
        for f in lanes(factors.shape[1]):
            store(before, 0, f, load(factors, column, f))
        if design is None:
            losses += _svdpp_steps(owner, column, rows[own], targets[own], scalars, factors, link)
        else:
            losses += fm_steps(rows[own], targets[own], design, Parameters(scalars, factors, link))
        decay = np.float32(scalars[column, WEIGHT_DECAY] ** (own.stop - own.start))
        _spread_change(sums, owner, decay, before, bias_before, scalars, factors)
    return losses


@kernel
def implicit_steps(
    owners: Array,
    indptr: Array,
    rows: Array,
    targets: Array,
    sums: ImplicitSums,
    design: Design | None,
    parameters: Parameters,
) -> float:
    """Do `fm_steps` over each owner's ratings, in time that is linear in the ratings.

    The implicit sum takes the steps in place of the whole history. The history's values have unit
    length, so sharing out its change afterwards equals stepping each member at each rating.
    Without a `design` the model is plain SVD++, and `rows` has each rating's two id columns.
    """
    scalars, factors, link = parameters
    before = np.empty((1, factors.shape[1]), np.float32)
    if factors.shape[1] == 32 and scalars.shape[1] == 4:
        return _implicit_steps(
            owners, indptr, rows, targets, sums, design, scalars, factors, link, before
        )
    return _implicit_steps(
        owners, indptr, rows, targets, sums, design, scalars, factors, link, before
    )


@kernel
def merge_replicas(replicas: Replicas, parameters: Parameters) -> None:
    """Add each copy's share of its change to the shared column, and reset the copies to that."""
    (indptr, copies, shares), (scalars, factors, _) = replicas.copies, parameters
    for row, column in enumerate(replicas.columns):
        bias = scalars[column, BIAS]
        for n in entries(indptr, row):
            bias += shares[n] * (scalars[copies[n], BIAS] - scalars[column, BIAS])
        scalars[column, BIAS] = bias
        for n in entries(indptr, row):
            scalars[copies[n], BIAS] = bias
        for f in lanes(factors.shape[1]):
            merged = old = load(factors, column, f)
            for n in entries(indptr, row):
                merged += shares[n] * (load(factors, copies[n], f) - old)
            store(factors, column, f, merged)
            for n in entries(indptr, row):
                store(factors, copies[n], f, merged)
