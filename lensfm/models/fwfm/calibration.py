"""The line that turns a field-weighted FM's outputs into calibrated scores."""

import numpy as np

from lensfm.core.arrays import Array
from lensfm.interface.likelihoods import Likelihood

Line = tuple[float, float]  # an offset and a slope
IDENTITY: Line = 0.0, 1.0


def calibrated(
    outputs: Array, intercept: float, values: Array, likelihood: Likelihood
) -> tuple[float, Line]:
    """Fit the score intercept + offset + slope * output (Platt, 1999).

    Returns the mean loss, and the line. A weak prior keeps a few rows from deciding it.
    """
    from scipy.optimize import minimize

    unit = float(outputs.std()) or 1.0
    design = np.array([np.full(len(outputs), unit), outputs])
    typical = likelihood.loss_and_gradient(np.full(len(values), intercept), values)[0].mean() or 1

    def objective(change: Array) -> tuple[float, Array]:
        losses, slopes = likelihood.loss_and_gradient(intercept + outputs + change @ design, values)
        loss, gradient = losses.sum() / typical + change @ change, design @ slopes / typical
        return loss / len(values), (gradient + 2 * change) / len(values)

    found = minimize(objective, np.zeros(2), jac=True, bounds=[(None, None), (-0.99, None)])
    return float(found.fun), (float(f"{unit * found.x[0]:.4g}"), float(f"{1 + found.x[1]:.4g}"))


def without_chance(line: Line, sample: Array, values: Array, likelihood: Likelihood) -> Line:
    """Correct a line that was fitted on a random sample, whose mean differs from all values'."""
    if not np.ptp(sample):  # such rows can calibrate nothing
        return IDENTITY
    chance = likelihood.link(sample.mean()) - likelihood.link(values.mean())
    return round(line[0] - float(chance), 4), line[1]
