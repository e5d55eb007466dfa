"""Csr, newcomers, ids and storage, through the Python interface."""

import json
import shutil
import tracemalloc
import uuid

import numpy as np
import pandas as pd
import pytest
from helpers import DEFAULTS, IDS, ROOT, small
from hypothesis import given
from hypothesis import strategies as st

import lensfm
from lensfm.topn.ranking import top_k

MF = {"features": IDS, "solver": "sgd", "rank": 4}
BAYES = DEFAULTS["bayes_fm"] | {"rank": 4, "epochs": 30}


@pytest.fixture(scope="module")
def model(made_up):
    return lensfm.fit(*made_up, **BAYES)


@given(st.integers(0, 99), st.integers(1, 8), st.integers(8, 300))
def test_top_is_a_stable_sort(seed, k, width):
    scores = np.random.default_rng(seed).choice(
        np.float32([-np.inf, -2, -1, 0, 0.5, 3]), (6, width)
    )
    assert (top_k(scores, k)[0] == np.argsort(-scores, kind="stable")[:, :k]).all()


def test_ids_are_text_and_come_back_as_given():
    ratings = pd.DataFrame(
        {
            "user": [196, "196", "007", 7.0],
            "item": ["B00X", "01", "1", "01"],
            "rating": [1, 2, 5, 3],
        }
    )
    model = lensfm.fit(ratings, **MF)
    assert model.recommend(["196.0"]).item.tolist() == ["1"]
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
    model = lensfm.fit(*made_up, **small(DEFAULTS[name]))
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


def test_a_folded_in_user_gets_the_weights_to_which_als_converges(made_up):
    """Fold-in solves for a user's vector and sessions at once, where ALS alternates."""
    ratings = made_up[0]
    model = lensfm.fit(ratings, features=[*IDS, "session"], solver="als", rank=3, epochs=300)
    own = ratings[ratings.user == ratings.user.mode()[0]]
    anew = own.assign(user=9999)
    assert model.fold_in(anew).predict(anew) == pytest.approx(model.predict(own), abs=2e-3)
    assert model.fold_in(anew).predict(anew) != pytest.approx(model.predict(own[IDS]), abs=0.02)


@pytest.mark.parametrize(
    "entry",
    [
        DEFAULTS["fm"],
        BAYES,
        small(DEFAULTS["blend"]),
        {"solver": "poly2", "features": [*IDS, "genres"]},
    ],
)
def test_a_new_item_scores_as_one_that_was_listed_but_never_rated(made_up, entry):
    ratings, items, users = made_up
    model = lensfm.fit(ratings[ratings.item != 9], items, users, **entry)
    extended = model.with_items(items[items.item == 9].assign(item=9999))
    scores = extended.scores([1, 2])
    assert scores[9999].tolist() == pytest.approx(scores[9].tolist(), abs=1e-5)
    with pytest.warns(UserWarning, match="2 of the 2 pairs.*item '?'"):
        unknown = model.predict(pd.DataFrame({"user": [1, 2], "item": "?"}))
    assert scores[9].tolist() != pytest.approx(unknown)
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


@pytest.mark.filterwarnings("ignore:.*(does not know|lacks)")
@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize(
    "folder",
    sorted((ROOT / "tests/formats").glob("*/*/")),
    ids=lambda p: f"{p.parent.name}-{p.name}",
)
def test_models_of_every_released_format_open_whole(folder, saved_again, tmp_path):
    """Fitted on generated ratings. Never write them again: a new format gets a new folder."""
    model, expected = lensfm.load(folder), json.loads(folder.with_suffix(".json").read_text())
    if saved_again:
        model.save(tmp_path)
        model = lensfm.load(tmp_path)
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


@pytest.mark.parametrize("version", [1, 2])
def test_another_models_arrays_or_none_are_refused(version, tmp_path, made_up):
    folder = shutil.copytree(ROOT / f"tests/formats/{version}/sgd", tmp_path / "model")
    lensfm.fit(made_up[0], **MF).save(tmp_path / "other")
    for other in (tmp_path / "other", ROOT / f"tests/formats/{version}/gibbs"):
        shutil.copy(other / "arrays.npz", folder)
        with pytest.raises(lensfm.LensfmError, match="damaged"):
            lensfm.load(folder)
    (folder / "arrays.npz").unlink()
    with pytest.raises(lensfm.LensfmError, match=r"arrays\.npz is missing"):
        lensfm.load(folder)


