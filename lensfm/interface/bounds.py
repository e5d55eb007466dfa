"""Upper bounds on scores, with which top-N lists are exact without scoring every item."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from lensfm.core.arrays import Array
from lensfm.interface.queries import Queries

ROUNDING = 1e-4  # of a float32 inner product, at most, as a share of the product of the lengths

# Given queries, returns their scores as [queries, shortlist], and for each query a score that none
# of the other candidates exceeds.
ShortlistScorer = Callable[[Queries], tuple[Array, Array]]


class ScoreBounds(Protocol):
    @property
    def typical(self) -> Array:
        """Each item's bound for a typical query. Those with the highest are shortlisted."""

    def shortlist(self, items: Array, others: Array) -> ShortlistScorer:
        """Return a function that scores `items`, and bounds the scores of `others`."""


class ProductBounds:
    """Bounds on inner products, as in LEMP (Teflioudi and others, 2015).

    With p and q the means of the query and item vectors, the score <p_u, q_i> is

        <p_u, q> + <p, q_i - q> + <p_u - p, q_i - q>.

    The first term is the same for all items, the second for all users, and the third is at most
    |p_u - p| |q_i - q| by the Cauchy-Schwarz inequality. |p_u - p| is called the query's radius.
    """

    def __init__(
        self, sample: Array, columns: Array, vectors_of: Callable[[Queries], Array]
    ) -> None:
        """Take sample query vectors, [queries, width], and all item vectors, [width, items]."""
        self.columns, self.vectors_of = columns, vectors_of
        self.query_mean, self.item_mean = sample.mean(axis=0), columns.mean(axis=1)
        self.varies = np.ptp(columns, axis=1) > 0  # elsewhere q_i - q is zero
        centred = columns - self.item_mean[:, None]
        self.mean_scores = self.query_mean @ centred
        self.lengths = np.linalg.norm(centred, axis=0)
        self.margin = ROUNDING * (self.lengths.max() + np.linalg.norm(self.item_mean))
        radii = self._radii(sample)
        self.radii = np.linspace(0, 2 * radii.max(), 33)
        self.typical = (
            self.query_mean @ self.item_mean + self.mean_scores + np.median(radii) * self.lengths
        )

    def _radii(self, vectors: Array) -> Array:
        return np.asarray(np.linalg.norm((vectors - self.query_mean) * self.varies, axis=1))

    def shortlist(self, items: Array, others: Array) -> ShortlistScorer:
        columns = self.columns.take(items, axis=1)
        means, lengths = self.mean_scores[others], self.lengths[others]
        best_by_radius = [np.max(means + radius * lengths) for radius in self.radii]

        def score(queries: Queries) -> tuple[Array, Array]:
            vectors = self.vectors_of(queries)
            # A maximum of straight lines is convex, so interpolating it errs upwards.
            best = np.interp(self._radii(vectors), self.radii, best_by_radius, right=np.inf)
            sizes = np.linalg.norm(vectors, axis=1) + np.linalg.norm(self.query_mean)
            return vectors @ columns, best + vectors @ self.item_mean + self.margin * sizes

        return score
