"""Degree-2 polynomial regression: the model that factorization improves on."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from lensfm.core.errors import LensfmError
from lensfm.core.limits import check_count, check_memory
from lensfm.features.groups import POOLED
from lensfm.features.matrix import BlockMatrix
from lensfm.features.pairs import pair_products
from lensfm.model.weights import PairWeights, Weights
from lensfm.solvers.base import Epoch, standardise
from lensfm.solvers.sgd import GradientSolver

BYTES_FOR_A_TERM = 80


class Poly2(GradientSolver):
    """Prediction: `mean + sum_j w_j x_j + sum_{j<l} w_jl x_j x_l`.

    That is a linear model of the products, and is fitted as one, with the loss and update of
    `sgd`. A pair that training never saw adds nothing.
    """

    learning_rate: float = Field(default=0.002, gt=0)
    regularization: float = Field(default=0.01, ge=0)

    def run(self, matrix: BlockMatrix) -> Iterator[Epoch]:
        from lensfm.solvers.descent import Descent, flat_pass

        if any(map(matrix.has, POOLED.values())):
            raise LensfmError("poly2 can't take history or audience: they have too many pairs")
        ratings = matrix.shape[0]
        terms = int(matrix.nonzeros * (matrix.nonzeros / ratings + 2) / 2)
        check_memory(terms * BYTES_FOR_A_TERM, "this fit", "use fewer features")
        check_count(terms, 2**31 - 1, "products of features")
        starts, every_key, values = pair_products(matrix.to_csr())
        keys, columns, updates = np.unique(every_key, return_inverse=True, return_counts=True)
        products = csr_array((values, columns, starts), shape=(ratings, len(keys)))
        targets, intercept, unit = standardise(matrix.features.ratings.value)
        rng = np.random.default_rng(self.seed)
        no_factors = np.zeros((len(keys), 0))
        descent = Descent(no_factors, 1.0, self.decay(updates), rng)
        nothing = {n: np.zeros((b.width, 1, 1), np.float32) for n, b in matrix.blocks.items()}

        def weights() -> Weights:
            return Weights(intercept, unit, nothing, pairs=PairWeights(keys, descent.bias.copy()))

        for rmse in self.descend(descent, flat_pass(descent, [products], targets), ratings):
            yield Epoch(unit * rmse, weights)
