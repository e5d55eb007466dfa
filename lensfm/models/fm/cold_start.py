"""Cold-start shrinkage of `history`, `audience` and the counts towards their population means.

A user or item without training ratings is either obscure, and then those groups rightly say that it
has next to no ratings, or new. A new one goes on to be rated like any other, so it is better
described by the population mean. `shrinkage` is the weight of that second case, from 0 to 1.
"""

import numpy as np

from lensfm.core.arrays import Array
from lensfm.data.splits import Split

# The shrinkage is 0 once users or items with a single rating hold this share of the ratings.
OBSCURE_SHARE = 0.07


def estimate_shrinkage(counts: Array) -> float:
    """Estimate the shrinkage from training counts. Where many have one rating, many have none."""
    singletons = np.count_nonzero(counts == 1) / counts.sum()
    return float(max(0, 1 - singletons / OBSCURE_SHARE))


def shrinkage_factors(split: Split) -> dict[str, float]:
    """Return the factor on each side's estimate that suits a split, as validation rows chose it.

    A split by rows leaves only obscure items unrated. After a cut in time the items are new, and
    new users' first ratings are a little unlike the average.
    """
    may_be_new = split.method in ("temporal", "given")
    return {"user": 0.85 if split.kind == "temporal" else 1.0, "item": 1.0 if may_be_new else 0.0}


def own_weight(counts: Array, shrinkage: float) -> Array:
    """Return the weight of a new row's own features, against the population mean, by its count."""
    return np.asarray(1 - shrinkage / np.sqrt(counts + 1), np.float32)
