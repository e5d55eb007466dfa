"""A context column's codes. Its labels alone say which values were pooled, and how."""

import re
from collections.abc import Sequence

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array

RARE = "(rare)"
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
BIN = re.compile(r"\[(-?\d+(?:\.\d+)?(?:e[-+]\d+)?)?\.\.[-+.e\d]*\)")  # see `bin_labels`


def as_numbers(values: Sequence[str]) -> Array:
    """Return each value as a number, or NaN."""
    is_number = re.compile(_NUMBER).fullmatch
    return np.array([float(v) if is_number(v) else np.nan for v in values])


def context_codes(values: Sequence[str], labels: Sequence[str]) -> Array:
    """Return the position of each value's own label, or else of its bin, of RARE, or UNKNOWN."""
    position = dict(zip(labels, range(len(labels)), strict=True))
    codes = np.array([position.get(each, UNKNOWN) for each in values], np.int32)
    if (codes == UNKNOWN).any():
        bins = [found for each in labels if each.startswith("[") and (found := BIN.fullmatch(each))]
        if bins:
            bins.sort(key=lambda found: float(found[1] or "-inf"))
            edges, numbers = [float(found[1]) for found in bins[1:]], as_numbers(values)
            of_bins = np.array([position[found[0]] for found in bins])
            is_binned = (codes == UNKNOWN) & ~np.isnan(numbers)
            codes[is_binned] = of_bins[np.searchsorted(edges, numbers[is_binned], side="right")]
        codes[codes == UNKNOWN] = position.get(RARE, UNKNOWN)
    return codes
