"""A fitted softmax FM, which scores any history without a fit."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array, Csr, with_rows
from lensfm.data.relevance import interpolate
from lensfm.features.entities import Entities
from lensfm.models.base import Contribution, Scorer, cosines, predict_by_query
from lensfm.models.fm.model import dot
from lensfm.models.queries import Histories, NewUsers, Pairs, Queries

TINY = 1e-12


def weighted_sums(rows: Csr, weights: Array, vectors: Array) -> Array:
    """Return sum_e weights[e, k] * vectors[column of e] for each row, as [rows, k, width].

    Rows of equal length are summed in one batched product.
    """
    sums = np.zeros((len(rows), weights.shape[1], vectors.shape[1]), np.float32)
    sizes = rows.sizes
    for size in np.unique(sizes[sizes > 0]).tolist():
        own = np.flatnonzero(sizes == size)
        entries = rows.indptr[own, None] + np.arange(size)
        sums[own] = weights[entries].transpose(0, 2, 1) @ vectors[rows.indices[entries]]
    return sums


def attribute_sums(entities: Entities, name: str, rows: Array, weights: Array) -> Array:
    """Sum one attribute's weights for each row, in which each of n values counts 1 / sqrt(n)."""
    attribute = entities.attribute(name)
    assert attribute
    own = attribute.features.take(rows)
    values = np.repeat(np.maximum(own.sizes, 1) ** np.float32(-0.5), own.sizes)
    return weighted_sums(own, values[:, None].astype(np.float32), weights)[:, 0]


@dataclass(frozen=True, eq=False)
class SoftmaxModel(Scorer):
    """The score of item i is b_i + <h, q_i>, where the query vector h has a fixed length.

    Before it is scaled, h is the sum of the user's attribute vectors, the context's vectors, and
    for each decay d, gate_d * sum_j a_j x_j / |a|. There x_j is the input vector of an item in the
    history, and a_j is its preference times d^n, if n events follow it.
    """

    outputs: Array  # [items + 1, 1 + rank]: b_i and q_i, then the intercept for new items
    inputs: Array  # [items + 1, rank]: x_j
    decays: list[float]
    gates: Array  # [decays, rank]
    preferences: list[list[float]]
    query_length: float
    # The weights by attribute or context column. A context's last row is its average value.
    item_attributes: dict[str, Array]  # [values, 1 + rank], added to that intercept
    user_attributes: dict[str, Array]  # [values, rank]
    contexts: dict[str, Array]
    # An empty history is taken as the average one, and h is then scaled as is typical.
    mean_history: Array
    typical_scale: float

    def _event_weights(self, queries: Queries) -> tuple[Histories, Array]:
        """Return the histories, and each event's a_j / |a| for each decay: [events, decays]."""
        history = queries.history.distinct() if self.decays == [1] else queries.history
        ages, row = history.ages, history.items.entry_rows
        powers = (
            np.array(self.decays, np.float32)
            ** np.arange(ages.max(initial=0) + 1, dtype=np.float32)[:, None]
        )
        weights = interpolate(history.values, self.preferences)[:, None] * powers[ages]
        for column in weights.T:
            column /= np.sqrt(np.bincount(row, np.square(column)) + TINY)[row]
        return history, weights

    def history_vectors(self, queries: Queries) -> Array:
        """Return the history's part of h, before scaling."""
        history, weights = self._event_weights(queries)
        return np.asarray(
            (self.gates * weighted_sums(history.items, weights, self.inputs)).sum(axis=1)
        )

    def _other_vectors(self, queries: Queries) -> dict[str, Array]:
        """Return the part of h, before scaling, of each user attribute and context column."""
        users, unknown = queries.index.users, np.full(len(queries), UNKNOWN)
        parts = {
            n: attribute_sums(users, n, queries.row, w) for n, w in self.user_attributes.items()
        }
        return parts | {n: w[queries.context.get(n, unknown)] for n, w in self.contexts.items()}

    def query_vectors(self, queries: Queries) -> tuple[Array, Array]:
        """Return h before scaling, and the factor that scales it."""
        vectors, is_empty = self.history_vectors(queries), queries.history_sizes == 0
        vectors[is_empty] = self.mean_history
        for part in self._other_vectors(queries).values():
            vectors += part
        scales = self.query_length / np.sqrt(dot(vectors, vectors) + TINY)
        return vectors, np.where(is_empty & bool(self.decays), self.typical_scale, scales).astype(
            np.float32
        )

    def _with_ones(self, queries: Queries) -> Array:
        vectors, scales = self.query_vectors(queries)
        return np.column_stack([np.ones_like(scales), scales[:, None] * vectors])

    @cached_property
    def _output_columns(self) -> Array:
        return np.ascontiguousarray(self.outputs[:UNKNOWN].T)

    def as_product(self, queries: Queries) -> tuple[Array, Array]:
        return self._with_ones(queries), self._output_columns

    def score_items(self, queries: Queries) -> Array:
        return np.asarray(np.matmul(*self.as_product(queries)))

    def predict(self, pairs: Pairs) -> Array:
        def score(queries: Queries, query: Array, item: Array) -> Array:
            return dot(self._with_ones(queries)[query], self.outputs[item])

        return predict_by_query(pairs, 32 * self.outputs.shape[1], score)

    def can_personalize(self, queries: Queries) -> Array:
        by_attributes = queries.has_attributes(self.user_attributes) & (queries.history_sizes == 0)
        return queries.has_likes | by_attributes

    def similar_items(self, item: int) -> Array:
        return cosines(self.outputs[:UNKNOWN, 1:], item)

    def explain(self, query: Queries, item: int) -> list[Contribution]:
        index, vector = query.index, self.query_vectors(query)[1][0] * self.outputs[item, 1:]
        history, weights = self._event_weights(query)
        shares = (weights @ self.gates * self.inputs[history.items.indices]) @ vector
        labels = map(index.items.label, history.items.indices.tolist())
        terms = [
            Contribution("history", *each) for each in zip(labels, shares.tolist(), strict=True)
        ]
        if not terms:
            terms.append(
                Contribution("history", "the average user's", float(self.mean_history @ vector))
            )
        for name, part in self._other_vectors(query).items():
            group, feature = (
                ("context", name)
                if name in self.contexts
                else (name, index.users.values_of(name, query.row[0]))
            )
            terms.append(Contribution(group, feature, float(part[0] @ vector)))
        for name, own in self.item_attributes.items():
            bias = attribute_sums(index.items, name, np.array([item]), own)[0, 0]
            terms.append(Contribution(name, index.items.values_of(name, item), float(bias)))
        from_attributes = sum(
            term.value for term in terms[len(terms) - len(self.item_attributes) :]
        )
        return [
            *terms,
            Contribution("item", "popularity", float(self.outputs[item, 0]) - from_attributes),
        ]

    def fold_in(self, new: NewUsers) -> Scorer:
        return self  # it reads nothing but the user's history and attributes

    def with_items(self, items: Entities, rows: Array) -> Scorer:
        vectors = np.tile(self.outputs[UNKNOWN], (len(items), 1))
        for name, weights in self.item_attributes.items():
            vectors += attribute_sums(items, name, np.arange(len(items)), weights)
        outputs = with_rows(self.outputs, rows, vectors)
        inputs = with_rows(self.inputs, rows, vectors[:, 1:])
        return replace(self, outputs=outputs, inputs=inputs)

    @property
    def ranks_new_items(self) -> bool:
        return bool(self.item_attributes)
