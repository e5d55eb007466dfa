"""Upper bounds on scores, with which top-N lists are exact without scoring every item."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from lensfm.core.arrays import Array
from lensfm.interface.queries import Queries

ROUNDING = 1e-4  # of a float32 inner product, at most, as a share of the product of the lengths

# Given queries and some items, returns their scores as [queries, items], and each query's bound.
ShortlistScorer = Callable[[Queries, Array], tuple[Array, Array]]


class ScoreBounds(Protocol):
    @property
    def typical(self) -> Array:
        """Each item's bound for a typical query. Those with the highest are shortlisted."""

    def outside(self, others: Array) -> ShortlistScorer:
        """Return a scorer whose bound none of `others` exceeds, unless it is in the history."""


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
        self.item_vectors, self.vectors_of = np.ascontiguousarray(columns.T), vectors_of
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

    def outside(self, others: Array) -> ShortlistScorer:
        means, lengths = self.mean_scores[others], self.lengths[others]
        best_by_radius = [np.max(means + radius * lengths) for radius in self.radii]

        def score(queries: Queries, items: Array) -> tuple[Array, Array]:
            vectors = self.vectors_of(queries)
            # A maximum of straight lines is convex, so interpolating it errs upwards.
            best = np.interp(self._radii(vectors), self.radii, best_by_radius, right=np.inf)
            sizes = np.linalg.norm(vectors, axis=1) + np.linalg.norm(self.query_mean)
            bound = best + vectors @ self.item_mean + self.margin * sizes
            return vectors @ self.item_vectors.take(items, axis=0).T, bound

        return score
