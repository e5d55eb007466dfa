"""The exact factorization machine as a scikit-learn estimator, for any matrix."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from lensfm.core.arrays import Array
from lensfm.core.threads import slices
from lensfm.features.groups import Group
from lensfm.solvers.base import standardise
from lensfm.solvers.descent import Descent, flat_pass
from lensfm.solvers.folding import sum_groups
from lensfm.solvers.sgd import SGD

# The rate times the longest row's squared length stays below this, or steps would overshoot.
STABLE_STEP = 0.25


class FMRegressor(RegressorMixin, BaseEstimator):
    """`intercept_ + X @ coef_ + sum_{j<l} <factors_[j], factors_[l]> x_j x_l`, fitted by SGD.

    The parameters are those of `solver: sgd`. Columns and targets are scaled inside the fit, and
    the fitted attributes are in the caller's units. A column that is all zero gets zero weights.
    """

    def __init__(
        self,
        rank: int = 8,
        epochs: int = 50,
        learning_rate: float = 0.01,
        regularization: float = 0.02,
        shrinkage: float = 1.0,
        init_std: float = 0.05,
        random_state: Any = 0,
    ) -> None:
        self.rank = rank
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.regularization = regularization
        self.shrinkage = shrinkage
        self.init_std = init_std
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=float, y_numeric=True)
        keys = self.get_params()
        rng = np.random.default_rng(check_random_state(keys.pop("random_state")).randint(2**31 - 1))
        solver = SGD.parse(keys | {"features": ["X"], "solver": "sgd"})
        X = _canonical(X)
        rows, columns = X.shape
        updates = np.bincount(X.indices, minlength=columns)
        # Centring a column without zeros costs no sparsity, and steps learn little from a raw year.
        centre = np.where(updates == rows, np.bincount(X.indices, X.data, columns) / rows, 0)
        X.data -= centre[X.indices]
        sizes = np.sqrt(np.bincount(X.indices, X.data**2, columns) / np.maximum(updates, 1))
        inverse = np.divide(1, sizes, out=np.zeros(columns), where=sizes > 1e-12 * np.abs(centre))
        X.data *= inverse[X.indices]
        targets, mean, unit = standardise(y.astype(float))

        rate = min(1, STABLE_STEP / (1 + X.power(2).sum(axis=1).max()) / solver.learning_rate)
        decay = np.append(solver.decay(updates), 0)
        descent = Descent(solver.first_factors(columns + 1, rng), rate, decay, rng)
        one_pass = flat_pass(descent, [X, sparse.csr_array(np.ones((rows, 1)))], targets)
        self.loss_curve_ = [unit * rmse for rmse in solver.descend(descent, one_pass, rows)]
        bias = unit * inverse * descent.bias[:-1]
        self.factors_ = unit**0.5 * inverse[:, None] * descent.factors[:-1, : solver.rank]
        # Multiplied out, (x_j - c_j)(x_l - c_l) adds to the linear terms and to the constant.
        shifts = centre[:, None] * self.factors_
        linear = np.einsum("jk,jk->j", self.factors_, shifts.sum(axis=0) - shifts)
        self.coef_ = bias - linear
        self.intercept_ = (
            mean + unit * float(descent.bias[-1]) + float(centre @ (linear / 2 - bias))
        )
        return self

    def predict(self, X: Any) -> Array:
        check_is_fitted(self)
        X = _canonical(validate_data(self, X, accept_sparse="csr", dtype=float, reset=False))
        weights = np.column_stack([self.coef_, self.factors_])[:, None]
        start = np.zeros(weights.shape[1:])

        def scores(rows: sparse.csr_array) -> Array:
            groups = [Group("X", range(X.shape[1]), rows)]
            sums = sum_groups(groups, {"X": weights}, start, {}, np.ones(rows.shape[0]), True)
            return sums[:, 0, 0]

        parts = [scores(X[part]) for part in slices(X.shape[0], 1 << 16)]
        return np.asarray(self.intercept_ + np.concatenate(parts))


def _canonical(X: Any) -> sparse.csr_array:
    table = sparse.csr_array(X, copy=True)
    table.sum_duplicates()
    table.eliminate_zeros()
    return table
