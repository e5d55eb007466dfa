"""Scores from the likeness of items' attributes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from lensfm.core.arrays import Array, Csr
from lensfm.data.relevance import interpolate
from lensfm.features.entities import Entities
from lensfm.interface.histories import Histories
from lensfm.interface.queries import NewUsers, Queries
from lensfm.interface.scorer import Contribution, Scorer


@dataclass(frozen=True, eq=False)
class ContentModel(Scorer):
    """The score of item i is <p, v_i> / |p|, where the profile p is sum_j x_j v_j over the history.

    v joins the unit vectors of an item's attributes. x_j is the item's preference, times decay^n
    if n events follow it.
    """

    vectors: dict[str, Csr | Array]  # by attribute, each with a row for each item
    preferences: list[list[float]]
    decay: float

    @staticmethod
    def of(
        items: Entities, names: list[str], preferences: list[list[float]], decay: float
    ) -> "ContentModel":
        vectors = {each.name: each.unit_vectors for each in items.attributes if each.name in names}
        return ContentModel(vectors, preferences, decay)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        saved = state["vectors"].items()
        vectors = {name: Csr(**each) if isinstance(each, dict) else each for name, each in saved}
        return replace(cls(**state), vectors=vectors)

    @cached_property
    def _matrices(self) -> list[tuple[Any, Any]]:
        """Each attribute's [items, columns] and its transpose, dense or as SciPy's CSR."""
        from scipy.sparse import csr_array

        def both(own: Csr | Array) -> tuple[Any, Any]:
            if not isinstance(own, Csr):
                return own, own.T
            shape = len(own), int(own.indices.max(initial=0)) + 1
            matrix = csr_array((own.data, own.indices, own.indptr), shape=shape)
            return matrix, csr_array(matrix.T)

        return [both(each) for each in self.vectors.values()]

    def _inputs(self, queries: Queries) -> Histories:
        """Return the histories with x in place of the ratings."""
        history = queries.history if self.decay < 1 else queries.history.distinct()
        x = interpolate(history.values, self.preferences) * history.decayed(self.decay)
        return Histories(history.items, x.astype(np.float32))

    def _profiles(self, inputs: Histories, n_items: int) -> tuple[list[Any], Array]:
        """Return each attribute's part of the profiles, and the profiles' lengths."""
        x = inputs.to_csr(n_items)
        profiles = [x @ matrix for matrix, _ in self._matrices]
        return profiles, np.sqrt(sum((each * each).sum(axis=1) for each in profiles))

    def _products(self, profiles: list[Any]) -> Array:
        """Return the inner products of these profiles with all items."""
        parts = (own @ columns for own, (_, columns) in zip(profiles, self._matrices, strict=True))
        return np.asarray(sum(p if isinstance(p, np.ndarray) else p.toarray() for p in parts))

    def _likeness(self, items: Array) -> Array:
        return self._products([matrix[items] for matrix, _ in self._matrices])

    def score_items(self, queries: Queries) -> Array:
        profiles, lengths = self._profiles(self._inputs(queries), queries.n_items)
        scores = self._products(profiles)
        scores /= np.where(lengths > 0, lengths, 1)[:, None]
        return scores

    def can_personalize(self, queries: Queries) -> Array:
        return queries.has_likes & (self._profiles(self._inputs(queries), queries.n_items)[1] > 0)

    def similarities(self, items: Array) -> Array:
        lengths = np.sqrt(sum((matrix * matrix).sum(axis=1) for matrix, _ in self._matrices))
        with np.errstate(invalid="ignore"):
            return np.asarray(self._likeness(items) / lengths / lengths[items, None])

    def explain(self, query: Queries, item: int) -> list[Contribution]:
        inputs = self._inputs(query)
        ((items, x),), (length,) = inputs, self._profiles(inputs, query.n_items)[1]
        terms = x * self._likeness(np.array([item]))[0, items] / (length or 1)
        labels = map(query.items.label, items.tolist())
        return [Contribution("history", *each) for each in zip(labels, terms.tolist(), strict=True)]

    def fold_in(self, new: NewUsers) -> Scorer:
        return self  # it reads nothing but the history

    def with_items(self, items: Entities, rows: Array) -> Scorer:
        new = ContentModel.of(items, list(self.vectors), self.preferences, self.decay).vectors
        vectors: dict[str, Csr | Array] = {}
        for name, own in self.vectors.items():
            more: Any = new[name]
            source = np.arange(max(len(own), int(rows.max()) + 1))
            source[rows] = len(own) + np.arange(len(rows))
            if isinstance(own, Csr):
                vectors[name] = own.append(more).take(source)
            else:
                vectors[name] = np.vstack([own, more])[source]
        return replace(self, vectors=vectors)
