"""How well the rate of positive labels among a value's other rows predicts a row's label."""

import numpy as np

from lensfm.core.arrays import Array


def relative_error(codes: Array, labels: Array, prior_rows: float = 2) -> float:
    """Return the leave-one-out squared error of each value's rate, over the labels' variance.

    A value's rate is smoothed with `prior_rows` rows of the overall rate.
    """
    rows, positives, rate = np.bincount(codes), np.bincount(codes, labels), labels.mean()
    others = rows - 1 + prior_rows
    for_negative = (positives + prior_rows * rate) / others
    for_positive = for_negative - 1 / others
    errors = positives * (1 - for_positive) ** 2 + (rows - positives) * for_negative**2
    return float(errors.sum() / (len(labels) * rate * (1 - rate) or 1))
