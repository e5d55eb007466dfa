"""Bounds on a ranking blend's scores, from those of its members."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.threads import slices
from lensfm.interface.bounds import ScoreBounds, ShortlistScorer
from lensfm.interface.queries import Queries
from lensfm.interface.scorer import SCORES_IN_CACHE, Scorer


class ComputedBounds:
    """Stands in for a member that has no bounds, by scoring every item."""

    def __init__(self, member: Scorer, sample: Queries) -> None:
        self.member, self.typical = member, member.score_items(sample).mean(axis=0)

    def outside(self, others: Array) -> ShortlistScorer:
        mask = np.full(len(self.typical), -np.inf, np.float32)
        mask[others] = 0

        def score(queries: Queries, items: Array) -> tuple[Array, Array]:
            listed, bound = np.empty((len(queries), len(items)), np.float32), np.empty(len(queries))
            for part in slices(len(queries), SCORES_IN_CACHE // queries.n_items + 1):
                scores = self.member.score_items(queries.take(part))
                listed[part] = scores.take(items, axis=1)
                bound[part] = (scores + mask).max(axis=1)
            return listed, bound

        return score


@dataclass(frozen=True)
class ListBlendBounds:
    """For a user with a history, the blend's score rises with each member's, and so do its bounds.

    `combine` and `item_terms` are those of `ListBlendModel`.
    """

    members: list[ScoreBounds]
    combine: Callable[[Iterable[Array], Array, Array, Array], Array]
    is_new: Array
    item_terms: Array

    @property
    def typical(self) -> Array:
        scores = (np.array([member.typical]) for member in self.members)
        return np.asarray(self.combine(scores, np.zeros(1, int), self.is_new, self.item_terms)[0])

    def outside(self, others: Array) -> ShortlistScorer:
        scorers = [member.outside(others) for member in self.members]
        # New items may get stand-in scores, so the old and the new have a bound each.
        groups = np.unique(self.is_new[others])
        best_terms = np.column_stack(
            [self.item_terms[:, others[self.is_new[others] == each]].max(axis=1) for each in groups]
        )

        def score(queries: Queries, items: Array) -> tuple[Array, Array]:
            kind = (queries.history_sizes == 0).astype(int)
            scores, bounds = zip(*(scorer(queries, items) for scorer in scorers), strict=True)
            is_bounded = (kind == 0) & np.isfinite(bounds).all(axis=0)
            by_group = np.where(is_bounded, bounds, 0)[..., None].repeat(len(groups), axis=2)
            bound = self.combine(by_group, kind, groups, best_terms).max(axis=1)
            total = self.combine(scores, kind, self.is_new[items], self.item_terms[:, items])
            return total, np.where(is_bounded, bound, np.inf)

        return score
