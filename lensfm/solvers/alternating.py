"""The sweep that ALS, implicit ALS and the Gibbs sampler share: one block after another.

Each user, item and day has a vector, solved for whole. The other features of a user or item
don't meet the ratings: they are regressed on those vectors, and give each its prior mean. That
is the FM less the pairs inside a block.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from lensfm.core.arrays import Array, stable_order, starts_of
from lensfm.core.errors import LensfmError
from lensfm.core.threads import parallel_map, slices
from lensfm.features.contexts import SESSIONS
from lensfm.features.groups import SIDES, Group
from lensfm.features.matrix import Block, BlockMatrix, timeline
from lensfm.model.weights import Prior
from lensfm.solvers import alternating_kernels as kernels
from lensfm.solvers.simd import padded_zeros

NO_NOISE = np.zeros((0, 0), np.float32)
RATINGS_IN_A_PIECE = 12_000
SESSIONS_IN_A_PIECE = 8000
MOST_PIECES = 128
ROW_COST = 30  # in ratings


@dataclass(frozen=True)
class Runs:
    """Ratings in order of a block's rows: row n has those from `starts[n]` to `starts[n + 1]`."""

    starts: Array

    @cached_property
    def pieces(self) -> list[tuple[int, int]]:
        return self.cut(ROW_COST, RATINGS_IN_A_PIECE, MOST_PIECES)

    def cut(self, row_cost: int, size: int, most: int) -> list[tuple[int, int]]:
        """Ranges of rows, of about equal work."""
        work = self.starts + row_cost * np.arange(len(self.starts))
        count = min(most, int(work[-1]) // size + 1)
        cuts = np.searchsorted(work, np.linspace(0, work[-1], count + 1))
        return list(pairwise(np.unique(cuts).tolist()))

    @cached_property
    def counts(self) -> Array:
        return np.diff(self.starts)


class Axis:
    """A block with factors: its vectors, and the features that explain them."""

    def __init__(self, block: Block, offset: int, vectors: Array, with_mean: bool) -> None:
        self.block, self.offset, self.rows = block, offset, block.trained
        self.span = slice(offset, offset + self.rows)
        self.vectors = vectors[self.span]
        width = vectors.shape[1]
        self.groups = [group for group in block.groups if group.name != block.name]
        if with_mean:
            ones = sparse.csr_array(np.ones((block.size + 1, 1), np.float32))
            self.groups = [Group("", ["mean"], ones), *self.groups]
        parts = [each.table[: self.rows].tocsc() for each in self.groups]
        table = sparse.hstack([sparse.csc_array((self.rows, 0), dtype=np.float32), *parts], "csc")
        self.table = (
            table.indptr.astype(np.uint32),
            table.indices.astype(np.int32, copy=False).view(np.uint32),
            table.data,
        )
        sizes = np.array([len(group.labels) for group in self.groups], int)
        self.group_starts = starts_of(sizes).tolist()
        self.group_of = np.repeat(np.arange(len(self.groups)), sizes)
        self.weights = padded_zeros(table.shape[1], width)
        self.means = padded_zeros(self.rows, width)
        self.deviations = padded_zeros(self.rows, width)
        # The priors, which each solver sets in its own way.
        self.precision = np.ones(width, np.float32)
        self.group_precision = np.ones((len(self.groups), width), np.float32)
        self.strengths = np.ones(self.rows, np.float32)
        self.shared_gram = padded_zeros(width, width)

    def arrange(self, rows: Array, counts: Array, partners: list[Array], targets: Array) -> None:
        """Sort the ratings, which come in the order of the users, by this block's rows."""
        self.runs = Runs(starts_of(counts[: self.rows]))
        self.order = None if self.offset == 0 else stable_order(rows).astype(np.int32)
        self.partners = np.column_stack([self.in_order(each) for each in partners]).view(np.uint32)
        self.targets = self.in_order(targets)

    def set_prior(self, prior: Prior) -> None:
        self.precision[1 : 1 + prior.precision.size] = prior.precision
        self.strengths = prior.strength(self.runs.counts)

    def in_order(self, values: Array) -> Array:
        order = self.order
        if order is None:
            return values
        out = np.empty_like(values)
        pieces = slices(len(values), 1 << 17)
        parallel_map(lambda part: values.take(order[part], out=out[part], mode="clip"), pieces)
        return out

    def regress(self, size: int, noise: Array = NO_NOISE, reach: float = 1.0) -> None:
        """Update the features' weights, and with them each vector's prior mean."""
        np.subtract(self.vectors, self.means, out=self.deviations)
        if self.groups:
            priors = self.strengths, self.group_of, self.group_precision, self.precision
            kernels.regress_columns(
                self.table, *priors, noise, self.weights, self.deviations, size, reach
            )
            np.subtract(self.vectors, self.deviations, out=self.means)

    def by_group(self, weights: Array) -> list[Array]:
        return [weights[first:last] for first, last in pairwise(self.group_starts)]

    def columns(self, deviations: Array, weights: Array) -> tuple[Array, Array | None]:
        """These, with any further axes, in the order of the block's columns; and the mean."""
        parts = self.by_group(weights)
        by_group = {group.name: part for group, part in zip(self.groups, parts, strict=True)}
        by_group[self.block.name] = deviations
        mean = by_group[""][0] if "" in by_group else None
        return np.concatenate([by_group[name] for name in self.block.spans]), mean


@dataclass
class Session:
    """A block with biases alone. In the order of user and time, each row's ratings are a run."""

    starts: Array
    pieces: list[tuple[int, int]]
    bias: Array
    precision: float = 1.0


class Alternation:
    def __init__(self, matrix: BlockMatrix, rank: int, targets: Array, with_means: bool) -> None:
        if not all(map(matrix.has, SIDES)):
            raise LensfmError("this solver needs both `user` and `item` among the features")
        self.size = rank + 2
        ratings, by_time = matrix.features.ratings, any(map(matrix.has, SESSIONS))
        order = (timeline(ratings) if by_time else stable_order(ratings.user)).astype(np.int32)
        self.targets = targets.take(order)  # less the sessions' biases
        self.residuals = np.empty_like(self.targets)
        self.weights = np.ones_like(self.targets)

        blocks = matrix.factor_blocks
        offsets = starts_of(np.array([block.trained for block in blocks])).tolist()
        self.vectors = padded_zeros(offsets[-1], self.size)
        self.roots = np.ones(offsets[-1], np.float32)  # of each row's noise precision
        self.axes = {
            block.name: Axis(block, offset, self.vectors, with_means and block.name in SIDES)
            for block, offset in zip(blocks, offsets, strict=False)
        }
        rows = {block.name: block.rows.take(order) for block in blocks}
        for name, axis in self.axes.items():
            partners = [rows[other] + self.axes[other].offset for other in rows if other != name]
            axis.arrange(rows[name], matrix.counts(name), partners, self.targets)
        self.sessions = {}
        for name in filter(matrix.has, SESSIONS):
            starts = starts_of(matrix.counts(name)).astype(np.uint32)
            size = max(SESSIONS_IN_A_PIECE, len(starts) // MOST_PIECES + 1)
            pieces = [(part.start, part.stop) for part in slices(len(starts) - 1, size)]
            self.sessions[name] = Session(starts, pieces, np.zeros(len(starts) - 1, np.float32))
        self.user_pieces = self.axes["user"].runs.cut(0, 4 * RATINGS_IN_A_PIECE, 16)

    def start(self, rng: np.random.Generator, spread: float) -> None:
        shape = len(self.vectors), self.size - 2
        self.vectors[:, 2 : self.size] = spread * rng.standard_normal(shape, np.float32)

    def solve(self, name: str, noise: Array = NO_NOISE, reach: float = 1.0) -> None:
        axis = self.axes[name]
        if self.sessions:
            axis.targets = axis.in_order(self.targets)
        ratings = axis.runs.starts, axis.partners, axis.targets
        prior = axis.means, axis.precision, axis.strengths, axis.shared_gram
        rest = axis.offset, ratings, prior, noise, self.roots, self.vectors, self.size, reach
        parallel_map(lambda piece: kernels.solve_rows(piece[0], piece[1], *rest), axis.runs.pieces)

    def by_user(self, kernel: Callable[..., float | None], *arguments: Array) -> list[float | None]:
        users = self.axes["user"]
        rest = users.runs.starts, users.partners, *arguments
        return parallel_map(lambda piece: kernel(*piece, *rest), self.user_pieces)

    def update_residuals(self) -> float:
        """Returns their root mean square."""
        squares = self.by_user(kernels.subtract_scores, self.targets, self.vectors, self.residuals)
        return float(sum(filter(None, squares)) / len(self.targets)) ** 0.5

    def solve_sessions(
        self, noise: Callable[[int, int], Array] | None = None, reach: float = 1.0
    ) -> None:
        """After `update_residuals`. `noise(piece, count)` gives standard normal draws."""
        for session in self.sessions.values():

            def work(piece: int, session: Session = session) -> None:
                first, last = session.pieces[piece]
                drawn = noise(piece, last - first) if noise else np.zeros(last - first, np.float32)
                model = self.weights, session.precision, drawn, session.bias
                kernels.draw_biases(
                    first, last, session.starts, *model, self.residuals, self.targets, reach
                )

            parallel_map(work, range(len(session.pieces)))

    def forget_ratings(self) -> None:
        """After the last sweep: make room for the result."""
        del self.targets, self.residuals, self.weights
        for axis in self.axes.values():
            del axis.table, axis.order, axis.partners, axis.targets

    def point_weights(self) -> dict[str, Array]:
        """The present state as each block's one snapshot."""
        blocks = {}
        for name, axis in self.axes.items():
            columns, _ = axis.columns(axis.vectors - axis.means, axis.weights)
            blocks[name] = columns[:, None, 1 : self.size].copy()
        return blocks | {name: s.bias[:, None, None].copy() for name, s in self.sessions.items()}
