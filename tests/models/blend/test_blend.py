"""The blend's two regressions, and what it does with new users and items."""

import numpy as np
import pandas as pd
import pytest
from helpers import DEFAULTS, IDS, evaluated, features_of, rmse, small
from scipy.optimize import check_grad

import lensfm
from lensfm.data.splits import Split
from lensfm.features.holdout import Holdout
from lensfm.models.blend.regression import softmax_loss, softmax_regression

pytestmark = pytest.mark.filterwarnings("ignore:.*most rated")


def test_a_blend_of_ratings_weighs_its_members_by_validation_rows(made_up):
    ratings = made_up[0]
    test = ratings.sample(frac=0.2, random_state=0)
    members = [{"solver": "sgd", "features": [side], "rank": 0} for side in IDS]
    members.append(
        {"solver": "sgd", "features": IDS, "epochs": 200, "regularization": 0, "shrinkage": 0}
    )
    blend, *alone = (
        lensfm.fit(ratings.drop(test.index), **e)
        for e in [{"solver": "blend", "members": members}, *members]
    )
    assert list(blend.chosen["weights"]) == ["sgd 1", "sgd 2", "sgd 3"]
    weights = blend.chosen["weights"].values()
    assert sum(weights) == pytest.approx(1, abs=0.01) and min(weights) >= 0
    assert rmse(blend.predict(test), test.rating) < min(
        rmse(each.predict(test), test.rating) for each in alone
    )


def test_a_blend_of_lists_is_not_misled_by_a_poor_member(ml100k_features):
    holdout = Holdout.of(ml100k_features, Split())
    blend = {"solver": "blend", "members": [DEFAULTS["baseline"], DEFAULTS["ease"]]}
    ndcg = [
        evaluated(holdout, entry).value("catalog_ndcg_at_k") for entry in (blend, DEFAULTS["ease"])
    ]
    assert ndcg[0] > ndcg[1] - 0.01


def test_the_softmax_regression_has_the_right_gradient_and_finds_planted_weights():
    rng, planted = np.random.default_rng(0), np.array([1.5, -0.5, 0])
    features, user = rng.normal(size=(3, 40_000)), np.arange(40_000) // 10
    noisy = (planted @ features + rng.gumbel(size=40_000)).reshape(-1, 10)
    targets = (noisy == noisy.max(axis=1, keepdims=True)).ravel() * 1.0
    loss, gradient = (lambda w, n=n: softmax_loss(w, features, user, targets)[n] for n in (0, 1))
    assert check_grad(loss, gradient, np.ones(3)) < 1e-5 * np.linalg.norm(gradient(np.ones(3)))
    found = softmax_regression(features, user, targets, np.zeros(3), np.full(3, -np.inf))
    assert found == pytest.approx(planted, abs=0.07)
    assert softmax_regression(features, user, targets, np.zeros(3), np.zeros(3))[1] == 0


def test_what_a_blend_chose_is_kept_by_name(made_up):
    chosen = lensfm.fit(*made_up, **small(DEFAULTS["blend"]), split={"method": "temporal"}).chosen
    assert list(chosen["weights"]) == ["softmax", "ease", "ials", "trend", "newness"]
    assert chosen["members"]["softmax"]["task"] == "future"
    assert chosen["members"]["ials"]["regularization"] >= 1


def test_new_items_get_their_share_of_the_lists_where_users_take_to_them():
    """Each week brings new items, and users choose among those of their taste that are on sale."""
    rng, rows = np.random.default_rng(0), []
    for week in range(20):
        user = rng.integers(400, size=800)
        launch = np.where(rng.random(800) < 0.4, week, rng.integers(week + 1, size=800))
        item = 16 * launch + 4 * rng.integers(4, size=800) + user % 4
        rows.append(pd.DataFrame({"user": user, "item": item, "timestamp": 10**9 + week * 604_800}))
    items = pd.DataFrame({"item": range(320), "kind": [f"k{n % 4}" for n in range(320)]})
    holdout = Holdout.of(
        features_of(pd.concat(rows), items), Split(method="temporal", test_fraction=0.15)
    )
    found = evaluated(holdout, DEFAULTS["blend"])
    listed = lensfm.Model(found.model).recommend(range(400)).item
    assert np.mean(listed >= 16 * 17) > 0.2


def test_no_member_drowns_the_others_where_all_validation_users_are_new():
    """Each user comes once, so after a cut in time nobody has a history."""
    ratings = lensfm.generate(20_000, 500, 3000, seed=0)[0].sort_values("user")
    ratings["timestamp"] = 10**9 + 3600 * ratings.user
    model = lensfm.fit(ratings, **small(DEFAULTS["blend"]), split={"method": "temporal"})
    scorer, queries = model.trained.scorer, model.trained.queries(np.arange(100))
    in_spreads = [m.score_items(queries).std() for m in scorer.members] / scorer.spreads
    assert len(in_spreads) == 3 and in_spreads.max() < 10 * in_spreads.min()
