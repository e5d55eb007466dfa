"""Csr, newcomers, ids and storage, through the Python interface."""

import json
import tracemalloc
import uuid

import numpy as np
import pandas as pd
import pytest
from helpers import DEFAULTS, IDS, ROOT
from hypothesis import given
from hypothesis import strategies as st
from lensfm.ranking import _top

import lensfm

MF = {"features": IDS, "solver": "sgd", "rank": 4}
BAYES = DEFAULTS["bayes_fm"] | {"rank": 4, "epochs": 30}


@pytest.fixture(scope="module")
def model(made_up):
    return lensfm.fit(*made_up, **BAYES)


@given(st.integers(0, 99), st.integers(1, 8), st.integers(1, 5))
def test_top_is_a_stable_sort(seed, k, depth):
    scores = np.random.default_rng(seed).choice(
        np.float32([-np.inf, -2, -1, 0, 0.5, 3]), (6, 8 * depth)
    )
    assert (_top(scores, k, 8)[0] == np.argsort(-scores, kind="stable")[:, :k]).all()


def test_ids_are_text_and_come_back_as_given():
    ratings = pd.DataFrame(
        {
            "user": [196, "196", "007", 7.0],
            "item": ["B00X", "01", "1", "01"],
            "rating": [1, 2, 5, 3],
        }
    )
    model = lensfm.fit(ratings, **MF)
    assert model.recommend([196])[IDS].values.tolist() == [[196, "1"]]
    assert model.recommend("196")[IDS].values.tolist() == [["196", "1"]]
    assert set(model.recommend("007").item) == {"B00X", "01"}
    assert set(model.recommend(7).item) == {"B00X", "1"}
    assert model.recommend([]).empty and not len(model.predict(ratings[:0]))


def test_an_unknown_user_gets_the_most_rated_items_and_is_told(model, made_up):
    with pytest.warns(UserWarning, match="'nobody'.*most rated"):
        top = model.recommend(["nobody", 1], k=3)
    assert top.item[:3].tolist() == made_up[0].item.value_counts().index[:3].tolist()
    assert top["rank"].tolist() == [1, 2, 3] * 2


def test_lists_for_many_users_take_bounded_memory(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")
    user = np.arange(134_632)
    model = lensfm.fit(pd.DataFrame({"user": user, "item": user % 4629, "rating": user % 5}), **MF)
    tracemalloc.start()
    assert len(model.recommend(user)) == 1_346_320
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6  # the matrix would be 2.5 GB


def test_similar_items_share_an_audience():
    rows = [(u, i, 5) for u in range(40) for i in range(20) if u % 2 == i % 2 and (u + i) % 7]
    model = lensfm.fit(
        pd.DataFrame(rows, columns=[*IDS, "rating"]), features=IDS, solver="ials", rank=2
    )
    assert set(model.similar(4, k=9).item) == set(range(0, 20, 2)) - {4}
    with pytest.raises(lensfm.LensfmError, match="no item 99"):
        model.similar(99)


@pytest.mark.parametrize("name", DEFAULTS)
def test_a_new_user_with_five_ratings_gets_a_list(name, made_up):
    model = lensfm.fit(*made_up, **DEFAULTS[name] | {"epochs": 10})
    five = pd.DataFrame({"user": "me", "item": [1, 2, 3, 4, 5], "rating": [5, 4, 1, 5, 3]})
    extended = model.fold_in(five)
    top = extended.recommend("me")
    assert len(top) == 10 and not set(top.item) & set(five.item)
    assert (extended.predict(made_up[0]) == model.predict(made_up[0])).all()


def test_folding_in_a_trained_user_gives_ials_own_vector(made_up):
    model, own = lensfm.fit(made_up[0], **DEFAULTS["ials"]), made_up[0].query("user == 5")
    for user in (5, 999):
        folded = model.fold_in(own.assign(user=user))
        assert folded.scores([user]).to_numpy() == pytest.approx(
            model.scores([5]).to_numpy(), abs=1e-4
        )


def test_folded_in_sessions_are_the_joint_ridge_solution(made_up):
    ratings = made_up[0]
    model = lensfm.fit(ratings, features=[*IDS, "session"], solver="als", rank=3)
    own, fitted = ratings[ratings.user == ratings.user.mode()[0]], model._fitted
    item = model.items.get_indexer(own.item)
    sessions = [pd.get_dummies(own.timestamp // width) for width in (86_400, 600, 60)]
    design = np.column_stack([np.ones(len(own)), fitted.items.factors[item, 0], *sessions])
    ridge = np.full(design.shape[1], 20 * 1.15)
    ridge[:4] = 1.15 * (len(own) + 10) ** 0.5 * np.array([0.5, 1, 1, 1])
    known = fitted.intercept + fitted.unit * fitted.items.bias[item, 0]
    solution = np.linalg.solve(design.T @ design + np.diag(ridge), design.T @ (own.rating - known))
    expected = (known + design @ solution).clip(0.5, 5)
    assert model.fold_in(own).predict(own) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "entry", [DEFAULTS["fm"], BAYES, {"solver": "poly2", "features": [*IDS, "genres"]}]
)
def test_a_new_item_scores_as_one_that_was_listed_but_never_rated(made_up, entry):
    ratings, items, users = made_up
    model = lensfm.fit(ratings[ratings.item != 9], items, users, **entry)
    extended = model.with_items(items[items.item == 9].assign(item=9999))
    scores = extended.scores([1, 2])
    assert scores[9999].tolist() == pytest.approx(scores[9].tolist(), abs=1e-5)
    assert scores[9].tolist() != pytest.approx(
        model.predict(pd.DataFrame({"user": [1, 2], "item": "?"}))
    )
    with pytest.raises(lensfm.LensfmError, match="not new"):
        model.with_items(items[:1])


def test_without_a_timestamp_it_is_a_new_session(model, made_up):
    rows = made_up[0][:20]
    mean, std = model.predict(rows[IDS], return_std=True)
    assert (mean == model.predict(rows.assign(timestamp=5))).all()
    assert (mean[1:] == model.predict(rows.assign(timestamp=[5] + [None] * 19))[1:]).all()
    assert (mean != model.predict(rows)).any() and (
        std - model.predict(rows, return_std=True)[1]
    ).mean() > 0


def test_saving_replaces_a_model_and_nothing_else(model, tmp_path):
    model.save(tmp_path / "model")
    model.save(tmp_path / "model")
    with pytest.raises(lensfm.LensfmError, match="something other than a model"):
        model.save(tmp_path)
    assert sorted(path.name for path in tmp_path.rglob("*")) == [
        "arrays.npz",
        "model",
        "model.json",
    ]


def test_a_full_disk_leaves_the_old_model(model, tmp_path, monkeypatch):
    def full(path, **_):
        path.write_bytes(b"PK")
        raise OSError(28, "No space left on device")

    model.save(tmp_path / "model")
    monkeypatch.setattr(np, "savez", full)
    with pytest.raises(OSError, match="No space"):
        model.save(tmp_path / "model")
    assert lensfm.load(tmp_path / "model").settings == model.settings
    assert len(list(tmp_path.iterdir())) == 1


def test_a_damaged_or_later_model_is_refused(model, tmp_path):
    model.save(tmp_path)
    index, arrays = tmp_path / "model.json", tmp_path / "arrays.npz"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"format_version": 99}))
    with pytest.raises(lensfm.LensfmError, match="format version 99"):
        lensfm.load(tmp_path)
    arrays.write_bytes(arrays.read_bytes()[:1000])
    with pytest.raises(lensfm.LensfmError, match="damaged"):
        lensfm.load(tmp_path)


