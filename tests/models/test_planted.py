"""Planted order and contexts are recovered."""

import numpy as np
import pandas as pd
import pytest
from helpers import DEFAULTS, IDS, evaluated, features_of, rmse

import lensfm
from lensfm.data.splits import Split
from lensfm.features.holdout import Holdout

pytestmark = pytest.mark.filterwarnings("ignore:.*most rated")


@pytest.mark.parametrize("name", ["ease", "rank_fm"])
def test_shuffling_each_users_order_removes_the_gain_from_recent(name):
    rng = np.random.default_rng(0)
    walks = (rng.integers(200, size=(600, 1)) + rng.integers(1, 4, (600, 15)).cumsum(axis=1)) % 200
    entry = DEFAULTS[name] | ({"rank": 31, "epochs": 30} if name == "rank_fm" else {})

    def gain(items):
        events = pd.DataFrame(
            {"user": np.arange(9000) // 15, "item": items.ravel(), "timestamp": range(9000)}
        )
        holdout = Holdout.of(features_of(events), Split(method="last"))
        ordered, unordered = (
            evaluated(holdout, entry | {"features": ["item", *groups]}).value("catalog_ndcg_at_k")
            for groups in (["history", "recent"], ["history"])
        )
        return ordered - unordered

    assert gain(walks) > 0.1 and gain(rng.permuted(walks, axis=1)) < 0.02


def planted_contexts(rng, count):
    return pd.DataFrame(
        {
            "user": rng.integers(300, size=count),
            "device": rng.choice(["phone", "tv"], count),
            "company": rng.choice(["alone", "family", "friends"], count),
        }
    )


@pytest.mark.parametrize("solver", ["sgd", "als", "gibbs"])
def test_two_planted_contexts_are_recovered_in_ratings(solver):
    rng = np.random.default_rng(0)
    rows = planted_contexts(rng, 20_000).assign(item=rng.integers(60, size=20_000))
    by_device = np.where(rows.device == "tv", 0.5, -0.5) * np.where(rows.item % 2, 1, -1)
    truth = (
        3
        + by_device
        + 0.8 * (rows.company == "family") * (rows.item % 3 == 0)
        + 0.3 * (rows.company == "alone")
    )
    rows["rating"] = truth + rng.normal(0, 0.3, len(rows))
    with pytest.warns(UserWarning, match="repeat"):
        model = lensfm.fit(
            rows[:18_000],
            context=["device", "company"],
            features=[*IDS, "context"],
            solver=solver,
            rank=6,
            epochs=100,
        )
    assert rmse(model.predict(rows[18_000:]), truth[18_000:]) < 0.13
    top = model.recommend(1, 10, context={"device": "tv", "company": "family"}, repeats=True)
    assert set(top.item) == set(range(3, 60, 6))
    assert top.score.tolist() == pytest.approx(
        model.predict(top.assign(device="tv", company="family")), abs=1e-4
    )


@pytest.mark.parametrize("method", ["random", "temporal"])
def test_two_planted_contexts_are_recovered_in_a_log(method):
    rng = np.random.default_rng(0)
    rows = planted_contexts(rng, 6000).assign(timestamp=range(6000))
    rows["item"] = (
        6 * rng.integers(20, size=6000) + 3 * (rows.device == "tv") + rows.company.map(len) % 5
    )
    model = lensfm.fit(
        rows,
        context=["device", "company"],
        features=["item", "history", "context"],
        solver="softmax",
        split={"method": method},
    )
    for device, company, kind in (
        ("tv", "family", 4),
        ("phone", "friends", 2),
        ("phone", "alone", 0),
    ):
        top = model.recommend(range(50), 5, context={"device": device, "company": company})
        assert (top.item % 6 == kind).mean() > 0.95


def test_a_context_that_the_model_ignores_is_refused():
    rows = planted_contexts(np.random.default_rng(0), 200).assign(item=np.arange(200) % 9)
    model = lensfm.fit(rows, context=["device"], features=["history"], solver="ease")
    with pytest.raises(lensfm.LensfmError, match="not among this model's features"):
        model.recommend(1, context={"device": "tv"})


def test_a_context_has_one_name_in_any_case():
    rows = planted_contexts(np.random.default_rng(0), 200).assign(
        item=np.arange(200) % 9, rating=np.arange(200) % 5
    )
    rows = rows.rename(columns={"device": "Device"}).drop_duplicates([*IDS, "Device"])
    model = lensfm.fit(rows, context=["Device"], features=[*IDS, "Device"], solver="sgd")
    assert model.recommend(rows.user[0], context={"Device": "tv"}).equals(
        model.recommend(rows.user[0], context={"device": "tv"})
    )
