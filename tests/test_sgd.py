import numpy as np
import pytest
from helpers import IDS, features_of, naive_fm
from lensfm.models.fm.descent import Descent, unsigned
from lensfm.solvers import sgd_kernels as kernels
from lensfm.solvers import training
from scipy import sparse

import lensfm
from lensfm.data.splits import Split, held_out

RATE, DECAY = 0.01, 0.3


def start(columns, rank):
    rng = np.random.default_rng(0)
    descent = Descent(rng.normal(0, 0.3, (columns, rank)), 1.0, np.full(columns, DECAY), rng)
    descent.bias[:] = rng.normal(0, 0.3, columns)
    descent.set_rate(RATE)
    return descent


def table(rows):
    return unsigned(sparse.csr_array(np.array(rows, np.float32)))


def weights(descent, rank):
    return np.column_stack([descent.bias, descent.factors[:, :rank]]).astype(float)


@pytest.mark.parametrize("rank", [0, 3, 32, 40])
@pytest.mark.parametrize("exact", [True, False])
def test_a_step_follows_the_finite_difference_gradient(rank, exact):
    blocks = np.array([[1, 0.5, 0, 0, 0], [0, 0, 0, -2, 0.7]])
    x, descent = blocks.sum(axis=0), start(5, rank)
    before = weights(descent, rank)

    def loss(at):
        error = 1.5 - naive_fm(x, at[:, 0], at[:, 1:], lambda j, k: exact or (j < 2) != (k < 2))
        return (error**2 + DECAY * (at[x != 0] ** 2).sum()) / 2

    nudges = np.eye(before.size).reshape(-1, *before.shape) * 1e-6
    gradient = np.reshape(
        [(loss(before + d) - loss(before - d)) / 2e-6 for d in nudges], before.shape
    )
    kernels.fm_steps(
        np.uint32([[0, 1]]), np.float32([1.5]), table(blocks), 2, exact, *descent.state
    )
    assert (before - weights(descent, rank)) / RATE == pytest.approx(gradient, abs=1e-4)


@pytest.mark.parametrize("rank", [5, 16, 32, 70])
def test_the_mf_kernel_is_the_fm_kernel(rank):
    rng = np.random.default_rng(1)
    rows = (rng.integers(5, size=(200, 2)) + np.array([0, 5])).astype(np.uint32)
    targets, fast, general = (
        rng.normal(size=200).astype(np.float32),
        start(10, rank),
        start(10, rank),
    )
    error = kernels.mf_steps(rows, targets, *fast.state)
    assert error == pytest.approx(
        kernels.fm_steps(rows, targets, table(np.eye(10)), 2, True, *general.state), 1e-4
    )
    assert weights(fast, rank) == pytest.approx(weights(general, rank), abs=1e-5)


def test_a_stand_in_steps_as_the_whole_history_would():
    # Columns: the user, four in the history, three items, the stand-in.
    user, history, stand_in = np.eye(9)[0], np.r_[0, [0.5] * 4, [0] * 4], np.eye(9)[8]
    rows, targets = np.uint32([[0, 1], [0, 2], [0, 3]]), np.float32([1, -1, 2])
    plain, pooled, items = start(9, 20), start(9, 20), np.eye(9)[5:8]
    kernels.fm_steps(rows, targets, table([user + history, *items]), 2, False, *plain.state)
    run = np.array([0]), np.array([0, 3]), table([history]), 8
    kernels.pooled_steps(
        *run, rows, targets, table([user + stand_in, *items]), 2, False, *pooled.state
    )
    assert weights(pooled, 20)[:8] == pytest.approx(weights(plain, 20)[:8], abs=1e-6)


def test_early_stopping_chooses_on_validation_rows_and_then_refits(made_up, monkeypatch):
    ratings, seen = made_up[0], []
    build = training.build_matrix
    monkeypatch.setattr(
        training, "build_matrix", lambda f, g: seen.append(f.ratings) or build(f, g)
    )
    entry = {"features": [*IDS, "history"], "solver": "sgd"}
    model = lensfm.fit(
        ratings, **entry, epochs=200, early_stopping=True, split={"method": "temporal"}
    )
    best = model.curve.validation.idxmin() + 1
    assert len(model.curve) == best + 8 < 200
    everything = features_of(ratings).ratings
    past = ~held_out(everything, Split(method="temporal", test_fraction=0.1))
    assert seen[0].timestamp.tolist() == everything.timestamp[past].tolist()
    refit = lensfm.fit(ratings, **entry, epochs=int(best), anneal=False)
    assert (model.predict(ratings) == refit.predict(ratings)).all()


@pytest.mark.parametrize(
    "entry", [{"solver": "sgd"}, {"solver": "sgd", "epochs": 1}, {"solver": "poly2"}]
)
def test_divergence_is_an_error(made_up, entry):
    with pytest.raises(lensfm.LensfmError, match=r"diverged.*learning_rate"):
        lensfm.fit(made_up[0], features=IDS, learning_rate=10, **entry)
