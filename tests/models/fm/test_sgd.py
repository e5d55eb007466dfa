import numpy as np
import pytest
from helpers import IDS, naive_fm, rmse
from scipy import sparse

import lensfm
from lensfm.core.jit import sparse_rows
from lensfm.models.fm import sgd
from lensfm.models.fm.kernels import sgd as kernels
from lensfm.models.fm.kernels.sgd import Design, ImplicitSums
from lensfm.models.fm.scaling import TargetScaling
from lensfm.models.fm.sgd_state import SgdState

RATE, DECAY = 0.01, 0.3


def start(columns, rank, link=None):
    rng = np.random.default_rng(0)
    scaling = TargetScaling(-0.5, 2.0, link=link)
    state = SgdState(
        rng.normal(0, 0.3, (columns, rank)), 1.0, np.full(columns, DECAY), rng, scaling
    )
    state.bias[:] = rng.normal(0, 0.3, columns)
    state.set_rate(RATE)
    return state


def table(rows):
    return sparse_rows(sparse.csr_array(np.array(rows, np.float32)))


def weights(state, rank):
    return np.column_stack([state.bias, state.factors[:, :rank]]).astype(float)


@pytest.mark.parametrize("rank", [0, 3, 32, 40])
@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("link", [None, "logit"])
def test_a_step_follows_the_finite_difference_gradient(rank, exact, link):
    blocks = np.array([[1, 0.5, 0, 0, 0], [0, 0, 0, -2, 0.7]])
    x, state = blocks.sum(axis=0), start(5, rank, link)
    before = weights(state, rank)

    def loss(at):
        output = naive_fm(x, at[:, 0], at[:, 1:], lambda j, k: exact or (j < 2) != (k < 2))
        of_row = np.logaddexp(0, 0.5 - 2 * output) if link else (1 - output) ** 2 / 2
        return of_row + DECAY * (at[x != 0] ** 2).sum() / 2

    nudges = np.eye(before.size).reshape(-1, *before.shape) * 1e-6
    gradient = np.reshape(
        [(loss(before + d) - loss(before - d)) / 2e-6 for d in nudges], before.shape
    )
    kernels.fm_steps(
        np.uint32([[0, 1]]), np.float32([1]), Design(table(blocks), 2, exact), state.parameters
    )
    assert (before - weights(state, rank)) / RATE == pytest.approx(gradient, abs=1e-4)


@pytest.mark.parametrize("rank", [5, 16, 32, 70])
def test_the_mf_kernel_is_the_fm_kernel(rank):
    rng = np.random.default_rng(1)
    rows = (rng.integers(5, size=(200, 2)) + np.array([0, 5])).astype(np.uint32)
    targets = rng.normal(size=200).astype(np.float32)
    fast = start(10, rank)
    general = start(10, rank)
    error = kernels.mf_steps(rows, targets, fast.parameters)
    assert error == pytest.approx(
        kernels.fm_steps(rows, targets, Design(table(np.eye(10)), 2, True), general.parameters),
        1e-4,
    )
    assert weights(fast, rank) == pytest.approx(weights(general, rank), abs=1e-5)


@pytest.mark.parametrize("rank", [5, 32])
@pytest.mark.parametrize("general", [True, False])
def test_the_implicit_sum_steps_as_the_whole_history_would(rank, general):
    # Columns: the user, four in the history, three items, the implicit sum.
    user, history, summed = np.eye(9)[0], np.r_[0, [0.5] * 4, [0] * 4], np.eye(9)[8]
    rows, targets = np.uint32([[0, 1], [0, 2], [0, 3]]), np.float32([1, -1, 2])
    plain, fast, items = start(9, rank), start(9, rank), np.eye(9)[5:8]
    kernels.fm_steps(
        rows, targets, Design(table([user + history, *items]), 2, False), plain.parameters
    )
    design = Design(table([user + summed, *items]), 2, False) if general else None
    rows = rows if general else np.uint32([[0, 5], [0, 6], [0, 7]])
    sums = ImplicitSums(table([history]), 8)
    kernels.implicit_steps(
        np.array([0]), np.array([0, 3]), rows, targets, sums, design, fast.parameters
    )
    assert weights(fast, rank)[:8] == pytest.approx(weights(plain, rank)[:8], abs=1e-6)


def test_threads_with_copies_of_shared_columns_fit_as_well_as_one_thread(monkeypatch):
    ratings, items, users = lensfm.generate(250_000, 6000, 3000)
    test = ratings.sample(frac=0.1, random_state=0)
    entry = {"features": [*IDS, "user_attributes", "item_attributes"], "solver": "sgd", "rank": 8}

    def error():
        return rmse(
            lensfm.fit(ratings.drop(test.index), items, users, **entry).predict(test), test.rating
        )

    with_copies = error()
    monkeypatch.setattr("lensfm.models.fm.schedule.RATINGS_IN_A_BLOCK", 10**9)
    assert with_copies != error() == pytest.approx(with_copies, abs=0.004)


def test_early_stopping_chooses_on_validation_rows_and_then_refits(made_up, monkeypatch):
    ratings, seen = made_up[0], []
    build = sgd.build_matrix
    monkeypatch.setattr(sgd, "build_matrix", lambda f, g: seen.append(f.ratings) or build(f, g))
    entry = {"features": [*IDS, "history"], "solver": "sgd"}
    model = lensfm.fit(
        ratings, **entry, epochs=200, early_stopping=True, split={"method": "temporal"}
    )
    best = model.curve.validation.idxmin() + 1
    assert len(model.curve) == best + 8 < 200
    assert sorted(seen[0].timestamp) == sorted(ratings.timestamp)[:5400]
    refit = lensfm.fit(
        ratings, **entry, epochs=int(best), anneal=False, split={"method": "temporal"}
    )
    assert (model.predict(ratings) == refit.predict(ratings)).all()


@pytest.mark.parametrize(
    "entry", [{"solver": "sgd"}, {"solver": "sgd", "epochs": 1}, {"solver": "poly2"}]
)
def test_divergence_is_an_error(made_up, entry):
    with pytest.raises(lensfm.LensfmError, match=r"diverged.*learning_rate"):
        lensfm.fit(made_up[0], features=IDS, learning_rate=10, **entry)
