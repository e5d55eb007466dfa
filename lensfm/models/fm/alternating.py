"""The state and the updates that ALS, implicit ALS and the Gibbs sampler share.

Each user, item and context has one vector of [bias, factors], which is updated with all other
vectors fixed. The other features of a user or item enter through a hierarchical
prior: they are regressed on those vectors, and give each its prior mean. A vector less that
mean is the weights of the id. That is the FM without the pairs of two features of one block.

Without noise, an update of a vector or of one coordinate is its least-squares solution. With noise
it is a draw from the conditional posterior, which is the normal distribution around that solution.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from lensfm.core.arrays import Array, indptr_of, stable_order
from lensfm.core.jit import sparse_rows
from lensfm.core.simd import padded_zeros
from lensfm.core.threads import parallel_map, slices
from lensfm.features.contexts import SESSIONS
from lensfm.features.groups import Group
from lensfm.features.matrix import Block, BlockMatrix
from lensfm.features.names import SIDES
from lensfm.models.fm.kernels import least_squares as kernels
from lensfm.models.fm.kernels.regression import (
    BIAS_COLUMN,
    EXACT,
    Draw,
    RatingsByRow,
    VectorPrior,
    Vectors,
)
from lensfm.models.fm.weights import Prior

MEAN = ""  # the name of the group of one constant column, whose weights are a block's mean

# Work is cut into chunks that are long enough to pay for waking a thread.
RATINGS_IN_A_CHUNK = 12_000
SESSIONS_IN_A_CHUNK = 8000
MOST_CHUNKS = 128
SOLVE_COST = 30  # of updating one vector, in ratings


def _chunks(indptr: Array, row_cost: int, size: int, most: int) -> list[tuple[int, int]]:
    """Cut the rows of a CSR matrix into ranges of about equal work."""
    work = indptr + row_cost * np.arange(len(indptr))
    count = min(most, int(work[-1]) // size + 1)
    cuts = np.searchsorted(work, np.linspace(0, work[-1], count + 1))
    return list(pairwise(np.unique(cuts).tolist()))


class FactorBlock:
    """The users, the items or one context: their vectors, and the features that explain those."""

    def __init__(
        self, block: Block, span: slice, vectors: Array, size: int, with_mean: bool
    ) -> None:
        """Take the rows `span` of all blocks' `vectors`, whose first `size` columns are used."""
        self.name, self.n_rows, self.span, self.size = block.name, block.n_trained, span, size
        self.column_groups = list(block.spans)
        self.vectors = vectors[span]
        width = vectors.shape[1]
        self.groups = [group for group in block.groups if group.name != block.name]
        if with_mean:
            ones = sparse.csr_array(np.ones((block.size + 1, 1), np.float32))
            self.groups = [Group(MEAN, ["mean"], ones), *self.groups]
        parts = [each.table[: self.n_rows].tocsc() for each in self.groups]
        empty = sparse.csc_array((self.n_rows, 0), dtype=np.float32)
        self.rows_by_feature = sparse_rows(sparse.hstack([empty, *parts], "csc"))
        sizes = np.array([len(group.labels) for group in self.groups], int)
        self.group_indptr = indptr_of(sizes).tolist()
        self.group_of_feature = np.repeat(np.arange(len(self.groups)), sizes)
        self.feature_weights = padded_zeros(sizes.sum(), width)
        self.prior_means = padded_zeros(self.n_rows, width)
        self.id_weights = padded_zeros(self.n_rows, width)
        # The priors, which each solver sets in its own way. See VectorPrior.
        self.precision = np.ones(width, np.float32)
        self.precision_scales = np.ones(self.n_rows, np.float32)
        self.shared_gram = padded_zeros(width, width)
        self.group_precision = np.ones((len(self.groups), width), np.float32)

    def sort_ratings(self, rows: Array, counts: Array, others: list[Array], targets: Array) -> None:
        """Keep the ratings, which come in the order of the users, sorted by this block's rows."""
        self.counts = counts[: self.n_rows]
        self.order = None if self.name == "user" else stable_order(rows).astype(np.int32)
        other_rows = np.column_stack([self.sorted(each) for each in others]).view(np.uint32)
        self.ratings = RatingsByRow(indptr_of(self.counts), other_rows, self.sorted(targets))
        self.chunks = _chunks(self.ratings.indptr, SOLVE_COST, RATINGS_IN_A_CHUNK, MOST_CHUNKS)

    def sorted(self, values: Array, out: Array | None = None) -> Array:
        """Put one value for each rating from the order of the users into this block's order."""
        order = self.order
        if order is None:
            return values
        result = np.empty_like(values) if out is None else out
        parts = slices(len(values), 1 << 17)
        parallel_map(lambda part: values.take(order[part], out=result[part], mode="clip"), parts)
        return result

    def set_prior(self, prior: Prior) -> None:
        self.precision[BIAS_COLUMN : self.size] = prior.precision
        self.precision_scales = prior.precision_scale(self.counts)

    @property
    def prior(self) -> VectorPrior:
        return VectorPrior(
            self.prior_means, self.precision, self.precision_scales, self.shared_gram
        )

    def update_features(self, draw: Draw = EXACT) -> None:
        """Update the features' weights with the vectors fixed, and so each vector's prior mean."""
        np.subtract(self.vectors, self.prior_means, out=self.id_weights)
        if self.groups:
            features = kernels.Features(
                self.rows_by_feature,
                self.group_of_feature,
                self.group_precision,
                self.feature_weights,
            )
            kernels.update_features(
                features, self.precision, self.precision_scales, draw, self.id_weights, self.size
            )
            np.subtract(self.vectors, self.id_weights, out=self.prior_means)

    def by_group(self, feature_weights: Array) -> list[Array]:
        return [feature_weights[first:end] for first, end in pairwise(self.group_indptr)]

    def in_column_order(
        self, id_weights: Array, feature_weights: Array
    ) -> tuple[Array, Array | None]:
        """Return the weights in the order of the block's columns, and its mean if it has one."""
        names = [group.name for group in self.groups]
        by_group = dict(zip(names, self.by_group(feature_weights), strict=True))
        by_group[self.name] = id_weights
        mean = by_group[MEAN][0].copy() if MEAN in by_group else None
        return np.concatenate([by_group[name] for name in self.column_groups]), mean


