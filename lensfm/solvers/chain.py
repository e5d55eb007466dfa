"""One Markov chain over the weights, their priors and the noise."""

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.threads import parallel_map
from lensfm.features.groups import SIDES
from lensfm.features.matrix import BlockMatrix
from lensfm.solvers import alternating_kernels as kernels
from lensfm.solvers.alternating import MOST_PIECES, Alternation, Axis

# A precision has the prior Gamma(1/2, rate = SQUARES / 2): one imagined value, of this square.
FACTOR_SQUARES = 0.01
BIAS_SQUARES = 0.1
# Each user's and item's factor on the noise precision has the prior Gamma(FREEDOM / 2), mean 1.
FREEDOM = 50
# Over-relaxation (Adler 1981): a draw lands on the far side of its conditional mean. That keeps
# the posterior, and crosses it in fewer sweeps. From a cold start it would only overshoot.
REACH = 1.8
PLAIN_SWEEPS = 10
# Where the precisions start. Days are few, so their factors would be slow to shrink.
FIRST_PRECISION = {"user": 15, "item": 15, "day": 1000, "bias": 10, "feature": 30, "session": 40}


class Chain:
    def __init__(self, matrix: BlockMatrix, rank: int, targets: Array, seed: int) -> None:
        self.state = state = Alternation(matrix, rank, targets, with_means=True)
        self.rng = np.random.default_rng(seed)
        # Whatever may run on a thread of its own draws from a stream of its own.
        self.streams = dict(zip(state.axes, self.rng.spawn(len(state.axes)), strict=True))
        self.piece_streams = self.rng.spawn(MOST_PIECES if state.sessions else 0)
        self.sweeps, self.reach = 0, 1.0
        state.start(self.rng, 0.1)
        for name, axis in state.axes.items():
            axis.precision[:] = FIRST_PRECISION[name]
            axis.precision[kernels.BIAS] = FIRST_PRECISION["bias"]
            axis.group_precision[:] = FIRST_PRECISION["feature"]
        for session in state.sessions.values():
            session.precision = FIRST_PRECISION["session"]
        self.noise_precision = 1.0
        self.row_precision = np.ones(len(state.roots))
        self.noise = {
            name: self._noise(self.streams[name], axis.rows, state.size)
            for name, axis in state.axes.items()
        }

    def sweep(self) -> float:
        """Draw everything once. Returns the RMSE of the draw on the training rows."""
        state = self.state
        for name in state.axes:
            state.solve(name, self.noise[name], self.reach)
        rmse = state.update_residuals()
        if state.sessions:
            self._draw_sessions()
        self._draw_noise_precision(state.axes[SIDES[self.sweeps % 2]])
        self.sweeps += 1
        self.reach = REACH if self.sweeps >= PLAIN_SWEEPS else 1.0
        parallel_map(self._draw_priors, list(state.axes.values()))
        return rmse

    def _noise(self, rng: np.random.Generator, *shape: int) -> Array:
        """Scaled so that a step of `reach` leaves the variance as it should be."""
        noise = rng.standard_normal(shape, np.float32)
        noise *= np.float32((2 / self.reach - 1) ** 0.5)
        return noise

    def _draw_sessions(self) -> None:
        state = self.state
        state.by_user(kernels.rating_weights, state.roots, state.weights)
        state.solve_sessions(lambda n, count: self._noise(self.piece_streams[n], count), self.reach)
        for session in state.sessions.values():
            squares = BIAS_SQUARES + _column_squares(session.bias)
            session.precision = float(_precision(self.rng, len(session.bias), squares))

    def _draw_priors(self, axis: Axis) -> None:
        rng, size = self.streams[axis.block.name], self.state.size
        axis.regress(size, self._noise(rng, len(axis.weights), size), self.reach)
        imagined = np.full(len(axis.precision), FACTOR_SQUARES)
        imagined[kernels.BIAS] = BIAS_SQUARES
        precisions = [axis.precision, *axis.group_precision]
        for out, values in zip(
            precisions, [axis.deviations, *axis.by_group(axis.weights)], strict=True
        ):
            out[:] = _precision(rng, len(values), imagined + _column_squares(values))
        self.noise[axis.block.name] = self._noise(rng, axis.rows, size)

    def _draw_noise_precision(self, axis: Axis) -> None:
        """The factors of one side's rows, and then the global precision."""
        state, users = self.state, self.state.axes["user"]

        def work(piece: tuple[int, int]) -> Array:
            sums = np.zeros(len(state.roots))
            ratings = users.runs.starts, users.partners, state.roots, state.residuals
            kernels.weighted_squares(*piece, *ratings, sums)
            return sums[axis.span]

        own = self.row_precision[axis.span]
        squares = sum(parallel_map(work, state.user_pieces)) / own
        own[:] = self.rng.gamma((FREEDOM + axis.runs.counts) / 2, 2 / (FREEDOM + squares))
        total = 1 + (own * squares).sum() / self.noise_precision
        self.noise_precision = float(_precision(self.rng, len(state.targets), total))
        state.roots[:] = np.sqrt(self.row_precision)
        state.roots[users.span] *= np.float32(self.noise_precision**0.5)


def _column_squares(values: Array) -> Array:
    exact = float if len(values) > 1 << 16 else None  # a long float32 sum loses its small terms
    return np.asarray(np.einsum("n...,n...->...", values, values, dtype=exact))


def _precision(rng: np.random.Generator, count: int, squares: Array) -> Array:
    """A draw of the precision of `count` normal values and the imagined one."""
    return np.asarray(rng.standard_gamma((1 + count) / 2, np.shape(squares)) * 2 / squares)
