"""The products of each two features of a row, for polynomial regression."""

import numpy as np
from scipy.sparse import csr_array

from lensfm.core.arrays import Array, starts_of


def pair_products(flat: csr_array) -> tuple[Array, Array, Array]:
    """Each row's terms as (row starts, keys, values).

    The key of columns j < l is `j * width + l`. The linear term of j has the key of (j, j).
    """
    flat = flat.sorted_indices()
    sizes = np.diff(flat.indptr).astype(np.int64)
    entries = np.arange(flat.nnz)
    partners = np.repeat(flat.indptr[1:], sizes) - entries
    first = np.repeat(entries, partners)
    second = first + np.arange(len(first)) - np.repeat(starts_of(partners)[:-1], partners)
    keys = flat.indices[first].astype(np.int64) * flat.shape[1] + flat.indices[second]
    values = flat.data[first] * np.where(first == second, np.float32(1), flat.data[second])
    return starts_of(sizes * (sizes + 1) // 2), keys, values
