"""NDCG over each user's own test items."""

import numpy as np

from lensfm.core.arrays import Array, stable_order, starts_of
from lensfm.core.threads import parallel_map


class RankedLists:
    """Each user's gains in the order of the scores, and in the ideal order.

    Users are numbered from 0 without gaps. Tied scores share their gain.
    """

    def __init__(self, user: Array, gain: Array, score: Array) -> None:
        def best_first(values: Array) -> Array:
            order = np.argsort(-values)
            return order[stable_order(user[order])]

        order, ideal_order = parallel_map(best_first, [score, gain])
        self.sizes = np.bincount(user)
        self.starts = starts_of(self.sizes)[:-1]
        self.place = np.arange(len(user)) - np.repeat(self.starts, self.sizes)
        self.ideal = gain[ideal_order]
        score = score[order]
        ties = np.flatnonzero((self.place == 0) | np.append(True, score[1:] != score[:-1]))
        self.actual = _shared(gain[order], ties)
        self.at_random = _shared(self.ideal, self.starts)

    @property
    def ranks(self) -> Array:
        return np.arange(1, self.sizes.max() + 1)

    def ndcg(self, gains: Array, discounts: Array, fewest: int = 1) -> tuple[Array, Array]:
        """Each user's NDCG, and 1 where it counts. `discounts` has one for each of `ranks`."""
        discount = discounts[self.place]
        got, best = (np.add.reduceat(each * discount, self.starts) for each in (gains, self.ideal))
        return ratio(got, np.where(self.sizes >= fewest, best, 0))


def ratio(got: Array, best: Array) -> tuple[Array, Array]:
    """`got / best`, and 1 where it counts: a user who can gain nothing is left out."""
    counted = best > 0
    return np.minimum(got / np.where(counted, best, 1), 1) * counted, counted.astype(float)


def _shared(gains: Array, starts: Array) -> Array:
    sizes = np.diff(starts, append=len(gains))
    return np.repeat(np.add.reduceat(gains, starts) / sizes, sizes)
