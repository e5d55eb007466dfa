"""The default models on real ml-100k."""

import numpy as np
import pytest
from helpers import DEFAULTS, IDS, rmse
from lensfm.evaluation.evidence import Evaluation, Evidence
from lensfm.model.scoring import score_with_std
from lensfm.solvers import parse_entry
from lensfm.solvers.training import train

import lensfm
from lensfm.data.splits import Split, held_out
from lensfm.evaluation.metrics import measure, summarise

U1 = Split(method="fold", shuffle=False)


def run(features, entry, split=U1):
    test = held_out(features.ratings, split)
    model = train(features.select(~test), parse_entry(entry), split)
    evidence = Evidence(model, features, test, Evaluation())
    return summarise(evidence, measure(evidence)), evidence


@pytest.mark.parametrize(
    ("name", "most"), [("baseline", 0.96), ("mf", 0.925), ("svdpp", 0.92), ("fm", 0.915)]
)
def test_rmse_on_u1(ml100k_features, name, most):
    assert most - 0.02 < run(ml100k_features, DEFAULTS[name])[0]["rmse"] <= most


def test_bayes_fm_on_u1_and_its_intervals(ml100k_features):
    summary, evidence = run(ml100k_features, DEFAULTS["bayes_fm"])
    assert 0.85 < summary["rmse"] <= 0.870
    rows = evidence.rows
    _, std = score_with_std(evidence.model, rows.user, rows.item, rows.timestamp)
    assert 0.88 <= np.mean(np.abs(evidence.prediction - rows.value) <= 1.645 * std) <= 0.93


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
    summary, _ = run(ml100k_features, entry, Split())
    assert summary["rmse"] == pytest.approx(1.08, abs=0.02)
    assert summary["ndcg_random"] == pytest.approx(0.916, abs=0.002)


def test_ials_far_outranks_popularity(ml100k_features):
    ials, popular = (
        run(ml100k_features, DEFAULTS[name], Split())[0] for name in ("ials", "popular")
    )
    assert ials["catalog_ndcg_at_k"] > 1.4 * popular["catalog_ndcg_at_k"]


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