def test_a_model_ranks_for_a_user_of_whom_it_knows_only_attributes(made_up):
    ratings, items, users = made_up
    rest = ratings[ratings.user != 5]
    popular = rest.item.value_counts().index[:10].tolist()
    for name in ("fm", "rank_fm"):
        model = lensfm.fit(rest, items, users, **small(DEFAULTS[name]))
        top = model.recommend(5)
        assert top.item.tolist() == model.scores(5).iloc[0].nlargest(10).index.tolist() != popular


def test_a_user_with_only_dislikes_gets_the_fallback_and_ials_takes_no_new_items(made_up):
    ratings = made_up[0].assign(rating=lambda rows: rows.rating.mask(rows.user == 5, 0.5))
    model = lensfm.fit(ratings, made_up[1], **DEFAULTS["ials"])
    with pytest.warns(UserWarning, match="user '5'.*most rated"):
        assert model.recommend(5).score.min() > 0.01
    with pytest.raises(lensfm.LensfmError, match="can't score a new item"):
        model.with_items(made_up[1][:1].assign(item=999))


@pytest.mark.parametrize("name", ["mf", "blend"])
def test_filtered_lists_equal_a_filter_of_all_scores(name, made_up):
    ratings, items, _ = made_up
    model, users = lensfm.fit(*made_up, **small(DEFAULTS[name])), [1, 2, 3]
    pairs = pd.DataFrame({"user": [1, 1, 3], "item": model.recommend(users, 1).item})
    is_genre = items.genres.str.split("|").map(lambda own: "genre 3" in own or "genre 4" in own)
    for request, allowed in (
        ({"items": range(1, 60)}, range(1, 60)),
        (
            {"items": items[items.year > 1990], "exclude": [5, 6]},
            set(items.item[items.year > 1990]) - {5, 6},
        ),
        ({"where": {"genres": ["genre 3", "GENRE 4"]}}, items.item[is_genre]),
        (
            {"where": ["genres!=genre 3|genre 4", "year<=1980"]},
            items.item[~is_genre & (items.year <= 1980)],
        ),
        ({"exclude": pairs}, items.item),
        ({"repeats": True}, items.item),
    ):
        scores = model.scores(users)[list(allowed)].stack()
        left_out = [ratings] * ("repeats" not in request) + [pairs] * (
            request.get("exclude") is pairs
        )
        for each in left_out:
            scores = scores.drop(pd.MultiIndex.from_frame(each[IDS]), errors="ignore")
        expected = scores.groupby("user", group_keys=False).nlargest(4).index
        assert model.recommend(users, 4, **request)[IDS].values.tolist() == [*map(list, expected)]


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"items": []}, "no candidates"),
        ({"where": "genre=Drama"}, "no attribute 'genre'; did you mean 'genres'"),
        ({"where": "genres=gnre 3"}, "did you mean 'genre 3'"),
        ({"where": "genres>3"}, "holds categories"),
        ({"where": "year>2100"}, "no candidates"),
        ({"context": {"device": "phone"}}, "no context column 'device'"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(model, request_, message):
    with pytest.raises(lensfm.LensfmError, match=message):
        model.recommend(1, **request_)


@pytest.mark.parametrize("name", ["ials", "ease", "rank_fm"])
def test_a_basket_makes_a_new_user_and_explains_their_list(name):
    rows = [(u, i) for u in range(200) for i in range(20) if u % 2 == i % 2 and (u + i) % 7]
    model = lensfm.fit(pd.DataFrame(rows, columns=IDS), **DEFAULTS[name]).fold_in([2, 4], user="me")
    top = model.recommend("me", k=8)
    assert set(top.item) == set(range(0, 20, 2)) - {2, 4}
    reasons = model.explain("me", top.item[0])
    assert (
        set(reasons.feature[:2]) == {"2", "4"} and reasons.contribution[:2].sum() > top.score[0] / 2
    )
