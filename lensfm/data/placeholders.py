"""Values that stand out from a rating scale, such as 999 or -1 for "not rated"."""

import numpy as np

from lensfm.core.arrays import Array

MOST_PLACEHOLDERS = 3  # distinct values at one end of the scale
FEWEST_ZEROS = 20


def find_placeholder(levels: Array, counts: Array) -> float | None:
    """Return a value that seems no rating, given the sorted distinct values and their counts.

    It is one of three kinds: a value far beyond a scale whose end is often used, a negative one
    below a gap, or a zero that is far more common than the low ratings. The long tail of play
    counts is none of them, since it thins out before its gaps.
    """
    for sign in (1, -1):
        values, uses = sign * levels[::sign], counts[::sign]
        for inside in range(max(3, len(values) - MOST_PLACEHOLDERS), len(values)):
            end, width = values[inside - 1], values[inside - 1] - values[0]
            at_end = uses[:inside][values[:inside] >= end - 0.05 * width].sum()
            is_far = values[inside] > max(0, end + width)  # at the low end, only below zero
            if is_far and at_end >= max(3, 0.01 * uses[:inside].sum()):
                return float(sign * values[inside])
    if len(levels) < 4:
        return None
    gaps = np.diff(levels)
    if levels[0] < 0 <= levels[1] and gaps[0] > 1.5 * np.median(gaps[1:]):
        return float(levels[0])
    # Among counts 1 is the commonest value after 0, but among ratings it is rare.
    rare_ones = 10 * counts[1] < counts[0] and 2 * counts[1] < counts[2:].max()
    if levels[0] == 0 and rare_ones and counts[0] >= max(FEWEST_ZEROS, counts.sum() / 10):
        return 0.0
    return None
