"""Bounds on a ranking blend's scores, from those of its most costly member."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.threads import slices
from lensfm.interface.bounds import ScoreBounds, ShortlistScorer
from lensfm.interface.queries import Queries
from lensfm.interface.scorer import SCORES_IN_CACHE, Scorer
from lensfm.topn.ranking import leave_out


@dataclass(frozen=True)
class ListBlendBounds:
    """One member scores only the shortlist, and the rest of the blend scores every item.

    For a user with a history, the member's term rises with its score, so its bound gives one on
    the term. Bounds on all members would add up to one that rules out few items.
    """

    member: ScoreBounds
    term: Callable[[Array, Array, Array], Array]  # of its scores, `has no history` and `is_new`
    rest: Scorer
    is_new: Array
    sample: Queries

    @property
    def typical(self) -> Array:
        own = self.term(np.array([self.member.typical]), np.zeros(1, bool), self.is_new)[0]
        return np.asarray(own + self.rest.score_items(self.sample).mean(axis=0))

    def outside(self, others: Array) -> ShortlistScorer:
        score_member = self.member.outside(others)
        kinds_of_item = np.unique(self.is_new[others])  # new items may get a stand-in score
        only_others = np.full(len(self.is_new), -np.inf, np.float32)
        only_others[others] = 0

        def score(queries: Queries, items: Array) -> tuple[Array, Array]:
            scores, own_bound = score_member(queries, items)
            is_empty = queries.history_sizes == 0
            is_bounded = ~is_empty & np.isfinite(own_bound)
            by_kind = np.where(is_bounded, own_bound, 0)[:, None].repeat(len(kinds_of_item), axis=1)
            bound = self.term(by_kind, is_empty, kinds_of_item).max(axis=1)
            total = self.term(scores, is_empty, self.is_new[items])
            for part in slices(len(queries), 2 * SCORES_IN_CACHE // queries.n_items + 1):
                own = queries.take(part)
                rest = self.rest.score_items(own)
                total[part] += rest.take(items, axis=1)
                leave_out(rest, own.history.items)
                bound[part] += np.add(rest, only_others, out=rest).max(axis=1)
            return total, np.where(is_bounded, bound, np.inf)

        return score
