"""What every solver must do."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import IDS, features_of, rmse
from lensfm.evaluation.evidence import Evaluation, Evidence
from lensfm.solvers import SOLVERS, parse_entry
from lensfm.solvers.training import train

import lensfm
from lensfm.data.splits import Split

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
}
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
}


@pytest.fixture(params=ENTRIES)
def entry(request):
    return ENTRIES[request.param]


def test_every_solver_is_here():
    assert {entry["solver"] for entry in ENTRIES.values()} == set(SOLVERS)


def test_it_learns(entry, made_up):
    ratings, items, users = made_up
    test = ratings.sample(frac=0.2, random_state=0)
    model = lensfm.fit(ratings.drop(test.index), items, users, **entry)
    if SOLVERS[entry["solver"]].ranks_only:
        hits = model.recommend(test.user.unique()).merge(test, on=IDS)
        assert len(hits) > 2 * len(test) * 10 / 150
    else:
        assert rmse(model.predict(test), test.rating) < 0.9 * test.rating.std()


def test_unknown_ids_get_finite_predictions(entry, made_up):
    pairs = pd.DataFrame({"user": ["new", "other", 1, "new"], "item": [1, 1, "new", "new"]})
    predictions = lensfm.fit(*made_up, **entry).predict(pairs)
    assert np.isfinite(predictions).all() and predictions[0] == predictions[1]


def test_scores_predictions_and_lists_agree(entry, made_up):
    model = lensfm.fit(*made_up, **entry)
    scores, top = model.scores([3, 4]).stack(), model.recommend([3, 4], k=5)
    pairs = scores.index.to_frame()
    clipped = scores if SOLVERS[entry["solver"]].ranks_only else scores.clip(0.5, 5)
    assert model.predict(pairs) == pytest.approx(clipped.to_numpy(), abs=1e-4)
    unrated = scores.drop(pd.MultiIndex.from_frame(made_up[0][IDS]), errors="ignore")
    best = unrated.groupby("user").nlargest(5)
    assert top.score.tolist() == pytest.approx(best.tolist(), abs=1e-4)
    assert unrated[pd.MultiIndex.from_frame(top[IDS])].tolist() == pytest.approx(
        best.tolist(), abs=1e-4
    )


def test_the_same_bytes_on_one_thread_or_several(entry, tmp_path, monkeypatch):
    data = lensfm.generate(150_000, 1500, 1000)
    entry = entry | {"epochs": 3} | ({"features": IDS} if entry["solver"] == "poly2" else {})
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


@pytest.mark.parametrize("name", ["mf", "als", "gibbs", "poly2", "ials"])
def test_each_key_has_an_effect(name, made_up):
    def outcome(entry):
        model = lensfm.fit(*made_up, **entry)
        return model.predict(made_up[0][:50]).tolist(), model.curve.to_json()

    for key in SOLVERS[ENTRIES[name]["solver"]].model_fields.keys() - {"features", "solver"}:
        entry = dict(ENTRIES[name])
        if key in ("validation_fraction", "patience"):
            entry |= {"early_stopping": True, "epochs": 150}
        assert outcome(entry) != outcome(entry | {key: OTHER_VALUES[key]}), key


def test_no_test_rating_or_other_test_pair_reaches_a_prediction(entry, made_up):
    ratings, items, users = made_up
    test = np.random.default_rng(0).random(len(ratings)) < 0.2
    strangers = ratings[:40].assign(user=range(-40, 0), item=range(1000, 1040), rating=99)
    changed = pd.concat([ratings.assign(rating=np.where(test, -7, ratings.rating)), strangers])
    expected = lensfm.fit(ratings[~test], items, users, **entry).predict(ratings[test])
    for table in (ratings, changed):
        mask = np.append(test, np.ones(len(table) - len(test), bool))
        features = features_of(table, items, users)
        model = train(features.select(~mask), parse_entry(entry), Split())
        assert (
            Evidence(model, features, mask, Evaluation()).prediction[: test.sum()] == expected
        ).all()


@pytest.mark.parametrize("ratings", [[4.0], [1.0, 1.0, 1.0], [0.0, 0.0]])
def test_one_rating_or_one_value(entry, ratings):
    table = pd.DataFrame(
        {"user": range(len(ratings)), "item": "x", "rating": ratings, "timestamp": 5}
    )
    predictions = lensfm.fit(table, **entry).predict(table)
    assert np.isfinite(predictions).all()
    assert SOLVERS[entry["solver"]].ranks_only or predictions.tolist() == ratings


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
        (
            {"solver": "gibbs", "rank": 1024, "snapshots": 1000, "features": EVERYTHING},
            "GB of memory",
        ),
    ],
)
def test_a_bad_entry_is_refused(fault, message):
    with pytest.raises(lensfm.LensfmError, match=message):
        lensfm.fit(lensfm.generate(60_000, 30_000, 9000)[0], **ENTRIES["mf"] | fault)
