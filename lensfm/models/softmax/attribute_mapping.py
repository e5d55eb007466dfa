"""Attribute-to-feature mapping (Gantner and others, 2010), which gives a new item its vector.

In training, an item's id and attributes share the work, so the attributes alone say too little
about an item that has no id. They are therefore fitted again, to the whole vectors.
"""

import numpy as np
from scipy import sparse

from lensfm.core.arrays import Array
from lensfm.core.jit import sparse_rows
from lensfm.core.simd import padded_zeros
from lensfm.features.attributes import Attribute
from lensfm.features.groups import attribute_table
from lensfm.models.fm.kernels import least_squares as kernels
from lensfm.models.fm.kernels.regression import BIAS_COLUMN, EXACT

# The ridges and the power were chosen on validation items.
RIDGE = 3.0
CONTENT_RIDGE = 1.0  # for a text or a vector
POPULARITY_POWER = 0.25  # an item weighs its number of users to this power
SWEEPS = 30  # of coordinate descent


def regress_on_attributes(
    vectors: Array, attributes: dict[str, sparse.csr_array], ridges: list[float], counts: Array
) -> tuple[Array, dict[str, Array]]:
    """Return the intercept, and each attribute's [values, width], of a weighted ridge regression.

    `vectors` is [items, width], each attribute is [items, values] and has a ridge, and `counts`
    is [items].
    """
    n_items, size = len(vectors), BIAS_COLUMN + vectors.shape[1]
    tables = [sparse.csr_array(np.ones((n_items, 1), np.float32)), *attributes.values()]
    design = sparse.hstack(tables, "csc")
    residuals, weights = padded_zeros(n_items, size), padded_zeros(design.shape[1], size)
    residuals[:, BIAS_COLUMN:size] = vectors
    item_weights = counts.astype(np.float32) ** POPULARITY_POWER
    item_weights /= item_weights.mean()
    ones = np.ones(residuals.shape[1], np.float32)
    sizes = [table.shape[1] for table in tables]
    group, precisions = (
        np.repeat(np.arange(len(sizes)), sizes),
        np.outer([min(ridges), *ridges], ones),
    )
    features = kernels.Features(sparse_rows(design), group, precisions.astype(np.float32), weights)
    for _ in range(SWEEPS):
        kernels.update_features(features, ones, item_weights, EXACT, residuals, size)
    ends = np.cumsum(sizes)
    intercept, *others = np.split(weights[:, BIAS_COLUMN:size].copy(), ends[:-1])
    return intercept[0], dict(zip(attributes, others, strict=True))


def map_unrated_items(
    outputs: Array, inputs: Array, attributes: list[Attribute], counts: Array
) -> dict[str, Array]:
    """Overwrite the unrated items' vectors, which come last, and return the attributes' weights.

    `outputs` is [items + 1, 1 + rank], and `inputs` is [items + 1, rank]. The last row has no
    attributes, and so keeps the intercept.
    """
    n_rated = int(np.count_nonzero(counts))
    tables = {each.name: attribute_table(each) for each in attributes}
    rated = {name: table[:n_rated] for name, table in tables.items()}
    ridges = [CONTENT_RIDGE if each.is_content else RIDGE for each in attributes]
    intercept, weights = regress_on_attributes(outputs[:n_rated], rated, ridges, counts[:n_rated])
    outputs[n_rated:] = intercept + sum(t[n_rated:] @ weights[n] for n, t in tables.items())
    inputs[n_rated:] = outputs[n_rated:, 1:]
    return weights
