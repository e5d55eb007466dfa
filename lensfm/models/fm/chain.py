"""The Gibbs sampler's Markov chain over the weights, their priors and the noise."""

import math

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.threads import parallel_map
from lensfm.features.matrix import BlockMatrix
from lensfm.features.names import SIDES
from lensfm.models.fm.alternating import MOST_CHUNKS, AlsState, FactorBlock
from lensfm.models.fm.kernels import least_squares as kernels
from lensfm.models.fm.kernels.regression import BIAS_COLUMN, Draw

# Each lambda, and alpha, has the prior Gamma(1/2, rate = square / 2), as if one more value with
# this square had been observed.
PSEUDO_SQUARE = 0.01
NOISE_PSEUDO_SQUARE = 1.0
PLAIN_SWEEPS = 10  # before over-relaxation starts, since from a cold start it would only overshoot
# Where the chain starts. A context has few rows, so its factors would be slow to shrink.
INITIAL_STD = 0.1
INITIAL_PRECISION = {"side": 15, "context": 1000, "bias": 10, "feature": 30, "session": 40}


class Chain:
    """The model is, for the targets y and with every precision unknown:

        y ~ Normal(FM(x), 1 / (alpha * tau_user * tau_item))
        tau ~ Gamma(degrees_of_freedom / 2, rate = degrees_of_freedom / 2)
        a user's or item's vector ~ Normal(the sum of its other features' weights, 1 / lambda)
        a feature's weights ~ Normal(0, 1 / lambda of its group)

    Each lambda has one value for the bias and one for each factor. With a `probit_intercept` the
    targets are labels: y is then latent, and alpha and tau are 1; see probit.py.
    """

    def __init__(
        self,
        matrix: BlockMatrix,
        rank: int,
        targets: Array,
        seed: int,
        over_relaxation: float,
        degrees_of_freedom: float,
        probit_intercept: float | None = None,
    ) -> None:
        self.state = state = AlsState(matrix, rank, targets, with_means=True)
        self.over_relaxation, self.degrees_of_freedom = over_relaxation, degrees_of_freedom
        self.rng = np.random.default_rng(seed)
        # Whatever may run on a thread of its own draws from a random stream of its own.
        self.block_rngs = dict(zip(state.blocks, self.rng.spawn(len(state.blocks)), strict=True))
        self.chunk_rngs = self.rng.spawn(MOST_CHUNKS if state.sessions else 0)
        self.sweeps, self.relaxation = 0, 1.0
        state.initialize(self.rng, INITIAL_STD)
        for name, block in state.blocks.items():
            block.precision[:] = INITIAL_PRECISION["side" if name in SIDES else "context"]
            block.precision[BIAS_COLUMN] = INITIAL_PRECISION["bias"]
            block.group_precision[:] = INITIAL_PRECISION["feature"]
        for session in state.sessions.values():
            session.precision = float(INITIAL_PRECISION["session"])
        self.tau, self.latent = np.ones(len(state.vectors)), None
        if probit_intercept is not None:
            from lensfm.models.fm.probit import LatentTargets

            self.latent = LatentTargets(state, probit_intercept, self.rng)
        # The normals of each block's next update are drawn ahead, while blocks run side by side.
        self.next_normals = {
            name: self._normals(self.block_rngs[name], block.n_rows, state.size)
            for name, block in state.blocks.items()
        }

    def sweep(self) -> float:
        """Draw from the conditional posteriors in turn, and return the draw's RMSE or log loss.

        1. Each user's vector, then each item's, then each context's, one coordinate at a time.
        2. The session biases, and their precisions.
        3. The tau of the users or of the items, which take turns, and alpha; or the latent y.
        4. In each block, the features' weights, and then the lambdas.
        """
        state = self.state
        for name in state.blocks:
            draw = Draw(self.next_normals[name], self.relaxation)
            state.update_vectors(name, draw, by_coordinate=True)
        error = state.update_residuals()
        if state.sessions:
            self._draw_sessions()
        if self.latent:
            error = self.latent.draw()
        else:
            self._draw_noise_precisions(state.blocks[SIDES[self.sweeps % 2]])
        self.sweeps += 1
        self.relaxation = self.over_relaxation if self.sweeps >= PLAIN_SWEEPS else 1.0
        parallel_map(self._draw_features_and_precisions, list(state.blocks.values()))
        return error

    def _normals(self, rng: np.random.Generator, *shape: int) -> Array:
        """Draw the normals that an over-relaxed update adds (Adler, 1981).

        A relaxation r above 1 puts the new value on the far side of the conditional mean, which
        crosses the posterior in fewer sweeps. A variance of 2 / r - 1 keeps it the posterior.
        """
        return normal_draws(rng, 2 / self.relaxation - 1, math.prod(shape)).reshape(shape)

    def _draw_sessions(self) -> None:
        """Draw the session biases, and then their precisions."""
        state = self.state
        state.map_users(
            kernels.rating_precisions, state.sqrt_precision, state.alpha, state.rating_precision
        )
        state.update_sessions(
            lambda chunk, n: self._normals(self.chunk_rngs[chunk], n), self.relaxation
        )
        for session in state.sessions.values():
            squares = PSEUDO_SQUARE + _column_squares(session.bias)
            session.precision = float(_draw_precision(self.rng, len(session.bias), squares))

    def _draw_features_and_precisions(self, block: FactorBlock) -> None:
        """Draw one block's feature weights, and then the lambda of its ids and of each group."""
        rng, size = self.block_rngs[block.name], self.state.size
        block.update_features(
            Draw(self._normals(rng, len(block.feature_weights), size), self.relaxation)
        )
        precisions = [block.precision, *block.group_precision]
        weights = [block.id_weights, *block.by_group(block.feature_weights)]
        for precision, own in zip(precisions, weights, strict=True):
            precision[:] = _draw_precision(rng, len(own), PSEUDO_SQUARE + _column_squares(own))
        self.next_normals[block.name] = self._normals(rng, block.n_rows, size)

    def _draw_noise_precisions(self, block: FactorBlock) -> None:
        """Draw the tau of the users or of the items, and then alpha."""
        state, freedom, tau = self.state, self.degrees_of_freedom, self.tau[block.span]
        sums = state.map_users(kernels.weighted_squares, state.sqrt_precision, state.residuals)
        squares = sum(each[block.span] for each in sums) / tau  # weighted by the other side's tau
        tau[:] = self.rng.gamma((freedom + block.counts) / 2, 2 / (freedom + state.alpha * squares))
        total = NOISE_PSEUDO_SQUARE + (tau * squares).sum()
        state.alpha = float(_draw_precision(self.rng, len(state.targets), total))
        state.sqrt_precision[:] = np.sqrt(self.tau)


