"""The probit likelihood, by the latent normal values of Albert and Chib (1993)."""

import numpy as np
from scipy.special import ndtr, ndtri

from lensfm.core.arrays import Array
from lensfm.core.threads import parallel_map, slices
from lensfm.models.fm.alternating import AlsState

ROWS_IN_A_CHUNK = 1 << 14


def truncated_normal(means: Array, signs: Array, uniforms: Array) -> Array:
    """Draw from Normal(mean, 1) on the side of zero that each sign names, by the inverse CDF."""
    mass = np.maximum(ndtr(signs * means), np.float32(1e-30))
    return np.asarray(means - signs * ndtri((1 - uniforms) * mass).clip(max=6))


class LatentTargets:
    """A label is 1 where its latent value z ~ Normal(intercept + FM(x), 1) is above zero.

    Given the z, the rest of the chain is that of a regression with a noise precision of 1.
    """

    def __init__(self, state: AlsState, intercept: float, rng: np.random.Generator) -> None:
        """Take the labels from the state's targets, and put the first latent values there."""
        self.state, self.intercept = state, np.float32(intercept)
        self.signs = 2 * state.targets - 1
        self.parts = slices(len(self.signs), ROWS_IN_A_CHUNK)
        self.rngs = rng.spawn(len(self.parts))
        self.values, self.probits = np.zeros((2, len(self.signs)), np.float32)
        state.targets[:], state.residuals[:], state.targets_change = 0, 0, True
        self.draw()

    def draw(self) -> float:
        """Draw the z given the state's residuals, and return the log loss of its predictions."""
        state = self.state

        def work(chunk: int) -> float:
            part = self.parts[chunk]
            probits = self.intercept + self.values[part] - state.residuals[part]
            uniforms = self.rngs[chunk].random(len(probits), np.float32)
            drawn = truncated_normal(probits, self.signs[part], uniforms) - self.intercept
            state.targets[part] += drawn - self.values[part]
            state.residuals[part] += drawn - self.values[part]
            self.values[part], self.probits[part] = drawn, probits
            sample = (self.signs[part] * probits)[:: len(self.parts)]  # is enough for a curve
            return float(-np.log(np.maximum(ndtr(sample), 1e-30)).mean()) * len(probits)

        return sum(parallel_map(work, range(len(self.parts)))) / len(self.signs)
