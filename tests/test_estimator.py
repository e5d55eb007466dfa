import numpy as np
import pytest
from helpers import naive_fm
from scipy import sparse
from sklearn.utils.estimator_checks import check_estimator

from lensfm import FMRegressor


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_checks():
    assert {each["status"] for each in check_estimator(FMRegressor())} <= {"passed", "skipped"}


@pytest.mark.parametrize("density", [0.3, 1])
def test_it_learns_a_planted_interaction(density):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 10)) * (rng.random((3000, 10)) < density) * np.logspace(-1, 2, 10)
    X[:, 9] = 0
    y = 7 + 3 * X[:, 0] * X[:, 5] + X[:, 2]
    model = FMRegressor().fit(sparse.csr_array(X[:2500]), y[:2500])
    assert model.score(X[2500:], y[2500:]) > 0.97
    assert model.factors_[0] @ model.factors_[5] == pytest.approx(3, rel=0.1)
    assert not model.factors_[9].any()
    expected = [model.intercept_ + naive_fm(x, model.coef_, model.factors_) for x in X[:9]]
    assert model.predict(X[:9]) == pytest.approx(expected)


def test_columns_far_from_zero():
    X = np.random.default_rng(0).normal(1995, 10, (1000, 3))
    y = X[:, 0] + 0.1 * (X[:, 1] - 1995) * (X[:, 2] - 1995)
    assert FMRegressor().fit(X, y).score(X, y) > 0.98