@pytest.mark.parametrize(
    "folder", sorted((ROOT / "tests/formats").glob("*/*/")), ids=lambda path: path.name
)
def test_models_of_every_released_format_open_whole(folder):
    """Fitted on generated ratings. Never write them again: a new format gets a new folder."""
    model, expected = lensfm.load(folder), json.loads(folder.with_suffix(".json").read_text())
    pairs = pd.DataFrame(expected["pairs"])
    assert model.predict(pairs) == pytest.approx(expected["predictions"], abs=1e-5)
    assert model.recommend(1, k=3).item.tolist() == expected["top"]
    if "std" in expected:
        assert model.predict(pairs, return_std=True)[1] == pytest.approx(expected["std"], abs=1e-5)
    if "folded_in" in expected:
        new = pairs.assign(user="new", rating=4)
        assert model.fold_in(new).predict(new) == pytest.approx(expected["folded_in"], abs=1e-5)


def test_newcomers_keep_known_attributes_and_a_strange_column_is_named(model, made_up):
    ratings, _, users = made_up
    own = ratings[ratings.user == 5]
    assert (model.fold_in(own).predict(own) == model.fold_in(own, users).predict(own)).all()
    with pytest.warns(UserWarning, match="did you mean 'genres'"):
        model.with_items(pd.DataFrame({"item": [999], "genre": ["genre 1"]}))


def test_ials_ranks_play_counts_as_well_as_plain_clicks(made_up):
    test = made_up[0].sample(frac=0.2, random_state=0)
    training = made_up[0].drop(test.index)

    def hits(values):
        model = lensfm.fit(training.assign(rating=values), **DEFAULTS["ials"])
        return len(model.recommend(training.user.unique()).merge(test, on=IDS))

    assert hits(np.random.default_rng(0).zipf(1.8, len(training))) > 0.9 * hits(1)


def test_tables_as_pandas_users_hold_them(made_up):
    ratings, items, _ = made_up
    entry = MF | {"features": [*IDS, "item_attributes"]}
    expected = lensfm.fit(ratings, items[["item"]].assign(era=items.year > 1985), **entry).predict(
        ratings
    )
    ratings = ratings.assign(user=[uuid.UUID(int=each) for each in ratings.user]).set_index(IDS)
    items = items.assign(era=pd.cut(items.year, [0, 1985, 2100])).set_index("item")[["era"]]
    assert lensfm.fit(ratings, items, **entry).predict(ratings) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["mf", "svdpp", "fm"])
def test_a_long_tail_of_counts_does_not_diverge(made_up, name):
    ratings = made_up[0].assign(rating=np.random.default_rng(0).lognormal(1, 2.5, 6000))
    assert np.isfinite(lensfm.fit(ratings, *made_up[1:], **DEFAULTS[name]).predict(ratings)).all()
