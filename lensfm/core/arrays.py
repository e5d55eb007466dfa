"""Sorting and searching integer arrays, and a small sparse matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# The row of an id or context that is not known. A table of embeddings ends with a row for it.
UNKNOWN = -1


@dataclass(frozen=True)
class Csr:
    """A CSR matrix: row n has the columns `indices[indptr[n]:indptr[n + 1]]`.

    Using a saved model needs no more than this, and so is spared the import of SciPy.
    """

    indptr: Array
    indices: Array
    data: Array | None = None  # the entries' values, unless it is only a pattern

    @staticmethod
    def from_lists(rows: Sequence[Sequence[int]]) -> "Csr":
        indices = np.fromiter(chain.from_iterable(rows), np.int32)
        return Csr(indptr_of(np.fromiter(map(len, rows), np.int64)), indices)

    @staticmethod
    def from_pairs(row: Array, column: Array, n_rows: int) -> "Csr":
        """Group (row, column) pairs by row, with each row's columns sorted."""
        pairs, bits = sorted_pairs(row, column)
        firsts = np.arange(min(n_rows, int(row.max(initial=0)) + 1), dtype=pairs.dtype) << bits
        indptr = np.full(n_rows + 1, len(pairs))
        indptr[: len(firsts)] = np.searchsorted(pairs, firsts)
        pairs &= (1 << bits) - 1
        return Csr(indptr, pairs.astype(np.int32))

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @property
    def sizes(self) -> Array:
        return np.diff(self.indptr)

    @property
    def entry_rows(self) -> Array:
        """The row of each entry, as in the COO format."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.sizes)

    def entries_of(self, rows: Array) -> tuple[Array, Array | slice]:
        """Return the `indptr` of these rows, and where their entries are. UNKNOWN has none."""
        if len(rows) and rows[0] != UNKNOWN and np.all(np.diff(rows) == 1):
            indptr = self.indptr[rows[0] : rows[-1] + 2]
            return indptr - indptr[0], slice(indptr[0], indptr[-1])
        sizes = np.where(rows == UNKNOWN, 0, self.indptr[rows + 1] - self.indptr[rows])
        indptr = indptr_of(sizes)
        return indptr, np.arange(indptr[-1]) + np.repeat(self.indptr[rows] - indptr[:-1], sizes)

    def take(self, rows: Array) -> "Csr":
        indptr, entries = self.entries_of(rows)
        return Csr(indptr, self.indices[entries], None if self.data is None else self.data[entries])

    def map_columns(self, new_column: Array) -> "Csr":
        """Replace column j by `new_column[j]`, and drop the entries that become UNKNOWN."""
        indices = new_column[self.indices].astype(np.int32)
        return Csr(self.indptr, indices, self.data).keep(indices != UNKNOWN)

    def keep(self, entries: Array) -> "Csr":
        """Return the matrix with only the entries in this mask."""
        data = None if self.data is None else self.data[entries]
        return Csr(indptr_of(entries)[self.indptr], self.indices[entries], data)

    def with_unit_rows(self, counts: Array | None = None) -> "Csr":
        """Give each of a row's n entries the value 1 / sqrt(n), with `counts` for n if given."""
        values = unit_value(self.sizes if counts is None else counts)
        return Csr(self.indptr, self.indices, np.repeat(values, self.sizes))

    def append(self, more: "Csr") -> "Csr":
        """Return these rows followed by those of `more`."""
        indptr = np.concatenate([self.indptr, self.indptr[-1] + more.indptr[1:]])
        data = None if self.data is None or more.data is None else np.append(self.data, more.data)
        return Csr(indptr, np.concatenate([self.indices, more.indices]), data)


def unit_value(counts: Array) -> Array:
    """Return 1 / sqrt(n): the value that gives a row of n equal features a length of 1."""
    return np.asarray(np.maximum(counts, 1).astype(np.float32) ** -0.5)


def dot(left: Array, right: Array) -> Array:
    """Return the inner products along the last axis."""
    return np.asarray(np.einsum("...k,...k->...", left, right))


def indptr_of(sizes: Array) -> Array:
    """Return the CSR `indptr` of rows with these numbers of entries."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def positions_of(rows: Array, length: int) -> Array:
    """Return, for each of range(length), its position in `rows`, or UNKNOWN."""
    positions = np.full(length, UNKNOWN, np.int32)
    positions[rows] = np.arange(len(rows))
    return positions


def find(keys: Array, wanted: Array) -> Array:
    """Return the position of each wanted key among sorted keys, or UNKNOWN."""
    if not len(keys):
        return np.full(len(wanted), UNKNOWN)
    order = np.argsort(wanted)  # searching in order spares cache misses
    places = np.empty(len(wanted), np.int64)
    places[order] = np.searchsorted(keys, wanted[order]).clip(max=len(keys) - 1)
    return np.where(keys[places] == wanted, places, UNKNOWN)


def sorted_pairs(high: Array, low: Array) -> tuple[Array, int]:
    """Pack each pair as `high << bits | low`, and return them sorted, with `bits`.

    NumPy sorts values far faster than it sorts indices.
    """
    bits = int(low.max(initial=0)).bit_length()
    narrow = int(high.max(initial=0)).bit_length() + bits < 32
    pairs: Array = high.astype(np.int32 if narrow else np.int64)
    pairs <<= bits
    pairs |= low
    pairs.sort()
    return pairs, bits


def stable_order(keys: Array) -> Array:
    """Return a stable argsort of integers."""
    if np.all(keys[1:] >= keys[:-1]):
        return np.arange(len(keys))
    shifted = keys - keys.min()
    if int(shifted.max(initial=0)).bit_length() + len(keys).bit_length() > 63:
        return np.argsort(keys, kind="stable")
    pairs, bits = sorted_pairs(shifted, np.arange(len(keys), dtype=np.int32))
    pairs &= (1 << bits) - 1
    return pairs


def rank_in_group(group: Array, order: Array) -> Array:
    """Return, for each element, how many of its group come before it in `order`."""
    order = order[stable_order(group[order])]
    sizes = np.bincount(group)
    ranks = np.empty(len(group), np.int32)
    ranks[order] = np.arange(len(group)) - np.repeat(indptr_of(sizes)[:-1], sizes)
    return ranks


def with_rows(table: Array, rows: Array, values: Array, n_rows: int | None = None) -> Array:
    """Return a copy of a table's first `n_rows`, by default all, with `values` in these rows.

    It grows to hold them. The table's last row, which stands for UNKNOWN, stays last.
    """
    kept = table[:UNKNOWN][:n_rows]
    added = max(0, int(rows.max(initial=0)) + 1 - len(kept))
    grown = np.concatenate([kept, np.repeat(table[UNKNOWN:], added + 1, axis=0)])
    grown[rows] = values
    return grown
