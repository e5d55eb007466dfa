"""EASE against its regressions, written out."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from helpers import IDS
from scipy import sparse

import lensfm
from lensfm.models.ease import weights as ease_weights

pytestmark = pytest.mark.filterwarnings("ignore:.*most rated")
NONE = np.zeros(0, int)


@pytest.mark.parametrize("shape", [(300, 40), (25, 70), (700, 300)])
def test_ease_is_one_ridge_regression_for_each_item_on_the_others(shape):
    rng = np.random.default_rng(0)
    x, ridge = rng.random(shape) * (rng.random(shape) < 0.3), rng.uniform(2, 9, shape[1])
    solver = ease_weights.unordered_solver(sparse.csr_array(np.float32(x)), ridge, NONE)
    found = solver(np.arange(shape[1]))(slice(0, shape[1]))
    for target in range(0, shape[1], 13):
        others = np.arange(shape[1]) != target
        gram = x[:, others].T @ x[:, others] + np.diag(ridge[others])
        assert found[others, target] == pytest.approx(
            np.linalg.solve(gram, x[:, others].T @ x[:, target]), abs=1e-4
        )
        assert found[target, target] == 0


@pytest.mark.parametrize(
    ("block", "shared"), [(np.arange(15), NONE), (np.array([9, 2, 14, 5, 0]), np.array([5, 1, 9]))]
)
def test_ease_with_order_regresses_the_next_items_on_the_decayed_history(block, shared):
    rng, decay, ahead = np.random.default_rng(0), 0.6, [1, 0.3]
    sizes = rng.integers(1, 9, 60)
    item, (x, y) = rng.integers(15, size=sizes.sum()), rng.random((2, sizes.sum()))
    indptr, inputs, targets = np.append(0, np.cumsum(sizes)), [], []
    for first, end in pairwise(indptr):
        for t in range(first, end - 1):
            past, future = np.arange(first, t + 1), np.arange(t + 1, min(t + 3, end))
            inputs.append(np.bincount(item[past], x[past] * decay ** (t - past), 15))
            targets.append(np.bincount(item[future], y[future] * ahead[: len(future)], 15))
    z = np.array(inputs)
    events = sparse.csr_array((np.float32(x), item, indptr), shape=(60, 15))
    solver = ease_weights.ordered_solver(
        events, y, np.full(15, 3.0), decay ** np.arange(9), np.array(ahead), shared
    )
    z, targets = z[:, block], np.array(targets)[:, block]
    expected = np.linalg.solve(z.T @ z + 3 * np.eye(len(block)), z.T @ targets)
    assert solver(block)(slice(0, len(block))) == pytest.approx(expected, abs=1e-5)


def test_a_block_with_shared_items_is_ease_on_its_own_columns():
    rng, block = np.random.default_rng(0), np.array([9, 2, 14, 5, 0, 7])
    x = rng.random((80, 15)) * (rng.random((80, 15)) < 0.4)
    solver = ease_weights.unordered_solver(
        sparse.csr_array(x), np.full(15, 2.0), np.array([5, 1, 9])
    )
    inverse = np.linalg.inv(x[:, block].T @ x[:, block] + 2 * np.eye(6))
    expected = np.eye(6) - inverse / inverse.diagonal()
    assert solver(block)(slice(0, 6)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("is_large", [False, True])
def test_ease_through_fit_scores_as_the_textbook_formula(is_large, monkeypatch):
    """Every user has 6 items and every item 20 users, so no weighting of either applies."""
    if is_large:
        monkeypatch.setattr("lensfm.models.ease.scorer.MANY_WEIGHTS", 0)
    rng = np.random.default_rng(0)
    x = np.vstack([np.eye(5)[rng.permutation(30) % 5].T for _ in range(20)])
    events = pd.DataFrame(np.argwhere(x), columns=IDS)
    inverse = np.linalg.inv(x.T @ x + 0.8 * len(events) ** 0.5 * np.eye(30))
    expected = x @ (np.eye(30) - inverse / inverse.diagonal())
    model = lensfm.fit(events, features=["history"], solver="ease")
    assert model.scores(range(100)).to_numpy() == pytest.approx(expected, abs=1e-3)
    assert model.predict(events) == pytest.approx(expected[x > 0], abs=1e-3)
    capped = lensfm.fit(events, features=["history"], solver="ease", neighbours=4, max_items=20)
    assert capped.trained.scorer.weights.shape == (30, 4)


@pytest.mark.parametrize("method", ["random", "last"])
def test_blocks_agree_with_the_exact_solution_and_leave_no_item_out(method, ml100k_frames):
    entry = {"solver": "ease", "features": ["history", "recent"], "split": {"method": method}}
    exact, in_blocks = (lensfm.fit(ml100k_frames[0], **entry, max_items=n) for n in (2000, 900))
    lists = [model.recommend(model.users)[["user", "item"]] for model in (exact, in_blocks)]
    assert len(lists[0].merge(lists[1])) > 0.85 * len(lists[0])
    assert (np.abs(in_blocks.trained.scorer.weights).max(axis=1) > 0).mean() > 0.98


def test_a_rare_item_is_recommended_from_its_neighbours():
    rng, user = np.random.default_rng(0), np.repeat(np.arange(3000), 6)
    events = pd.DataFrame(
        {"user": user, "item": user % 100 * 12 + rng.integers(12, size=len(user))}
    )
    rare = pd.DataFrame({"user": np.repeat([-1, -2], 3), "item": [0, 1, 5000] * 2})
    model = lensfm.fit(
        pd.concat([events, rare]), solver="ease", features=["history"], max_items=300
    )
    assert 5000 in model.recommend(history=[0, 1], k=11).item.tolist()
    assert set(model.recommend(history=[5000], k=2).item) == {0, 1}
