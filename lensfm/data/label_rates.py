"""How well the rate of positive labels among a value's other rows predicts a row's label."""

import numpy as np

from lensfm.core.arrays import Array

PRIOR_ROWS = 2  # of the overall rate, that each value's rate is smoothed with


def relative_error(codes: Array, labels: Array) -> float:
    """Return the leave-one-out squared error of each value's rate, over the labels' variance."""
    rows, positives, rate = np.bincount(codes), np.bincount(codes, labels), labels.mean()
    others = rows - 1 + PRIOR_ROWS
    for_negative = (positives + PRIOR_ROWS * rate) / others
    for_positive = for_negative - 1 / others
    errors = positives * (1 - for_positive) ** 2 + (rows - positives) * for_negative**2
    return float(errors.sum() / (len(labels) * rate * (1 - rate) or 1))
