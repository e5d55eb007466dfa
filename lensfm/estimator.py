"""The exact factorization machine as scikit-learn estimators, for any matrix."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from lensfm.core.arrays import Array
from lensfm.core.threads import slices
from lensfm.interface.likelihoods import LOGISTIC
from lensfm.models.fm.scaling import TargetScaling
from lensfm.models.fm.sgd import SGD
from lensfm.models.fm.sgd_state import SgdState, flat_epoch

# The rate times the longest row's squared length stays below this, or steps would overshoot.
STABLE_STEP = 0.25


class _FM(BaseEstimator):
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

    def _fit(self, X: Any, y: Array, scaling: TargetScaling) -> Self:
        """Fit on centred and scaled columns, and then express the weights in the given ones."""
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
        targets, target_scale = scaling.targets(y), scaling.scale

        rate = min(1, STABLE_STEP / (1 + X.power(2).sum(axis=1).max()) / solver.learning_rate)
        penalty = np.append(solver.penalty(updates, scaling), 0)
        state = SgdState(solver.initial_factors(columns + 1, rng), rate, penalty, rng, scaling)
        run_epoch = flat_epoch(state, [X, sparse.csr_array(np.ones((rows, 1)))], targets)
        self.loss_curve_ = list(solver.descend(state, run_epoch, rows))
        bias = target_scale * inverse * state.bias[:-1]
        self.factors_ = target_scale**0.5 * inverse[:, None] * state.factors[:-1, : solver.rank]
        # Multiplied out, (x_j - c_j)(x_l - c_l) adds to the linear terms and to the constant.
        shifts = centre[:, None] * self.factors_
        linear = np.einsum("jk,jk->j", self.factors_, shifts.sum(axis=0) - shifts)
        self.coef_ = bias - linear
        self.intercept_ = (
            scaling.mean
            + target_scale * float(state.bias[-1])
            + float(centre @ (linear / 2 - bias))
        )
        return self

    def _scores(self, X: Any) -> Array:
        check_is_fitted(self)
        X = _canonical(validate_data(self, X, accept_sparse="csr", dtype=float, reset=False))
        squared_lengths = np.square(self.factors_).sum(axis=1)

        def output(rows: sparse.csr_array) -> Array:
            pairs = np.square(rows @ self.factors_).sum(axis=1) - rows.power(2) @ squared_lengths
            return np.asarray(rows @ self.coef_ + pairs / 2)

        parts = [output(X[part]) for part in slices(X.shape[0], 1 << 16)]
        return np.asarray(self.intercept_ + np.concatenate(parts))


class FMRegressor(RegressorMixin, _FM):
    __doc__ = _FM.__doc__

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=float, y_numeric=True)
        return self._fit(X, y.astype(float), TargetScaling.of(y.astype(float)))

    def predict(self, X: Any) -> Array:
        return self._scores(X)


class FMClassifier(ClassifierMixin, _FM):
    """`FMRegressor` with the logistic loss: the output is the second class's logit."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=float)
        check_classification_targets(y)
        if (kind := type_of_target(y, input_name="y")) != "binary":
            raise ValueError(f"Only binary classification is supported. The target is {kind}.")
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class; a classifier needs two")
        return self._fit(X, labels, TargetScaling.of(labels, are_labels=True))

    def decision_function(self, X: Any) -> Array:
        return self._scores(X)

    def predict_proba(self, X: Any) -> Array:
        logits = self._scores(X)
        return LOGISTIC.predictions(np.column_stack([-logits, logits]))

    def predict(self, X: Any) -> Array:
        is_second = self._scores(X) > 0
        return np.asarray(self.classes_[is_second.astype(int)])


def _canonical(X: Any) -> sparse.csr_array:
    """Return a CSR copy without duplicate entries or stored zeros."""
    table = sparse.csr_array(X, copy=True)
    table.sum_duplicates()
    table.eliminate_zeros()
    return table