def normal_draws(rng: np.random.Generator, variance: float, count: int) -> Array:
    """Draw float32 normals by the Box-Muller transform.

    It is all vector instructions, and so several times as fast as `rng.standard_normal`.
    """
    bits = rng.bit_generator.random_raw((count + 1) // 2).view(np.uint32)
    bits >>= 9
    uniform = bits.view(np.int32).astype(np.float32)
    del bits
    uniform += 0.5  # so that none is 0
    uniform *= 2.0**-23
    first, second = uniform.reshape(2, -1)
    radius = np.sqrt(-2 * variance * np.log(first))
    second *= 2 * math.pi  # the angle
    np.multiply(radius, np.cos(second, out=first), out=first)
    np.multiply(radius, np.sin(second, out=second), out=second)
    return np.asarray(uniform[:count])


def _column_squares(values: Array) -> Array:
    exact = float if len(values) > 1 << 16 else None  # a long float32 sum loses its small terms
    return np.asarray(np.einsum("n...,n...->...", values, values, dtype=exact))


def _draw_precision(rng: np.random.Generator, count: int, squares: Array) -> Array:
    """Draw the precision of `count` normal values, given their squares and the prior's one."""
    return np.asarray(rng.standard_gamma((1 + count) / 2, np.shape(squares)) * 2 / squares)
