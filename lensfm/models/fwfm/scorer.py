"""Scores from a fitted field-weighted FM."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array, dot, with_rows
from lensfm.core.errors import Unsupported
from lensfm.core.threads import parallel_map, serial_blas, slices
from lensfm.features.entities import Entities
from lensfm.interface.queries import NewUsers, Pairs, Queries
from lensfm.interface.scorer import Contribution, Scorer

FLOATS_AT_ONCE = 1 << 18


def _outputs(vectors: Array, pair_weights: Array) -> Array:
    """Return the biases plus sum_{f<g} r_fg <e_f, e_g>, given [examples, fields, 1 + rank]."""
    factors = vectors[..., 1:]
    pairs = np.einsum("nfk,nfk->n", factors, pair_weights @ factors) / 2
    return np.asarray(vectors[..., 0].sum(axis=1) + pairs)


@dataclass(frozen=True, eq=False)
class FieldModel(Scorer):
    """The score is intercept + slope * (sum_f b_f + sum_{f<g} r_fg <e_f, e_g>), over the fields."""

    names: list[str]
    sources: list[str]  # of each field: "user", "item" or "context"
    vectors: list[Array]  # of each field: [rows + 1, 1 + rank], as [b, e]; the last is for UNKNOWN
    pair_weights: Array  # r, symmetric with a zero diagonal
    intercept: float
    slope: float
    item_attributes: dict[str, Array]  # the weights of each one's columns, for new items

    def _gather(self, fields: Array, asked: Pairs | Queries, part: slice) -> Array:
        """Return some fields' vectors for a part of these requests, as [n, fields, 1 + rank]."""
        user = asked.user[part]
        out = np.empty((len(user), len(fields), self.vectors[0].shape[1]), np.float32)
        for position, field in enumerate(fields):
            source, name = self.sources[field], self.names[field]
            if source == "context":
                rows = asked.context[name][part] if name in asked.context else UNKNOWN
            else:
                rows = user if source == "user" else getattr(asked, source)[part]
            out[:, position] = self.vectors[field][rows]
        return out

    def predict(self, pairs: Pairs) -> Array:
        fields = np.arange(len(self.names))
        parts = slices(len(pairs), 1 + FLOATS_AT_ONCE // (len(fields) * self.vectors[0].shape[1]))
        with serial_blas():
            outputs = parallel_map(
                lambda part: _outputs(self._gather(fields, pairs, part), self.pair_weights), parts
            )
        return self.intercept + self.slope * np.concatenate([np.zeros(0), *outputs])

    @cached_property
    def _sides(self) -> tuple[Array, Array]:
        """The numbers of the fields of a query, and of those of an item."""
        is_item = np.array(self.sources) == "item"
        return np.flatnonzero(~is_item), np.flatnonzero(is_item)

    @cached_property
    def _item_columns(self) -> Array:
        """For each item: the factors of its fields, the terms that are its alone, and 1."""
        own = self._sides[1]
        if not len(own):
            raise Unsupported("this model has no feature of the items, so it can't rank them")
        vectors = np.stack([self.vectors[field][:UNKNOWN] for field in own], axis=1)
        alone = _outputs(vectors, self.pair_weights[np.ix_(own, own)])
        factors = vectors[..., 1:].reshape(len(vectors), -1)
        return np.ascontiguousarray(np.column_stack([factors, alone, np.ones_like(alone)]).T)

    def as_product(self, queries: Queries) -> tuple[Array, Array]:
        own, of_items = self._sides
        vectors = self._gather(own, queries, slice(None))
        mixed = self.pair_weights[np.ix_(of_items, own)] @ vectors[..., 1:]
        alone = _outputs(vectors, self.pair_weights[np.ix_(own, own)])
        flat = mixed.reshape(len(queries), len(self._item_columns) - 2)
        rows = np.float32(self.slope) * np.column_stack([flat, np.ones_like(alone), alone])
        rows[:, -1] += self.intercept
        return rows, self._item_columns

    def score_items(self, queries: Queries) -> Array:
        if not len(self._sides[1]):
            return super().score_items(queries)
        return np.asarray(np.matmul(*self.as_product(queries)))

    @property
    def item_factors(self) -> Array:
        return self._item_columns[:-2].T

    def explain(self, query: Queries, item: int) -> list[Contribution]:
        """Give each field its bias, and half of each of its pairs."""
        pair = Pairs(query.row, np.array([item]), None, query.context, query.take)
        (vectors,) = self._gather(np.arange(len(self.names)), pair, slice(None))
        terms = vectors[:, 0] + dot(vectors[:, 1:], self.pair_weights @ vectors[:, 1:]) / 2
        found = [
            Contribution("field", name, self.slope * float(term))
            for name, term in zip(self.names, terms, strict=True)
        ]
        return [*found, Contribution("other", "the mean", self.intercept)]

    def fold_in(self, new: NewUsers) -> Scorer:
        raise Unsupported("a field-weighted FM can't take a new user's rows; fit it again")

    def with_items(self, items: Entities, rows: Array) -> Scorer:
        vectors = list(self.vectors)
        for field in self._sides[1]:
            new, name = vectors[field][UNKNOWN], self.names[field]
            if name in self.item_attributes and (attribute := items.attribute(name)):
                new = attribute.sums(self.item_attributes[name])
            vectors[field] = with_rows(vectors[field], rows, new)
        return replace(self, vectors=vectors)

    @property
    def ranks_new_items(self) -> bool:
        return bool(self.item_attributes)