@dataclass
class SessionBlock:
    """A block with biases alone. By user and time, each session's ratings are consecutive."""

    indptr: Array
    chunks: list[tuple[int, int]]
    bias: Array
    precision: float = 1.0


class AlsState:
    """All blocks' vectors and the ratings in each block's order, for ALS and for the sampler."""

    def __init__(self, matrix: BlockMatrix, rank: int, targets: Array, with_means: bool) -> None:
        self.size = BIAS_COLUMN + 1 + rank  # the columns of a vector that are not padding
        ratings, by_time = matrix.features.ratings, any(map(matrix.has, SESSIONS))
        order = (ratings.user_time_order() if by_time else stable_order(ratings.user)).astype(
            np.int32
        )
        # These three are in the order of the users. The targets are less the sessions' biases.
        self.targets = targets.take(order)
        self.residuals = np.empty_like(self.targets)
        self.rating_precision = np.ones_like(self.targets)

        blocks = matrix.factor_blocks
        offsets = indptr_of(np.array([block.n_trained for block in blocks])).tolist()
        self.vectors = padded_zeros(offsets[-1], self.size)
        # A rating's noise precision is alpha times the squared product of these over its rows.
        self.sqrt_precision = np.ones(offsets[-1], np.float32)
        self.alpha = 1.0
        self.blocks = {
            block.name: FactorBlock(
                block, slice(*span), self.vectors, self.size, with_means and block.name in SIDES
            )
            for block, span in zip(blocks, pairwise(offsets), strict=True)
        }
        rows = {block.name: block.rows.take(order) for block in blocks}
        for name, own in self.blocks.items():
            others = [
                rows[other] + self.blocks[other].span.start for other in rows if other != name
            ]
            own.sort_ratings(rows[name], matrix.counts(name), others, self.targets)
        self.sessions = {}
        for name in filter(matrix.has, SESSIONS):
            indptr = indptr_of(matrix.counts(name)).astype(np.uint32)
            size = max(SESSIONS_IN_A_CHUNK, len(indptr) // MOST_CHUNKS + 1)
            chunks = [(part.start, part.stop) for part in slices(len(indptr) - 1, size)]
            self.sessions[name] = SessionBlock(
                indptr, chunks, np.zeros(len(indptr) - 1, np.float32)
            )
        self.targets_change = bool(self.sessions)  # so that each block must sort them again
        self.user_chunks = _chunks(
            self.blocks["user"].ratings.indptr, 0, 4 * RATINGS_IN_A_CHUNK, 16
        )

    def initialize(self, rng: np.random.Generator, std: float) -> None:
        """Draw the factors from a normal distribution. The biases start at zero."""
        shape = len(self.vectors), self.size - BIAS_COLUMN - 1
        self.vectors[:, BIAS_COLUMN + 1 : self.size] = std * rng.standard_normal(shape, np.float32)

    def update_vectors(self, name: str, draw: Draw = EXACT, by_coordinate: bool = False) -> None:
        """Update every vector of one block, as a whole or one coordinate at a time.

        A vector with very many ratings is always updated as a whole; see MOST_COORDINATE_FLOATS.
        """
        block = self.blocks[name]
        if self.targets_change:
            targets = block.sorted(self.targets, out=block.ratings.targets)
            block.ratings = block.ratings._replace(targets=targets)
        vectors = Vectors(self.vectors, self.sqrt_precision, np.float32(self.alpha**0.5), self.size)
        rest = block.span.start, block.ratings, block.prior, draw, vectors, by_coordinate
        parallel_map(lambda rows: kernels.update_vectors(rows[0], rows[1], *rest), block.chunks)

    def map_users(self, kernel: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Run a kernel on each chunk of users, with their ratings and these arguments."""
        ratings = self.blocks["user"].ratings
        return parallel_map(lambda users: kernel(*users, ratings, *arguments), self.user_chunks)

    def update_residuals(self) -> float:
        """Compute each rating's residual, and return their root mean square."""
        squares = self.map_users(kernels.compute_residuals, self.vectors, self.residuals)
        return float(sum(squares) / len(self.targets)) ** 0.5

    def update_sessions(
        self, noise: Callable[[int, int], Array] | None = None, relaxation: float = 1.0
    ) -> None:
        """Update the session biases, after `update_residuals`. `noise(chunk, n)` gives n draws."""
        for session in self.sessions.values():

            def work(chunk: int, session: SessionBlock = session) -> None:
                first, end = session.chunks[chunk]
                drawn = noise(chunk, end - first) if noise else np.zeros(end - first, np.float32)
                kernels.update_biases(
                    session.indptr[first : end + 1],
                    session.bias[first:end],
                    session.precision,
                    Draw(drawn, relaxation),
                    self.rating_precision,
                    self.residuals,
                    self.targets,
                )

            parallel_map(work, range(len(session.chunks)))

    def release_ratings(self) -> None:
        """Free the ratings' memory after the last sweep, to make room for the result."""
        del self.targets, self.residuals, self.rating_precision
        for block in self.blocks.values():
            del block.rows_by_feature, block.order, block.ratings

    def point_weights(self) -> dict[str, Array]:
        """Return a copy of the present weights, as the one snapshot of `FMWeights.blocks`."""
        weights = {name: s.bias[:, None, None].copy() for name, s in self.sessions.items()}
        for name, block in self.blocks.items():
            columns, _ = block.in_column_order(
                block.vectors - block.prior_means, block.feature_weights
            )
            weights[name] = columns[:, None, BIAS_COLUMN : self.size].copy()
        return {name: weights[name] for name in (*self.blocks, *self.sessions)}
