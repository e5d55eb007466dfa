"""Lists with at most so many items of a kind: of one attribute's value, or of the user's own."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lensfm.core.arrays import Array, Csr


@dataclass(frozen=True)
class Cap:
    """A list has at most `most` items with each value of an attribute."""

    values: Csr  # of each item
    most: int

    @cached_property
    def items(self) -> Csr:
        """The items that have each value."""
        n_values = int(self.values.indices.max(initial=0)) + 1
        return Csr.from_pairs(self.values.indices, self.values.entry_rows, n_values)


def capped_top_k(
    scores: Array, k: int, caps: Sequence[Cap], own: Csr | None, most_own: int | None
) -> tuple[Array, Array]:
    """Fill each row's list in the order of its scores, passing over what would break a cap.

    Returns the columns and their scores, which are -inf where too few are left. `own` has each
    row's distinct items, of which `most_own` may be listed. `scores` is overwritten.
    """
    rows = np.arange(len(scores))
    top, top_scores = np.empty((len(rows), k), int), np.empty((len(rows), k), np.float32)
    counts = [np.zeros((len(rows), len(cap.items)), np.int32) for cap in caps]
    own_left = np.full(len(rows), k if most_own is None else most_own)

    def close(which: Array, items: Csr) -> None:
        scores[which[items.entry_rows], items.indices] = -np.inf

    for place in range(k):
        if own is not None:
            is_full = own_left == 0
            close(rows[is_full], own.take(rows[is_full]))
            own_left[is_full] = -1
        top[:, place] = best = scores.argmax(axis=1)
        top_scores[:, place] = scores[rows, best]
        scores[rows, best] = -np.inf
        if own is not None:
            owner = own.entry_rows
            own_left[owner[own.indices == best[owner]]] -= 1
        for cap, count in zip(caps, counts, strict=True):
            values = cap.values.take(best)
            row, value = values.entry_rows, values.indices
            count[row, value] += 1
            is_full = count[row, value] == cap.most
            close(row[is_full], cap.items.take(value[is_full]))
    return top, top_scores
