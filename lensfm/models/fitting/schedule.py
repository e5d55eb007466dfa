"""The learning rates of the solvers that use AdamW."""

import numpy as np

from lensfm.core.arrays import Array

WARM_UP = 0.05  # the share of the steps over which the rate rises


def cosine_rates(peak: float, epoch: int, epochs: int, batches: int) -> Array:
    """Return the rate of each batch of one epoch. They warm up, and follow a cosine to zero."""
    done = (epoch + (np.arange(batches) + 0.5) / batches) / epochs
    return np.asarray(peak * np.minimum(1, done / WARM_UP) * (1 + np.cos(np.pi * done)) / 2)
