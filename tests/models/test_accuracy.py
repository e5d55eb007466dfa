"""The default models on real ml-100k."""

import numpy as np
import pandas as pd
import pytest
from helpers import DEFAULTS, IDS, evaluated, features_of, holdout_of, rmse

import lensfm
from lensfm.data.splits import Split
from lensfm.evaluation.diagnostics import random_order, training_counts
from lensfm.evaluation.scores import values_of
from lensfm.features.holdout import Holdout

U1 = Split(method="fold", shuffle=False)


def run(features, entry, split=U1):
    found = evaluated(Holdout.of(features, split), entry)
    return values_of(found.statistics()), found


@pytest.mark.parametrize(
    ("name", "most"), [("baseline", 0.96), ("mf", 0.925), ("svdpp", 0.92), ("fm", 0.915)]
)
def test_rmse_on_u1(ml100k_features, name, most):
    assert most - 0.02 < run(ml100k_features, DEFAULTS[name])[0]["rmse"] <= most


def test_bayes_fm_on_u1_and_its_intervals(ml100k_features):
    summary, found = run(ml100k_features, DEFAULTS["bayes_fm"])
    assert 0.85 < summary["rmse"] <= 0.870
    rows = found.test.rows
    _, std = found.model.scorer.predict_with_std(found.model.pairs(rows))
    assert 0.88 <= np.mean(np.abs(found.prediction - rows.value) <= 1.645 * std) <= 0.93


def test_the_tutorial_mf(ml100k_features):
    entry = {
        "features": IDS,
        "solver": "sgd",
        "rank": 20,
        "biases": False,
        "init": "uniform",
        "epochs": 10,
    }
    entry |= {"learning_rate": 0.01, "anneal": False, "regularization": 0.5, "shrinkage": 0}
    summary, found = run(ml100k_features, entry, Split())
    assert summary["rmse"] == pytest.approx(1.08, abs=0.02)
    assert values_of(random_order(found.model, found.test))["ndcg"] == pytest.approx(
        0.916, abs=0.002
    )


def test_the_ranking_models_far_outrank_popularity_and_their_blend_is_best(ml100k_features):
    ndcg = {
        name: run(ml100k_features, DEFAULTS[name], Split())[0]["catalog_ndcg_at_k"]
        for name in ("popular", "ials", "ease", "rank_fm", "blend")
    }
    assert 2 * ndcg["popular"] < ndcg["ials"] < min(ndcg["ease"], ndcg["rank_fm"])
    assert ndcg["rank_fm"] >= 0.39 and ndcg["blend"] >= 0.405


def test_bayes_fm_beats_the_baseline_on_the_unrated_items_of_random_splits(ml100k_features):
    errors = {"bayes_fm": [], "baseline": []}
    for seed in range(3):
        for name, own in errors.items():
            holdout = Holdout.of(ml100k_features, Split(seed=seed))
            found = evaluated(holdout, DEFAULTS[name] | {"epochs": 40})
            own.extend((found.prediction - found.test.rows.value)[training_counts(found)[1] == 0])
    assert rmse(errors["bayes_fm"], 0) < rmse(errors["baseline"], 0)


def test_rank_fm_ranks_items_that_training_never_saw(ml100k_frames):
    ratings, items, users = ml100k_frames
    is_new = ratings.item.astype(int) % 10 == 0
    model = lensfm.fit(
        ratings[~is_new], items, users, **DEFAULTS["rank_fm"], split={"method": "random"}
    )
    test, new = ratings[is_new], ratings.item[is_new].unique()
    lists = model.recommend(test.user.unique(), items=new)
    at_random = lists.assign(item=np.random.default_rng(0).choice(new, len(lists)))
    ndcg = [lensfm.evaluate(each, test).value["catalog_ndcg_at_k"] for each in (lists, at_random)]
    assert ndcg[0] > 2 * ndcg[1]


def test_a_dislike_pushes_similar_films_down(ml100k_frames):
    model = lensfm.fit(*ml100k_frames, **DEFAULTS["blend"], split={"method": "random"})
    favourites = pd.DataFrame({"title": ["Toy Story", "Fargo", "Casablanca"], "rating": 5})
    alike = model.similar("Scream (1996)").item

    def mean_rank(*rating):
        scream = pd.DataFrame({"title": ["Scream (1996)"] * len(rating), "rating": rating})
        scores = model.fold_in(pd.concat([favourites, scream]), user="me").scores("me").iloc[0]
        return scores.rank(ascending=False)[alike].mean()

    assert mean_rank(5) < mean_rank() < mean_rank(1)


