"""A fitted blend that ranks."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np

from lensfm.core.arrays import Array, with_rows
from lensfm.core.threads import slices
from lensfm.features.entities import Entities
from lensfm.interface.bounds import ScoreBounds
from lensfm.interface.queries import Pairs, Queries
from lensfm.interface.scorer import Contribution, predict_by_query
from lensfm.models.blend.list_bounds import ListBlendBounds
from lensfm.models.blend.scorer import Members
from lensfm.models.fitting.recency_terms import RecencyTerms

SATURATION = 2.0  # the slope at zero of the saturating term
FLOATS_IN_CACHE = 1 << 18


def _as_own_floats(scores: Array) -> Array:
    """Return the scores as float32 that may be overwritten, with a copy only if one is needed."""
    return np.asarray(np.require(scores, np.float32, ["W", "O"]))


def saturated(scores: Array) -> Array:
    """Return x / (1 + |x|) for x = SATURATION * scores. A member's first evidence counts most."""
    denominator = np.abs(scores)
    denominator += np.float32(1 / SATURATION)
    return np.asarray(np.divide(scores, denominator, out=denominator))


@dataclass(frozen=True, eq=False)
class ListBlendModel(Members):
    """The score is sum_m (a_m z_m + b_m saturated(z_m)), plus terms for trend, repeats and newness.

    z_m is member m's score in units of its spread. The first axis of each table of weights is for
    users with a history, and then for those without.
    """

    spreads: Array  # [members]
    linear: Array  # a, as [2, members]
    saturating: Array  # b, likewise
    is_new: Array  # [items + 1]: true for an item without training rows, and for UNKNOWN
    newness: Array  # [2]
    # A member that can't rank new items is taken to give each this z, which is usual in a list.
    stand_ins: Array
    recency: RecencyTerms | None

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return replace(cls(**state), recency=RecencyTerms.from_state(state["recency"]))

    def _member_term(self, m: int, scores: Array, kind: Array, is_new: Any) -> Array:
        """Return member m's term, from its float32 scores, which it overwrites.

        For z = s / spread, it is s (a / spread + b / (|s| + spread / SATURATION)).
        """
        spread = np.float32(self.spreads[m])
        if not self.members[m].ranks_new_items:
            scores[is_new] = self.stand_ins[m] * spread
        slope = linear = self.linear[kind, m] / spread
        if self.saturating[:, m].any():
            denominator = np.abs(scores)
            denominator += spread / SATURATION
            slope = np.divide(self.saturating[kind, m], denominator, out=denominator)
            slope += linear
        return np.asarray(np.multiply(scores, slope, out=scores))

    def _sum_terms(self, scores: Iterable[Array], kind: Array, is_new: Any) -> Array:
        """Add up the members' terms, in the first member's array."""
        terms = (self._member_term(m, own, kind, is_new) for m, own in enumerate(scores))
        return reduce(operator.iadd, terms)

    @cached_property
    def _item_terms(self) -> Array:
        """The terms for newness and trend, as [2, items]."""
        terms = self.newness[:, None] * self.is_new[:-1]
        return terms + self.recency.trend_terms(terms.shape[1]) if self.recency else terms

    def score_items(self, queries: Queries) -> Array:
        kind = (queries.history_sizes == 0).astype(int)
        every = [_as_own_floats(member.score_items(queries)) for member in self.members]
        new_columns = np.s_[:, np.flatnonzero(self.is_new[:-1])]
        # A few rows at a time, since the many passes over them are then within the cache.
        for part in slices(len(kind), FLOATS_IN_CACHE // queries.n_items + 1):
            own = kind[part] if kind[part].any() else kind[part][:1]
            total = self._sum_terms([each[part] for each in every], own[:, None], new_columns)
            total += self._item_terms[own]
        if self.recency:
            self.recency.add_repeats(queries, every[0])
        return every[0]

    def _without(self, m: int) -> Self:
        kept = np.arange(len(self.members)) != m
        return replace(
            self,
            members=self.members[:m] + self.members[m + 1 :],
            spreads=self.spreads[kept],
            linear=self.linear[:, kept],
            saturating=self.saturating[:, kept],
            stand_ins=self.stand_ins[kept],
        )

    def score_bounds(self, sample: Queries) -> ScoreBounds | None:
        """Bound the member whose product is the widest, since that takes the most time."""
        products = (member.as_product(sample) for member in self.members)
        widths = [len(product[1]) if product else 0 for product in products]
        m = int(np.argmax(widths))
        if len(widths) == 1 or not (bounds := self.members[m].score_bounds(sample)):
            return None

        def term(scores: Array, is_empty: Array, is_new: Array) -> Array:
            kind, new_columns = is_empty.astype(int)[:, None], np.s_[:, np.flatnonzero(is_new)]
            return self._member_term(m, _as_own_floats(scores), kind, new_columns)

        return ListBlendBounds(bounds, term, self._without(m), self.is_new[:-1], sample)

    def predict(self, pairs: Pairs) -> Array:
        kind = predict_by_query(
            pairs, lambda queries, query, _: queries.history_sizes[query] == 0, 1
        ).astype(int)
        is_new = self.is_new[pairs.item]
        total = self._sum_terms(
            [_as_own_floats(member.predict(pairs)) for member in self.members], kind, is_new
        )
        total = total.astype(float) + self.newness[kind] * is_new
        return total + predict_by_query(pairs, self.recency.at, 100) if self.recency else total

    def can_personalize(self, queries: Queries) -> Array:
        by_members = super().can_personalize(queries)
        if self.recency and self.recency.has_trend:
            return np.asarray(by_members | (queries.history_sizes == 0))
        return by_members

    def explain(self, query: Queries, item: int) -> list[Contribution]:
        """Each member's own terms are scaled so that they sum to its term in the blend."""
        kind, is_new = (query.history_sizes == 0).astype(int), self.is_new[[item]]
        for_newness, terms = float(self.newness[kind[0]] * is_new[0]), []
        for m, member in enumerate(self.members):
            score = member.score_items(query)[:, item]
            whole = float(self._member_term(m, score.astype(np.float32), kind, is_new)[0])
            if is_new[0] and not member.ranks_new_items:
                for_newness += whole
            elif whole:
                factor = whole / float(score[0])
                terms += [
                    each._replace(value=factor * each.value) for each in member.explain(query, item)
                ]
        terms.append(Contribution("item", "new item", for_newness))
        return terms + self.recency.explain(query, item) if self.recency else terms

    def with_items(self, items: Entities, rows: Array) -> Self:
        is_new = with_rows(self.is_new, rows, np.ones(len(rows), bool))
        return replace(super().with_items(items, rows), is_new=is_new)
