"""ALS, implicit ALS and the sampler, against linear algebra and planted truth."""

import numpy as np
import pandas as pd
import pytest
from helpers import IDS, features_of, naive_fm, rmse
from scipy import stats

import lensfm
from lensfm.features.matrix import build_matrix
from lensfm.models.fm.alternating import AlsState
from lensfm.models.fm.chain import Chain, normal_draws
from lensfm.models.fm.kernels.least_squares import MOST_COORDINATE_FLOATS
from lensfm.models.fm.kernels.regression import EXACT, Draw


def regression(matrix, state, user):
    """One user's design and targets with all else fixed, from the equation and the flat matrix."""
    weights = np.concatenate([each[:, 0] for each in state.point_weights().values()]).astype(float)
    own = matrix.features.ratings.user == user
    others = matrix.to_csr()[own].toarray()
    others[:, user] = 0
    rest = [naive_fm(x, weights[:, 0], weights[:, 1:]) for x in others]
    design = np.column_stack([np.ones(len(others)), others @ weights[:, 1:]])
    return design, matrix.features.ratings.value[own] - rest


@pytest.mark.parametrize("rank", [0, 5, 14, 16, 32, 67])
@pytest.mark.parametrize("groups", [IDS, [*IDS, "day"], [*IDS, "day", "context"]])
@pytest.mark.parametrize(("by_coordinate", "relaxation"), [(False, 1.0), (True, 1.4)])
def test_each_vector_is_its_ridge_regressions_solution(rank, groups, by_coordinate, relaxation):
    """By coordinate, it takes one step of successive over-relaxation on the normal equations."""
    ratings = lensfm.generate(1500, 10, 600)[0]
    ratings = ratings.assign(a=ratings.item % 3, b=ratings.timestamp % 2)
    features = features_of(ratings, context=["a", "b"])
    matrix = build_matrix(features, groups)
    state = AlsState(matrix, rank, np.float32(features.ratings.value), False)
    state.vectors[:, 1 : state.size] = np.random.default_rng(0).normal(
        0, 0.3, (len(state.vectors), rank + 1)
    )
    users, items = state.blocks["user"], state.blocks["item"]
    roots = state.sqrt_precision[: items.span.stop]
    roots[:] = np.linspace(0.5, 2, len(roots))
    users.prior_means[:, 1 : state.size] = 0.1
    root = np.random.default_rng(1).normal(0, 0.3, (rank + 1, rank + 1))
    users.shared_gram[1 : state.size, 1 : state.size] = root @ root.T
    before = state.vectors[:, 1 : state.size].astype(float)
    state.update_vectors("user", EXACT._replace(relaxation=relaxation), by_coordinate)
    for user in range(10):
        design, targets = regression(matrix, state, user)
        rated = features.ratings.item[features.ratings.user == user]
        weighted = design.T * (roots[user] * roots[items.span][rated]) ** 2
        gram = weighted @ design + np.eye(rank + 1) + root @ root.T
        solved = (
            np.tril(gram, -1) + np.diag(gram.diagonal() / relaxation) if by_coordinate else gram
        )
        step = np.linalg.solve(solved, weighted @ targets + 0.1 - gram @ before[user])
        expected = before[user] + step
        assert state.vectors[user, 1 : state.size] == pytest.approx(expected, abs=2e-3)


class HeldPrecisions(Chain):
    """A chain in which every precision stays at 1."""

    def sweep(self):
        for block in self.state.blocks.values():
            block.precision[:] = block.group_precision[:] = 1
        for session in self.state.sessions.values():
            session.precision = 1.0
        return super().sweep()

    def _draw_noise_precisions(self, block):
        pass


@pytest.mark.parametrize("over_relaxation", [1.0, 1.8])
def test_sweeps_draw_from_the_closed_form_posterior_of_a_linear_model(over_relaxation):
    """With the precisions held, the posterior of all biases is one known Gaussian."""
    ratings, items, _ = lensfm.generate(60, 10, 12, seed=2)
    features = features_of(ratings, items)
    matrix = build_matrix(features, [*IDS, "genres", "session"])
    targets = np.float32(features.ratings.value - 3.5)
    chain, draws = HeldPrecisions(matrix, 0, targets, 0, over_relaxation, 50), []
    for _ in range(30_000):
        chain.sweep()
        draws.append(
            np.concatenate([each[:, 0, 0] for each in chain.state.point_weights().values()])
        )
    flat = np.column_stack([matrix.to_csr().toarray(), np.ones((60, 2))])  # and each side's mean
    covariance = np.linalg.inv(flat.T @ flat + np.eye(flat.shape[1]))
    assert np.mean(draws, axis=0) == pytest.approx((covariance @ flat.T @ targets)[:-2], abs=0.06)
    assert np.cov(draws, rowvar=False) == pytest.approx(covariance[:-2, :-2], abs=0.1)


def test_a_vector_with_very_many_ratings_is_solved_as_a_whole():
    n_ratings = MOST_COORDINATE_FLOATS // 128 + 1
    rng = np.random.default_rng(0)
    ratings = pd.DataFrame({"user": range(n_ratings), "item": 0, "rating": rng.random(n_ratings)})
    matrix, found = build_matrix(features_of(ratings), IDS), []
    for by_coordinate in (False, True):
        state = AlsState(matrix, 126, np.float32(ratings.rating), False)
        state.initialize(np.random.default_rng(0), 0.3)
        state.update_vectors("item", by_coordinate=by_coordinate)
        found.append(state.blocks["item"].vectors)
    assert found[0].any() and np.array_equal(*found)


