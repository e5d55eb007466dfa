"""Cold-start shrinkage of `history`, `audience` and the counts towards their population means.

A user or item without training ratings is either obscure, and then those groups rightly say that it
has next to no ratings, or new. A new one goes on to be rated like any other, so it is better
described by the population mean. `novelty` is the weight of that second case, from 0 to 1.
"""

import numpy as np

from lensfm.core.arrays import Array
from lensfm.data.splits import Split

OBSCURE_SHARE = 0.07  # of the ratings: if users or items with no other rating hold it, novelty is 0


def novelty_of(counts: Array) -> float:
    """Estimate the novelty from training counts. Where many have one rating, many have none."""
    singletons = np.count_nonzero(counts == 1) / counts.sum()
    return float(max(0, 1 - singletons / OBSCURE_SHARE))


def novelty_factors(split: Split) -> dict[str, float]:
    """Return the factor on each side's estimate that suits a split, as validation rows chose it.

    A split by rows leaves only obscure items unrated. After a cut in time the items are new, and
    new users' first ratings are a little unlike the average. Without a known split, items may be
    either.
    """
    if split.kind == "temporal":
        return {"user": 0.85, "item": 1.0}
    is_known = bool(split.model_fields_set) and split.method != "given"
    return {"user": 1.0, "item": 0.0 if is_known else 0.5}


def own_share(counts: Array, novelty: float) -> Array:
    """Return the weight of a new row's own features, against the population mean, by its count."""
    return np.asarray(1 - novelty / np.sqrt(counts + 1), np.float32)