def test_rare_ones_among_zeros_are_the_only_relevant_labels(ml100k_frames):
    ratings = ml100k_frames[0].assign(rating=lambda rows: 1 * (rows.rating == 5))
    holdout = Holdout.of(features_of(ratings), Split())
    found = evaluated(holdout, DEFAULTS["ials"])
    assert found.test.threshold == 1
    assert (
        0.32 < found.value("catalog_ndcg_at_k") < 0.4 and found.value("catalog_recall_at_k") > 0.35
    )
    model, films = lensfm.Model(found.model), pd.DataFrame({"item": ["50", "172", "181"]})
    liked = model.fold_in(films.assign(rating=1), user="me").recommend("me")
    with pytest.warns(UserWarning, match="most rated"):
        disliked = model.fold_in(films.assign(rating=0), user="me").recommend("me")
    assert liked.item.tolist() != disliked.item.tolist()


@pytest.mark.parametrize("name", ["baseline", "mf", "svdpp", "fm", "bayes_fm"])
@pytest.mark.parametrize("spread", [1, 2.5])
def test_no_model_loses_to_the_mean_on_log_normal_counts(ml100k_frames, name, spread):
    ratings, items, users = ml100k_frames
    noise = np.random.default_rng(0).normal(0, spread, len(ratings))
    counts = ratings.assign(rating=np.ceil(np.exp(noise + 0.3 * ratings.rating)))
    test = np.arange(len(counts)) % 5 == 0
    found = evaluated(
        holdout_of(features_of(counts, items, users), test), DEFAULTS[name] | {"epochs": 20}
    )
    assert found.value("rmse") < 1.002 * rmse(counts.rating[~test].mean(), counts.rating[test])


def test_bayes_fm_leads_on_very_sparse_data_and_knows_its_doubt(ml100k_frames):
    ratings, items, users = ml100k_frames
    thinned = ratings.sample(frac=0.04, random_state=0)
    models = {
        n: lensfm.fit(thinned, items, users, **DEFAULTS[n]) for n in ("bayes_fm", "mf", "baseline")
    }
    test = ratings.drop(thinned.index)
    bayes, *others = (rmse(model.predict(test), test.rating) for model in models.values())
    assert bayes < min(others) - 0.01
    mean, std = models["bayes_fm"].predict(test, return_std=True)
    assert 0.88 <= np.mean(np.abs(mean - test.rating) <= 1.645 * std) <= 0.94


@pytest.mark.filterwarnings("ignore:.*does not know")
@pytest.mark.parametrize("new", ["users of the future", "items"])
def test_bayes_fm_beats_the_baseline_on_new_users_and_items(ml100k_frames, new):
    ratings, items, users = ml100k_frames
    late = ratings.timestamp > ratings.timestamp.quantile(0.8)
    test = ratings.item.astype(int) % 10 == 0 if new == "items" else late
    bayes, baseline = (
        rmse(
            lensfm.fit(ratings[~test], items, users, **entry).predict(ratings[test]),
            ratings.rating[test],
        )
        for entry in (DEFAULTS["bayes_fm"] | {"epochs": 60}, DEFAULTS["baseline"])
    )
    assert bayes < baseline - 0.005


@pytest.mark.parametrize("name", ["mf", "svdpp", "fm", "bayes_fm", "als"])
def test_folded_in_users_come_close_to_trained_ones(ml100k_frames, name):
    ratings, items, users = ml100k_frames
    entry = DEFAULTS.get(name, {"features": IDS, "solver": "als"})
    entry = entry | {"epochs": 60} if name == "bayes_fm" else entry
    test = ratings.sample(frac=0.2, random_state=0)
    training = ratings.drop(test.index)
    late, asked = training.user.astype(int) % 5 == 0, test[test.user.astype(int) % 5 == 0]
    trained = lensfm.fit(training, items, users, **entry)
    folded = lensfm.fit(training[~late], items, users, **entry).fold_in(training[late], users)
    assert (
        rmse(folded.predict(asked), asked.rating)
        < rmse(trained.predict(asked), asked.rating) + 0.02
    )
