"""Cut a large catalogue into overlapping blocks of items that share users."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lensfm.core.arrays import Array
from lensfm.core.threads import parallel_map

POWER_ITERATIONS = 40


class Block(NamedTuple):
    items: Array  # the block's own items, and then their closest neighbours outside it
    n_own: int


def overlapping_blocks(events: sparse.csr_array, n_own: int, size: int) -> list[Block]:
    """Return blocks of `size` items, such that each item is among the own items of one block.

    `events` is [users, items]. The items are ordered by recursive spectral bisection, as in Wei and
    others (2023), and each block is filled up with the items that its users have most.
    """
    by_item = sparse.csr_array(events.T)
    by_item.data = np.ones(by_item.nnz, np.float32)
    by_item.sum_duplicates()
    by_item.indices, by_item.indptr = sparse.safely_cast_index_arrays(by_item)  # int32 is faster
    user_counts, n_items = np.maximum(by_item.sum(axis=0), 1), by_item.shape[0]

    def block_around(own: Array) -> Block:
        closeness = by_item @ (by_item[own].sum(axis=0) / user_counts)
        closeness[own] = -1
        neighbours = np.argsort(-closeness, kind="stable")[: size - len(own)]
        return Block(np.append(own, neighbours), len(own))

    return parallel_map(block_around, _clusters(by_item, math.ceil(n_items / n_own)))


def shared_items(events: sparse.csr_array, blocks: list[Block], most: int) -> Array:
    """Return the items whose events the blocks would otherwise go through again most often."""
    uses = np.bincount(np.concatenate([block.items for block in blocks]))
    repeated = (uses - 1) * np.bincount(events.indices, minlength=len(uses))
    return np.argsort(-repeated, kind="stable")[: min(most, np.count_nonzero(repeated))]


def _clusters(by_item: sparse.csr_array, n_clusters: int) -> list[Array]:
    """Split the items into clusters of equal size. A part is some items and its share of those."""

    def bisect(part: tuple[Array, int]) -> list[tuple[Array, int]]:
        items, count = part
        if count == 1:
            return [part]
        ordered = items[np.argsort(_fiedler_vector(by_item[items]), kind="stable")]
        cut = len(items) * (count // 2) // count
        return [(ordered[:cut], count // 2), (ordered[cut:], count - count // 2)]

    parts = [(np.arange(by_item.shape[0]), n_clusters)]
    while len(parts) < n_clusters:
        parts = [half for halves in parallel_map(bisect, parts) for half in halves]
    return [items for items, _ in parts]


def _fiedler_vector(by_item: sparse.csr_array) -> Array:
    """Approximate the second eigenvector of the random walk from items to users and back."""
    user_counts, item_counts = np.maximum(by_item.sum(axis=0), 1), by_item.sum(axis=1)
    vector = np.random.default_rng(0).standard_normal(len(item_counts), np.float32)
    for _ in range(POWER_ITERATIONS):
        vector = by_item @ (by_item.T @ vector / user_counts) / item_counts
        vector -= np.average(vector, weights=item_counts)
        vector /= np.abs(vector).max() or 1
    return vector
