"""What every solver must do."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import IDS, evaluated, features_of, holdout_of

import lensfm
from lensfm.data.splits import Split
from lensfm.evaluation.predictions import Predictions
from lensfm.evaluation.settings import Evaluation
from lensfm.evaluation.testset import TestSet
from lensfm.features.holdout import Holdout
from lensfm.interface.training_data import TrainingData
from lensfm.models.fitting.training import train
from lensfm.models.registry import SOLVERS, parse_entry

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(does not know|mean nothing|most rated|fitted without order)"
)

ATTRIBUTES = [*IDS, "user_attributes", "item_attributes"]
EVERYTHING = [*ATTRIBUTES, "history", "audience", "user_count", "item_count", "day", "session"]
ENTRIES = {
    "mf": {"solver": "sgd", "features": IDS},
    "fm": {"solver": "sgd", "features": ATTRIBUTES, "learning_rate": 0.01, "early_stopping": True},
    "svdpp": {"solver": "sgd", "features": EVERYTHING, "learning_rate": 0.01},
    "als": {"solver": "als", "features": EVERYTHING, "rank": 6, "epochs": 5},
    "gibbs": {"solver": "gibbs", "features": EVERYTHING, "rank": 6, "epochs": 24},
    "poly2": {"solver": "poly2", "features": ATTRIBUTES},
    "ials": {"solver": "ials", "features": IDS, "rank": 6},
    "popularity": {"solver": "popularity", "features": ["item"]},
    "repeat": {"solver": "repeat"},
    "trending": {"solver": "trending"},
    "mean": {"solver": "mean"},
    "content": {"solver": "content"},
    "fwfm": {"solver": "fwfm", "features": ATTRIBUTES, "rank": 7, "epochs": 8},
    "ease": {"solver": "ease", "features": ["history", "recent"]},
    "softmax": {
        "solver": "softmax",
        "features": ["item", "item_attributes", "user_attributes", "history", "recent", "trend"],
        "rank": 7,
        "epochs": 20,
    },
}
ENTRIES["list_blend"] = {
    "solver": "blend",
    "members": [ENTRIES[n] for n in ("softmax", "ease", "ials")],
}
ENTRIES["rating_blend"] = {"solver": "blend", "members": [ENTRIES["mf"], ENTRIES["als"]]}
IMPERSONAL = ("popularity", "repeat", "trending", "mean")
OTHER_VALUES = {
    "epochs": 3,
    "seed": 1,
    "rank": 2,
    "learning_rate": 0.003,
    "anneal": False,
    "regularization": 0.5,
    "shrinkage": 30,
    "init": "uniform",
    "init_std": 0.2,
    "biases": False,
    "snapshots": 2,
    "unobserved_weight": 0.05,
    "early_stopping": True,
    "validation_fraction": 0.5,
    "patience": 1,
    "validation_curve": True,
    "shared_updates": 3,
    "feature_ridge": 2,
    "session_ridge": 2,
    "over_relaxation": 1.2,
    "degrees_of_freedom": 3,
    "preferences": [0, 0, 0, 1, 1],
    "neighbours": 5,
    "max_items": 20,
    "dropout": 0.6,
    "query_length": 9,
    "negatives": 10,
    "task": "next",
    "max_history": 3,
    "calibration": [0.1, 0.5],
}


def ranks_only(entry):
    solvers = {each["solver"] for each in entry.get("members", [entry])}
    return not solvers <= {"sgd", "als", "gibbs", "poly2", "fwfm", "mean"}


def quick(entry):
    if "members" in entry:
        return entry | {"members": list(map(quick, entry["members"]))}
    return (
        entry
        if entry["solver"] in ("ease", "trending", "mean", "content")
        else entry | {"epochs": 3}
    )


@pytest.fixture(params=ENTRIES)
def entry(request):
    return ENTRIES[request.param]


def test_every_solver_is_here():
    assert {entry["solver"] for entry in ENTRIES.values()} == set(SOLVERS)


def test_the_checks_that_a_plugins_author_can_run(entry):
    lensfm.check_recommender(**entry, is_personal=entry["solver"] not in IMPERSONAL)


@pytest.mark.parametrize(
    "entry",
    [{"solver": name} for name in IMPERSONAL]
    + [
        {"solver": "sgd", "features": ["item"]},
        {"solver": "softmax", "features": ["item"], "epochs": 9},
    ],
)
def test_a_model_that_ignores_the_user_does_not_learn(entry):
    with pytest.raises(lensfm.LensfmError, match="fails it_learns"):
        lensfm.check_recommender(**entry)


def test_help_shows_a_solvers_keys(entry):
    text = lensfm.solver(entry["solver"]).__doc__
    assert all(key in text for key in type(parse_entry(entry)).model_fields)


def test_scores_predictions_and_lists_agree(entry, made_up):
    if entry["solver"] == "mean":
        pytest.skip("its lists are the fallback's")
    model = lensfm.fit(*made_up, **entry)
    scores, top = model.scores([3, 4]).stack(), model.recommend([3, 4], k=5)
    pairs = scores.index.to_frame()
    clipped = scores if ranks_only(entry) else scores.clip(0.5, 5)
    assert model.predict(pairs) == pytest.approx(clipped.to_numpy(), abs=1e-4)
    unrated = scores.drop(pd.MultiIndex.from_frame(made_up[0][IDS]), errors="ignore")
    best = unrated.groupby("user").nlargest(5)
    assert top.score.tolist() == pytest.approx(best.tolist(), abs=1e-4)
    assert unrated[pd.MultiIndex.from_frame(top[IDS])].tolist() == pytest.approx(
        best.tolist(), abs=1e-4
    )


def test_the_same_bytes_on_one_thread_or_several(entry, tmp_path, monkeypatch):
    data = lensfm.generate(200_000, 1500, 1000)
    entry = quick(entry) | ({"features": IDS} if entry["solver"] == "poly2" else {})
    for threads in ("1", "2", "5"):
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        lensfm.fit(*data, **entry).save(tmp_path / threads)
    for name in ("model.json", "arrays.npz"):
        assert len({(folder / name).read_bytes() for folder in tmp_path.iterdir()}) == 1


def test_a_new_process_gives_the_same_predictions(made_up, tmp_path):
    expected = {}
    for name, entry in ENTRIES.items():
        model = lensfm.fit(*made_up, **entry)
        model.save(tmp_path / name)
        expected[name] = model.predict(made_up[0])
    made_up[0].to_parquet(tmp_path / "pairs.parquet")
    script = (
        "import lensfm, numpy, pandas, sys; pairs = pandas.read_parquet('pairs.parquet');"
        "numpy.savez('out', **{name: lensfm.load(name).predict(pairs) for name in sys.argv[1:]})"
    )
    subprocess.run([sys.executable, "-c", script, *ENTRIES], cwd=tmp_path, check=True)
    with np.load(tmp_path / "out.npz") as loaded:
        assert all((loaded[name] == expected[name]).all() for name in ENTRIES)


@pytest.mark.parametrize("name", ["mf", "als", "gibbs", "poly2", "ials", "ease", "softmax", "fwfm"])
def test_each_key_has_an_effect(name, made_up):
    def outcome(entry):
        model = lensfm.fit(*made_up, **entry, split={"method": "random"})
        return model.predict(made_up[0][:50]).tolist(), model.curve.to_json()

    idle = {"features", "solver", "max_floats_per_rating", *["seed"] * (name == "ease")}
    needs = {
        "validation_fraction": {"early_stopping": True},
        "patience": {"early_stopping": True, "epochs": 100},
        "shared_updates": {"features": ATTRIBUTES},
        "max_history": {"task": "next"},
    }
    for key in type(parse_entry(ENTRIES[name])).model_fields.keys() - idle:
        entry = ENTRIES[name] | needs.get(key, {})
        assert outcome(entry) != outcome(entry | {key: OTHER_VALUES[key]}), key


@pytest.mark.parametrize("name", ["svdpp", "als", "gibbs", "poly2", "ials", "softmax"])
def test_asking_for_the_weights_does_not_change_the_fit(name, made_up):
    data = TrainingData(features_of(*made_up))
    solver = parse_entry(ENTRIES[name]).resolve(data)
    pairs = lensfm.fit(*made_up, **ENTRIES["mf"]).trained.pairs(data.dataset.ratings)
    watched = [solver.to_scorer(epoch.weights(), data) for epoch in solver.run(data)]
    *_, last = solver.run(data)
    assert (
        watched[-1].predict(pairs) == solver.to_scorer(last.weights(), data).predict(pairs)
    ).all()
    assert (watched[0].predict(pairs) != watched[-1].predict(pairs)).any()


def test_a_validation_curve_shows_overfitting_and_changes_no_prediction(made_up):
    entry = ENTRIES["mf"] | {"epochs": 60, "regularization": 0, "shrinkage": 0}
    plain, watched = (
        lensfm.fit(*made_up, **entry, validation_curve=each) for each in (False, True)
    )
    assert (plain.predict(made_up[0]) == watched.predict(made_up[0])).all()
    curve = watched.curve
    assert len(curve) == 60 and curve.validation.iloc[-1] > curve.validation.min() + 0.05


def test_a_ranking_model_stops_at_its_highest_validation_ndcg(made_up):
    model = lensfm.fit(*made_up, **ENTRIES["softmax"], early_stopping=True, patience=3)
    assert model.trained.training["epochs"] == model.curve.validation.idxmax() + 1


def test_both_vector_widths_give_the_same_models(made_up, tmp_path):
    """They share one kernel cache, whose key must tell them apart."""
    made_up[0].to_parquet(tmp_path / "ratings.parquet")
    entries = [ENTRIES["mf"], ENTRIES["ials"]]
    script = (
        "import lensfm, numpy, pandas; from lensfm.core.jit import LANES;"
        "rows = pandas.read_parquet('ratings.parquet'); assert LANES == 8;"
        f"numpy.save('out', [lensfm.fit(rows, **entry).predict(rows) for entry in {entries}])"
    )
    expected = [lensfm.fit(made_up[0], **entry).predict(made_up[0]) for entry in entries]
    narrow = os.environ | {"NUMBA_CPU_NAME": "generic"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=narrow, check=True)
    assert np.load(tmp_path / "out.npy") == pytest.approx(np.array(expected), abs=2e-3)


def test_no_test_rating_or_other_test_pair_reaches_a_prediction(entry, made_up):
    ratings, items, users = made_up
    test = np.random.default_rng(0).random(len(ratings)) < 0.2
    strangers = ratings[:40].assign(user=range(-40, 0), item=range(1000, 1040), rating=6)
    changed = pd.concat([ratings.assign(rating=np.where(test, 1, ratings.rating)), strangers])
    expected = lensfm.fit(ratings[~test], items, users, **entry, split={"method": "random"})
    expected = expected.predict(ratings[test])
    for table in (ratings, changed):
        mask = np.append(test, np.ones(len(table) - len(test), bool))
        found = evaluated(holdout_of(features_of(table, items, users), mask), entry)
        assert found.prediction[: test.sum()] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("method", ["user_random", "users", "user_temporal", "temporal", "last"])
def test_a_poisoned_test_set_changes_no_byte_of_a_model(entry, method, made_up, tmp_path):
    if entry["solver"] in ("poly2", "fwfm") and method == "users":
        pytest.skip("it takes no new users")
    ratings, items, users = made_up
    split = Split(method=method)
    parts = Holdout.of(features_of(ratings, items, users), split).parts
    others = np.random.default_rng(0).permutation(ratings.item)
    poisoned = ratings.assign(rating=np.where(parts.train, ratings.rating, 5.5 - ratings.rating))
    poisoned = poisoned.assign(item=np.where(parts.train, ratings.item, others))
    for name, table in (("clean", ratings), ("poisoned", poisoned)):
        holdout = Holdout(features_of(table, items, users), split, parts)
        model = train(parse_entry(quick(entry)), TrainingData(holdout.training(), split))
        lensfm.Model(model).save(tmp_path / name)
        found = Predictions(model, TestSet(holdout, model, Evaluation()))
        assert 0 <= found.value("catalog_ndcg_at_k") < 1
    for file in ("model.json", "arrays.npz"):
        assert (tmp_path / "clean" / file).read_bytes() == (
            tmp_path / "poisoned" / file
        ).read_bytes()


@pytest.mark.parametrize("ratings", [[4.0], [1.0, 1.0, 1.0], [0.0, 0.0]])
def test_one_rating_or_one_value(entry, ratings):
    table = pd.DataFrame(
        {"user": range(len(ratings)), "item": "x", "rating": ratings, "timestamp": 5}
    )
    items = pd.DataFrame({"item": ["x"], "genres": ["drama"]})
    predictions = lensfm.fit(table, items, **entry).predict(table)
    assert np.isfinite(predictions).all()
    assert ranks_only(entry) or predictions.tolist() == ratings


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"rnak": 3}, "unknown key 'rnak'; did you mean 'rank'"),
        ({"rank": -1}, "rank is -1"),
        ({"rank": 5000}, "less than or equal to 1024"),
        ({"learning_rate": float("nan")}, "learning_rate is nan"),
        ({"solver": "als", "regularization": 1e-12}, "raise regularization"),
        ({"solver": "sdg"}, "did you mean 'sgd'"),
        ({"solver": "gibbs", "features": ["item"]}, "both `user` and `item`"),
        ({"solver": "ials", "features": [*IDS, "day"]}, "ials takes"),
        ({"solver": "poly2", "features": ["history"]}, "can't take history"),
        ({"features": [*IDS, "recent"]}, "sgd can't take `recent`"),
        ({"solver": "softmax"}, "softmax can't take `user`"),
        ({"solver": "ease"}, "ease takes"),
        (
            {"solver": "blend", "features": [], "members": [{"solver": "sdg"}]},
            "member 1: unknown solver",
        ),
        ({"solver": "os:system"}, "plugins.FILE:CLASS"),
        (
            {
                "solver": "gibbs",
                "rank": 1024,
                "snapshots": 1000,
                "max_floats_per_rating": 1e9,
                "features": EVERYTHING,
            },
            "GB of memory",
        ),
    ],
)
def test_a_bad_entry_is_refused(fault, message):
    with pytest.raises(lensfm.LensfmError, match=message):
        lensfm.fit(lensfm.generate(60_000, 30_000, 9000)[0], **ENTRIES["mf"] | fault)
