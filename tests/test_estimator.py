import numpy as np
import pytest
from helpers import naive_fm
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.utils.estimator_checks import check_estimator

from lensfm import FMClassifier, FMRegressor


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


def test_the_classifier_passes_scikit_learns_checks():
    check_estimator(FMClassifier(), on_skip=None)


def test_the_classifier_learns_a_pairwise_rule_from_a_libsvm_file(tmp_path):
    rng = np.random.default_rng(0)
    first, second = rng.integers(6, size=(2, 6000))
    chance = np.where((first + second) % 2, 0.8, 0.1)
    labels = np.where(rng.random(6000) < chance, 1, -1)
    lines = (f"{y} {a}:1 {6 + b}:1\n" for y, a, b in zip(labels, first, second, strict=True))
    (tmp_path / "train.libfm").write_text("".join(lines))
    X, y = load_svmlight_file(tmp_path / "train.libfm")
    model = FMClassifier().fit(X, y)
    assert np.abs(model.predict_proba(X)[:, 1] - chance).mean() < 0.04
    assert set(model.predict(X)) == {-1, 1}
