"""A fitted softmax FM, which scores any history without a fit."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array, dot, with_rows
from lensfm.core.threads import parallel_map, slices
from lensfm.data.relevance import interpolate
from lensfm.features.entities import Entities
from lensfm.interface.bounds import ProductBounds, ScoreBounds
from lensfm.interface.histories import Histories
from lensfm.interface.queries import ModelIndex, NewUsers, Pairs, Queries
from lensfm.interface.scorer import Contribution, Scorer, predict_by_query
from lensfm.models.fitting.recency_terms import BoundsWithRepeats, RecencyTerms

if TYPE_CHECKING:
    from lensfm.models.softmax.kernels.encoder import Encoded, Encoder, QueryHistories


def ties_of(history: Histories) -> Array:
    """Return True for each event at the time of the one before it."""
    return np.zeros(len(history.values), bool) if history.is_tied is None else history.is_tied


@dataclass(frozen=True, eq=False)
class SoftmaxModel(Scorer):
    """The score of item i is b_i + <h, q_i>, plus the terms of `trend` and `repeat`.

    `encode` in kernels/encoder.py makes the query vector h from the history, the user's attributes
    and the context. That of each known user is kept, so that listing for them needs no Numba.
    """

    outputs: Array  # [items + 1, 1 + rank]: b_i and q_i, then the intercept for new items
    inputs: Array  # [items + 1, rank]: the vector that an item adds to a history
    decays: Array  # [sums]
    gates: Array  # [sums, rank]
    preferences: list[list[float]]
    query_length: float
    # The weights by attribute or context column. A context's last row is its average value.
    item_attributes: dict[str, Array]  # [values, 1 + rank], added to that intercept
    user_attributes: dict[str, Array]  # [values, rank]
    contexts: dict[str, Array]
    # What stands in for an empty history, and the factor that then scales h.
    mean_history: Array
    typical_scale: float
    recency: RecencyTerms | None = None
    user_vectors: Array | None = None  # [users + 1, rank]: h in the average context

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return replace(cls(**state), recency=RecencyTerms.from_state(state.get("recency")))

    @property
    def rank(self) -> int:
        return int(self.inputs.shape[1])

    @cached_property
    def _kernel_tables(self) -> tuple["Encoder", Array]:
        """The encoder without dropout, and the input vectors, padded as the kernels need them."""
        from lensfm.core.simd import padded_zeros
        from lensfm.models.softmax.kernels.encoder import Encoder

        gates, inputs, ones = (
            padded_zeros(n, self.rank + 1) for n in (len(self.gates), len(self.inputs), 1)
        )
        gates[:, : self.rank], inputs[:, : self.rank], ones[:] = self.gates, self.inputs, 1
        decays, length = np.asarray(self.decays, np.float32), float(self.query_length)
        return Encoder(decays, gates, ones, length, float(self.typical_scale)), inputs

    def _other_vectors(self, queries: Queries) -> dict[str, Array]:
        """Return the part of h, before scaling, of each user attribute and context column."""
        unknown = np.full(len(queries), UNKNOWN)
        parts = {n: queries.attributes[n].sums(w) for n, w in self.user_attributes.items()}
        return parts | {n: w[queries.context.get(n, unknown)] for n, w in self.contexts.items()}

    def encode(self, queries: Queries) -> tuple["QueryHistories", "Encoded"]:
        """Run the encoder of training on whole histories, with one query for each."""
        from lensfm.models.softmax.kernels import encoder as kernels

        history = queries.history.distinct() if np.all(self.decays == 1) else queries.history
        indptr, n = history.items.indptr.astype(np.int64), len(queries)
        histories = kernels.QueryHistories(
            event_indptr=indptr,
            row=history.items.indices.astype(np.uint32),
            weight=interpolate(history.values, self.preferences),
            is_tied=ties_of(history),
            query_indptr=np.arange(n + 1),
            cut=indptr[1:],
            mask_offset=0,
        )
        encoder, inputs = self._kernel_tables
        vectors = np.zeros((n, inputs.shape[1]), np.float32)
        vectors[queries.history_sizes == 0, : self.rank] = self.mean_history
        vectors[:, : self.rank] += sum(self._other_vectors(queries).values())
        encoded = kernels.Encoded(
            vectors, np.empty((n, len(self.gates)), np.float32), np.empty(n, np.float32)
        )
        kernels.encode(0, n, histories, encoder, inputs, encoded)
        return histories, encoded

    def query_vectors(self, queries: Queries) -> Array:
        """Return h for each query."""
        if self.user_vectors is None or self.contexts.keys() & queries.context.keys():
            return self.encode(queries)[1].vectors[:, : self.rank]
        return np.asarray(self.user_vectors[queries.user])

    def _encode_users(self, index: ModelIndex, rows: Array) -> Array:
        def work(part: slice) -> Array:
            return self.encode(index.queries(rows[part]))[1].vectors[:, : self.rank]

        return np.concatenate(parallel_map(work, slices(len(rows), 1024)))

    def with_average_history(self, sample: Queries) -> "SoftmaxModel":
        """Return the model with an empty history taken as the average one of these users."""
        encoded = self.encode(sample)[1]
        scales, typical_scale = encoded.scales[:, None], float(np.median(encoded.scales))
        histories = encoded.vectors[:, : self.rank] / scales - sum(
            self._other_vectors(sample).values()
        )
        mean = (np.minimum(scales / typical_scale, 10) * histories).mean(axis=0)
        return replace(self, mean_history=mean, typical_scale=typical_scale)

    def with_histories(self, index: ModelIndex) -> "SoftmaxModel":
        """Return the model with the query vector of each of these users, and of an unknown one."""
        rows = np.append(np.arange(len(index.users)), UNKNOWN)
        return replace(self, user_vectors=self._encode_users(index, rows))

    @cached_property
    def _output_columns(self) -> Array:
        """[b_i, q_i], and the trend term for users with and without a history, for each item."""
        outputs = self.outputs[:UNKNOWN].T
        trends = [self.recency.trend_terms(outputs.shape[1])] if self.recency else []
        return np.ascontiguousarray(np.vstack([outputs, *trends]))

    def _query_rows(self, queries: Queries) -> Array:
        """Return what multiplies `_output_columns`."""
        kinds = [RecencyTerms.kinds_of(queries)] if self.recency else []
        return np.column_stack(
            [np.ones(len(queries), np.float32), self.query_vectors(queries), *kinds]
        )

    def as_product(self, queries: Queries) -> tuple[Array, Array] | None:
        if self.recency and self.recency.has_repeat:
            return None
        return self._query_rows(queries), self._output_columns

    def score_bounds(self, sample: Queries) -> ScoreBounds:
        bounds = ProductBounds(self._query_rows(sample), self._output_columns, self._query_rows)
        return BoundsWithRepeats(bounds, self.recency) if self.recency else bounds

    def score_items(self, queries: Queries) -> Array:
        scores = self._query_rows(queries) @ self._output_columns
        if self.recency:
            self.recency.add_repeats(queries, scores)
        return np.asarray(scores)

    def predict(self, pairs: Pairs) -> Array:
        def score(queries: Queries, query: Array, item: Array) -> Array:
            outputs = self.outputs[item]
            scores = outputs[:, 0] + dot(self.query_vectors(queries)[query], outputs[:, 1:])
            return scores + self.recency.at(queries, query, item) if self.recency else scores

        return predict_by_query(pairs, score, 32 * self.outputs.shape[1])

    def can_personalize(self, queries: Queries) -> Array:
        """With a trend, it has learned what to show to a user without a history too."""
        has_trend = self.recency is not None and self.recency.has_trend
        is_served = queries.has_attributes(self.user_attributes) | has_trend
        return np.where(queries.history_sizes > 0, queries.has_likes, is_served)

    @property
    def item_factors(self) -> Array:
        return self.outputs[:UNKNOWN, 1:]

    def _history_terms(self, query: Queries, item: int) -> tuple[list[Contribution], Array]:
        """Return each event's term, and the vector by which the unscaled h is multiplied.

        With the scaling held fixed, the score is linear in the events' input vectors. So an event's
        term is its vector times the gradient by it.
        """
        from lensfm.models.softmax.kernels.encoder import through_sums

        (histories, encoded), (encoder, inputs) = self.encode(query), self._kernel_tables
        gradient, by_event = np.zeros_like(encoded.vectors), np.empty_like(inputs[histories.row])
        gradient[0, : self.rank] = vector = encoded.scales[0] * self.outputs[item, 1:]
        by_gate = np.empty_like(encoder.gates)
        through_sums(
            0, 1, histories, encoder, inputs, encoded.inverse_norms, gradient, by_event, by_gate
        )
        shares = dot(by_event, inputs[histories.row]).tolist()
        labels = map(query.items.label, histories.row.tolist())
        terms = [Contribution("history", *each) for each in zip(labels, shares, strict=True)]
        average = Contribution("history", "the average user's", float(self.mean_history @ vector))
        return terms or [average], vector

    def explain(self, query: Queries, item: int) -> list[Contribution]:
        terms, vector = self._history_terms(query, item)
        for name, part in self._other_vectors(query).items():
            if name in self.contexts:
                terms.append(Contribution("context", name, float(part[0] @ vector)))
            else:
                labels = query.attributes[name].describe(0)
                terms.append(Contribution(name, labels, float(part[0] @ vector)))
        own_bias = float(self.outputs[item, 0])
        for attribute in query.items.attributes:
            if (weights := self.item_attributes.get(attribute.name)) is not None:
                bias = float(attribute.take(np.array([item])).sums(weights)[0, 0])
                terms.append(Contribution(attribute.name, attribute.describe(item), bias))
                own_bias -= bias
        terms.append(Contribution("item", "popularity", own_bias))
        return terms + self.recency.explain(query, item) if self.recency else terms

    def fold_in(self, new: NewUsers) -> Scorer:
        if self.user_vectors is None:
            return self
        folded = replace(
            self, user_vectors=new.put(self.user_vectors, self._encode_users(new.index, new.rows))
        )
        # The item tables are the same, so their cached copies can be shared.
        vars(folded).update(
            _kernel_tables=self._kernel_tables, _output_columns=self._output_columns
        )
        return folded

    def with_items(self, items: Entities, rows: Array) -> Scorer:
        vectors = np.tile(self.outputs[UNKNOWN], (len(items), 1))
        for attribute in items.attributes:
            if attribute.name in self.item_attributes:
                vectors += attribute.sums(self.item_attributes[attribute.name])
        outputs = with_rows(self.outputs, rows, vectors)
        inputs = with_rows(self.inputs, rows, vectors[:, 1:])
        return replace(self, outputs=outputs, inputs=inputs)

    @property
    def ranks_new_items(self) -> bool:
        return bool(self.item_attributes)
