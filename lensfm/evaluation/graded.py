"""NDCG over each user's own test items, with the rating as the gain."""

from collections.abc import Mapping

import numpy as np

from lensfm.core.arrays import Array, indptr_of, stable_order
from lensfm.core.threads import parallel_map
from lensfm.evaluation.metrics import Statistics, mean_over_users


class GradedLists:
    """Each user's gains in the order of the scores, and in the ideal order.

    Users are numbered from 0 without gaps. Tied scores share their gain.
    """

    def __init__(self, user: Array, rating: Array, score: Array, lowest: float) -> None:
        """Where the scale, whose bottom is `lowest`, goes below zero, gains are shifted to zero."""

        def best_first(values: Array) -> Array:
            order = np.argsort(-values)
            return order[stable_order(user[order])]

        gain = rating - min(0.0, lowest, float(rating.min()))
        order, ideal_order = parallel_map(best_first, [score, gain])
        self.sizes = np.bincount(user)
        self.starts = indptr_of(self.sizes)[:-1]
        self.position = np.arange(len(user)) - np.repeat(self.starts, self.sizes)
        self.ideal = gain[ideal_order]
        score = score[order]
        ties = np.flatnonzero((self.position == 0) | np.append(True, score[1:] != score[:-1]))
        self.actual = _mean_of_runs(gain[order], ties)

    def metrics(self, cutoffs: Mapping[str, int], at_random: bool = False) -> Statistics:
        """Return `ndcg` and `ndcg` at each cut-off, or their expected values in a random order."""
        gains = _mean_of_runs(self.ideal, self.starts) if at_random else self.actual
        ranks = np.arange(1, self.sizes.max() + 1)
        found = {"ndcg": self._ndcg(gains, 1 / np.maximum(1, np.log2(ranks)), 1)}
        for ending, k in cutoffs.items():
            found[f"ndcg{ending}"] = self._ndcg(gains, (ranks <= k) / np.log2(ranks + 1), 2)
        return found

    def _ndcg(self, gains: Array, discount_by_rank: Array, fewest_items: int) -> Array:
        discount = discount_by_rank[self.position]
        dcg, ideal = (np.add.reduceat(each * discount, self.starts) for each in (gains, self.ideal))
        return mean_over_users(
            np.minimum(dcg, ideal), np.where(self.sizes >= fewest_items, ideal, 0)
        )


def _mean_of_runs(gains: Array, starts: Array) -> Array:
    sizes = np.diff(starts, append=len(gains))
    return np.repeat(np.add.reduceat(gains, starts) / sizes, sizes)
