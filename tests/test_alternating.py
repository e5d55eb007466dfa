"""ALS, implicit ALS and the sampler, against linear algebra and planted truth."""

import numpy as np
import pandas as pd
import pytest
from helpers import IDS, features_of, rmse

import lensfm
from lensfm.features.matrix import build_matrix
from lensfm.models.fm.alternating import Alternation
from lensfm.models.fm.chain import REACH, Chain


def regression(state, user):
    """The design and targets of one user, with all else fixed."""
    axis = state.axes["user"]
    own = slice(*axis.runs.starts[user : user + 2])
    others = state.vectors[axis.partners[own], : state.size].astype(float)
    factors = others[:, :, 2:]
    between = (factors.sum(axis=1) ** 2 - (factors**2).sum(axis=1)).sum(axis=1) / 2
    design = np.column_stack([np.ones(len(others)), factors.sum(axis=1)])
    return design, axis.targets[own] - others[:, :, 1].sum(axis=1) - between


@pytest.mark.parametrize("rank", [0, 5, 14, 16, 32, 67])
@pytest.mark.parametrize("groups", [IDS, [*IDS, "day"]])
def test_each_vector_is_its_ridge_regressions_solution(rank, groups):
    features = features_of(lensfm.generate(3000, 20, 600)[0])
    state = Alternation(
        build_matrix(features, groups), rank, np.float32(features.ratings.value), False
    )
    state.vectors[:, 1 : state.size] = np.random.default_rng(0).normal(
        0, 0.3, (len(state.vectors), rank + 1)
    )
    state.roots[:] = np.linspace(0.5, 2, len(state.roots))
    users = state.axes["user"]
    users.means[:, 1 : state.size] = 0.1
    state.solve("user")
    for user in range(20):
        design, targets = regression(state, user)
        roots = state.roots[user] * state.roots[
            users.partners[slice(*users.runs.starts[user : user + 2])]
        ].prod(axis=1)
        weighted = design.T * roots**2
        expected = np.linalg.solve(weighted @ design + np.eye(rank + 1), weighted @ targets + 0.1)
        assert state.vectors[user, 1 : state.size] == pytest.approx(expected, abs=2e-3)


def test_draws_match_the_closed_form_posterior_of_a_linear_model():
    """With the precisions held, the posterior of all biases is one known Gaussian."""
    ratings, items, _ = lensfm.generate(60, 10, 12, seed=2)
    features = features_of(ratings, items)
    matrix = build_matrix(features, [*IDS, "genres", "session"])
    targets = np.float32(features.ratings.value - 3.5)
    state, rng = Alternation(matrix, 0, targets, with_means=False), np.random.default_rng(0)

    def noise(*shape):
        return np.float32((2 / REACH - 1) ** 0.5 * rng.standard_normal(shape))

    draws = []
    for _ in range(12_000):
        for name, axis in state.axes.items():
            state.solve(name, noise(axis.rows, 2), REACH)
            axis.regress(2, noise(len(axis.weights), 2), REACH)
        state.update_residuals()
        state.solve_sessions(lambda _, count: noise(count), REACH)
        draws.append(np.concatenate([each[:, 0, 0] for each in state.point_weights().values()]))
    flat = matrix.to_csr().toarray()
    covariance = np.linalg.inv(flat.T @ flat + np.eye(flat.shape[1]))
    assert np.mean(draws, axis=0) == pytest.approx(covariance @ flat.T @ targets, abs=0.04)
    assert np.cov(draws, rowvar=False) == pytest.approx(covariance, abs=0.09)


def test_draws_of_factors_match_their_closed_form_conditional():
    features = features_of(lensfm.generate(30, 3, 30)[0])
    state = Alternation(build_matrix(features, IDS), 3, np.float32(features.ratings.value), False)
    rng, draws = np.random.default_rng(0), []
    state.start(rng, 0.7)
    for _ in range(8000):
        state.solve("user", rng.standard_normal((3, 5), np.float32))
        draws.append(state.vectors[0, 1:5].copy())
    design, targets = regression(state, 0)
    covariance = np.linalg.inv(design.T @ design + np.eye(4))
    assert np.mean(draws, axis=0) == pytest.approx(covariance @ design.T @ targets, abs=0.03)
    assert np.cov(draws, rowvar=False) == pytest.approx(covariance, abs=0.02)


def test_the_sampler_recovers_planted_weights_and_noise():
    rng = np.random.default_rng(0)
    user, item = np.divmod(rng.permutation(200 * 300)[:30_000], 300)
    p, q, effect = (
        rng.normal(0, 0.6, (200, 3)),
        rng.normal(0, 0.6, (300, 3)),
        np.array([-0.5, 0.0, 0.7]),
    )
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

    chain = Chain(build_matrix(features_of(ratings), IDS), 6, np.float32(ratings.rating), 0)
    assert [chain.sweep() for _ in range(40)][-1] == pytest.approx(
        np.mean(noise**2) ** 0.5, abs=0.01
    )


def test_ials_users_minimise_the_loss_over_the_whole_matrix(made_up):
    ratings = made_up[0]
    model = lensfm.fit(ratings, features=IDS, solver="ials", rank=6, unobserved_weight=0.2)
    users, items = (
        side.factors[:-1, 0].astype(float) for side in (model._fitted.users, model._fitted.items)
    )
    dense = ratings.pivot(index="user", columns="item", values="rating").to_numpy()
    rated, counts = np.isfinite(dense), np.isfinite(dense).sum(axis=1) + 0.2 * len(items)
    preference = np.interp(np.nan_to_num(dense), [0.5, 2.75, 3.875, 5], [0, 0.4, 1, 1.4])
    ridge = counts / counts.mean() * (len(ratings) ** 2 / dense.size) ** 0.25
    scores = users @ items.T
    gradient = (rated * (scores - preference) + 0.2 * scores) @ items + ridge[:, None] * users
    assert np.abs(gradient).max() < 1e-3 < np.abs(users).mean()