@pytest.mark.parametrize(("by_coordinate", "relaxation"), [(False, 1.0), (True, 1.5)])
def test_draws_of_factors_match_their_closed_form_conditional(by_coordinate, relaxation):
    features = features_of(lensfm.generate(30, 3, 30)[0])
    matrix = build_matrix(features, IDS)
    state = AlsState(matrix, 3, np.float32(features.ratings.value), False)
    rng, draws = np.random.default_rng(0), []
    state.initialize(rng, 0.7)
    for _ in range(8000):
        noise = rng.standard_normal((3, 5), np.float32) * (2 / relaxation - 1) ** 0.5
        state.update_vectors("user", Draw(noise, relaxation), by_coordinate)
        draws.append(state.vectors[0, 1:5].copy())
    design, targets = regression(matrix, state, 0)
    covariance = np.linalg.inv(design.T @ design + np.eye(4))
    assert np.mean(draws, axis=0) == pytest.approx(covariance @ design.T @ targets, abs=0.03)
    assert np.cov(draws, rowvar=False) == pytest.approx(covariance, abs=0.02)


def test_the_sampler_recovers_planted_weights_and_noise():
    rng = np.random.default_rng(0)
    user, item = np.divmod(rng.permutation(200 * 300)[:30_000], 300)
    p = rng.normal(0, 0.6, (200, 3))
    q = rng.normal(0, 0.6, (300, 3))
    effect = np.array([-0.5, 0.0, 0.7])
    truth = (p[user] * q[item]).sum(axis=1) + effect[item % 3]
    noise = np.where(user % 2, 0.3, 0.5)
    ratings = pd.DataFrame({"user": user, "item": item, "rating": truth + rng.normal(0, noise)})
    items = pd.DataFrame({"item": range(300), "kind": list("abc") * 100})
    model = lensfm.fit(ratings[:27_000], items, features=[*IDS, "kind"], solver="gibbs", rank=6)
    mean, std = model.predict(ratings[27_000:], return_std=True)
    assert rmse(mean, truth[27_000:]) < 0.12
    for planted in (0.3, 0.5):
        assert std[noise[27_000:] == planted].mean() == pytest.approx(planted, abs=0.05)
    new = pd.DataFrame({"item": [900, 901, 902], "kind": list("abc")})
    assert model.with_items(new).scores(range(200))[
        [900, 901, 902]
    ].mean().tolist() == pytest.approx(effect, abs=0.05)

    chain = Chain(
        build_matrix(features_of(ratings), IDS), 6, np.float32(ratings.rating), 0, 1.8, 50
    )
    assert [chain.sweep() for _ in range(40)][-1] == pytest.approx(
        np.mean(noise**2) ** 0.5, abs=0.01
    )


def test_implicit_als_on_a_full_matrix_is_its_shrunken_svd():
    """With every pair rated, the loss has a closed form: singular values less a threshold."""
    rng = np.random.default_rng(0)
    stars = rng.integers(1, 6, (3, 12))[rng.integers(3, size=20)]
    stars[rng.random(stars.shape) < 0.2] = 5
    ratings = pd.DataFrame(stars).stack().rename_axis(IDS).rename("rating").reset_index()
    keys = {"regularization": 0.3, "unobserved_weight": 0.2, "preferences": [1, 2, 3, 4, 5]}
    model = lensfm.fit(ratings, features=IDS, solver="ials", rank=12, epochs=300, **keys)
    left, values, right = np.linalg.svd(stars, full_matrices=False)
    ridge = 0.3 * (12 * 20) ** 0.25  # as the manual gives it
    expected = left * np.maximum(values - ridge, 0) / 1.2 @ right
    assert model.scores(range(20)).to_numpy() == pytest.approx(expected, abs=0.01)


def test_implicit_als_finds_a_larger_ridge_for_sparse_data():
    events = lensfm.generate_log(12_000, 2500, 600)[0].dropna()
    model = lensfm.fit(events, features=IDS, solver="ials")
    assert model.chosen["regularization"] > 1


def test_the_sampler_keeps_its_size_in_proportion_to_sparse_data(monkeypatch):
    monkeypatch.setattr("lensfm.models.fm.gibbs.MIN_FLOAT_BUDGET", 0)
    ratings = lensfm.generate(6000, 5000, 300)[0]
    model = lensfm.fit(ratings, features=IDS, solver="gibbs", epochs=10)
    assert model.chosen == {"rank": 18, "snapshots": 2}
    assert model.trained.scorer.users.factors.shape[1:] == (2, 18)


@pytest.mark.parametrize("count", [0, 1, 200_001])
def test_the_samplers_noise_is_normal_and_independent(count):
    draws = normal_draws(np.random.default_rng(0), 4.0, count)
    assert draws.shape == (count,) and draws.dtype == np.float32
    if count > 1:
        assert stats.kstest(draws, "norm", (0, 2)).pvalue > 0.01
        first, second = draws[: count // 2], draws[count // 2 + 1 :]  # which share their radii
        assert abs(np.corrcoef(first**2, second**2)[0, 1]) < 0.01
