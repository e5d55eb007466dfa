"""An attribute of users or items as a sparse matrix: categories, and numbers in bins."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array, Csr, positions_of
from lensfm.core.limits import MAX_ATTRIBUTE_VALUES, check_count

# A number is one-hot too: a bin for each value where there are few, else quantile bins.
FEW_NUMBERS = 24
QUANTILE_BINS = 16


@dataclass(frozen=True)
class Attribute:
    """One column of a users or items table, as a sparse matrix of [entities, labels].

    Here the matrix is only a pattern. Texts and vectors, in content.py, give it values.
    """

    name: str
    labels: list[str]
    matrix: Csr
    n_features: int  # labels below this index occur in training, and so have weights
    edges: list[float] | None = None  # between the bins of a number; None for categories
    numbers: Array | None = None  # as they were before binning, with NaN for none

    @staticmethod
    def learn(name: str, values: Sequence[Any]) -> "Attribute":
        """Encode a number, a list of categories or None for each user or item."""
        present = [value for value in values if value is not None]
        if present and isinstance(present[0], float):
            edges = _edges(np.array(present))
            labels = bin_labels(edges)
        else:
            edges, labels = None, sorted(set(chain.from_iterable(present)))
            check_count(len(labels), MAX_ATTRIBUTE_VALUES, f"distinct values of {name!r}")
        return Attribute(name, labels, Csr.from_lists([]), len(labels), edges).encode(values)

    def encode(self, values: Sequence[Any]) -> "Attribute":
        """Encode other users or items in the same columns. New labels are added after those."""
        numbers = None
        if self.edges is not None:
            numbers, names = np.array(values, float), bin_labels(self.edges)
            bins = np.searchsorted(self.edges, numbers, side="right").tolist()
            values = [None if v is None else [names[b]] for v, b in zip(values, bins, strict=True)]
        labels = list(dict.fromkeys(chain(self.labels, *filter(None, values))))
        column = {label: position for position, label in enumerate(labels)}
        matrix = Csr.from_lists([sorted({column[v] for v in each or ()}) for each in values])
        return replace(self, labels=labels, matrix=matrix, numbers=numbers)

    def trained_on(self, n_rows: int) -> "Attribute":
        """Make features of just the labels that the first `n_rows` have, and put those first."""
        trained = np.zeros(len(self.labels), bool)
        trained[self.matrix.indices[: self.matrix.indptr[n_rows]]] = True
        order = np.argsort(~trained, kind="stable")
        matrix = self.matrix.map_columns(positions_of(order, len(order)))
        labels = [self.labels[each] for each in order.tolist()]
        return replace(self, labels=labels, matrix=matrix, n_features=int(trained.sum()))

    @cached_property
    def features(self) -> Csr:
        """The columns that have weights, with their values. Each of n categories is 1/sqrt(n)."""
        trained = self.matrix.keep(self.matrix.indices < self.n_features)
        return trained.with_unit_rows() if trained.data is None else trained

    @property
    def is_content(self) -> bool:
        """Whether it is a text or a vector."""
        return self.matrix.data is not None

    @property
    def unit_vectors(self) -> Csr | Array:
        """The rows, each of length 1 or 0, between which likeness is measured."""
        return self.features

    def sums(self, weights: Array) -> Array:
        """Return the features times their weights, as [rows, width]."""
        own = self.features
        assert own.data is not None
        sums = np.zeros((len(own), weights.shape[1]), np.float32)
        if len(filled := np.flatnonzero(own.sizes)):
            terms = own.data[:, None] * weights[own.indices]
            sums[filled] = np.add.reduceat(terms, own.indptr[filled])
        return sums

    def describe(self, row: int) -> str:
        """Return one row's labels, joined by `|`."""
        return "|".join(self.labels[n] for n in self.matrix.take(np.array([row])).indices)

    def take(self, rows: Array) -> Self:
        numbers = None
        if self.numbers is not None:
            numbers = np.where(rows == UNKNOWN, np.nan, self.numbers[rows])
        return replace(self, matrix=self.matrix.take(rows), numbers=numbers)

    def append(self, more: "Attribute") -> "Attribute":
        """Add the rows of an attribute that `encode` made from this one."""
        numbers = None
        if self.numbers is not None and more.numbers is not None:
            numbers = np.append(self.numbers, more.numbers)
        return replace(more, matrix=self.matrix.append(more.matrix), numbers=numbers)


def _edges(numbers: Array) -> list[float]:
    edges = np.unique(numbers)
    if len(edges) > FEW_NUMBERS:
        shares = np.arange(QUANTILE_BINS) / QUANTILE_BINS
        edges = np.unique(np.append(np.quantile(numbers, shares, method="lower"), edges[1]))
    return edges[1:].tolist()


def bin_labels(edges: list[float]) -> list[str]:
    """Name the bins around these edges, as "[..1)", "[1..2.5)" and "[2.5..)"."""
    bounds = ["", *(repr(edge).removesuffix(".0") for edge in edges), ""]
    return [f"[{low}..{high})" for low, high in pairwise(bounds)]
