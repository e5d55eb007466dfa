"""Lists, newcomers and ids, through the Python interface."""

import tracemalloc
import uuid
import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import DEFAULTS, IDS, small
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
    assert extended.recommend("me").equals(model.recommend("me", history=five))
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


@pytest.mark.parametrize("name", ["mf", "svdpp", "fm", "bayes_fm"])
def test_a_rating_model_explains_by_the_users_own_ratings(name):
    """Even and odd users like opposite halves. A rating's term is what the score loses with it."""
    rng = np.random.default_rng(0)
    user, item = np.nonzero(rng.random((400, 40)) < 0.5)
    rating = np.where(user % 2 == item % 2, 4.5, 1.5) + rng.choice([-0.5, 0.5], len(user))
    fitted = lensfm.fit(
        pd.DataFrame({"user": user, "item": item, "rating": rating}), **DEFAULTS[name]
    )

    def terms(of_item_2):
        mine = pd.DataFrame({"item": [2, 4, 6, 1, 3], "rating": [of_item_2, 5, 5, 1, 1]})
        return fitted.fold_in(mine, user="me").explain("me", 8).set_index("feature").contribution

    liked, neutral = terms(5), terms(3)
    assert (liked[["2", "4", "6", "1", "3"]] > 0).all()
    assert liked["the mean and the rest"] == pytest.approx(3, abs=0.35)
    assert liked["2"] - neutral["2"] == pytest.approx(liked.sum() - neutral.sum(), abs=1e-4)
    own = fitted.explain(0, 8).query("group == 'history'")
    assert set(own.feature) == set(map(str, item[user == 0])) and own.contribution.sum() > 1


@pytest.mark.parametrize("name", ["mf", "bayes_fm", "blend"])
def test_a_visitor_copies_nothing_of_the_models_users(name):
    model = lensfm.fit(
        lensfm.generate(150_000, 60_000, 200)[0], **small(DEFAULTS[name]) | {"seed": 0}
    )
    model.recommend(history=[1, 2])
    tracemalloc.start()
    assert len(model.recommend(history=[3, 4])) == 10
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * len(model.users)


def test_a_models_own_policy_on_repeats_is_the_default_and_a_basket_is_never_listed(tmp_path):
    events = pd.DataFrame(
        {"user": np.arange(600) % 20, "item": np.arange(600) % 20 + np.arange(600) // 300}
    )
    lensfm.fit(events, solver="repeat", repeats=True).save(tmp_path)
    model = lensfm.load(tmp_path)
    assert set(model.recommend(3, k=2).item) == {3, 4}
    assert not {3, 4} & set(model.recommend(3, repeats=False).item)
    model.fold_in([7], user="me").save(tmp_path)
    for lists in (model.recommend(history=[7], k=99), lensfm.load(tmp_path).recommend("me", k=99)):
        assert len(lists) == 20 and 7 not in set(lists.item)


@pytest.mark.parametrize("binarize", [False, True])
def test_under_a_filter_a_dislike_is_no_like_and_every_row_is_seen(made_up, binarize):
    ratings, rule = made_up[0], {"min_rating": 4, "min_user_ratings": 8, "binarize": binarize}
    model = lensfm.fit(ratings, **DEFAULTS["ease"], split={"method": "random", "filter": rule})
    with warnings.catch_warnings(action="ignore"):
        lists = model.recommend(model.users, k=30)
    assert set(lists.user) == set(ratings.user) and lists.merge(ratings, on=IDS).empty
    likes = ratings[ratings.rating >= 4].groupby("user").size()
    dropped = ratings[ratings.user == likes[likes == 7].index[0]]
    assert model.recommend(dropped.user.iloc[0]).item.equals(model.recommend(history=dropped).item)
    disliked = pd.DataFrame({"item": ratings.item.value_counts().index[:3], "rating": 1})
    with pytest.warns(UserWarning, match="knows of nothing that"):
        assert not set(model.recommend(history=disliked).item) & set(disliked.item)
    with pytest.warns(UserWarning, match="knows of nothing that"):
        assert not set(model.fold_in(disliked, user="me").recommend("me").item) & set(disliked.item)


def test_pairs_to_exclude_are_pairs_under_any_header_and_by_title(made_up):
    ratings, items = made_up[0].assign(user=made_up[0].user.map("c{}".format)), made_up[1]
    model, users = lensfm.fit(ratings, items, solver="popularity"), ["c1", "c2"]
    best = model.recommend("c1", k=1, repeats=True).item[0]
    for header in ("user", "customer_no", "shopper"):
        for item in (best, items.set_index("item").title[best]):
            pairs = pd.DataFrame({header: ["c1"], "sku": [item]})
            assert (
                model.recommend(users, 1, exclude=pairs, repeats=True).item == best
            ).tolist() == [False, True]
    with pytest.warns(UserWarning, match="lacks 1 of the 1 items to exclude, such as 'nothing'"):
        model.recommend(users, exclude=pd.DataFrame({"user": ["c1"], "item": ["nothing"]}))
    assert model.recommend(ratings[["user"]][:50]).equals(
        model.recommend(ratings.user[:50].unique())
    )


def test_new_rows_are_read_as_the_training_rows_were(made_up):
    ratings, items, users = made_up
    dated = ratings.assign(
        timestamp=pd.to_datetime(ratings.timestamp, unit="s").dt.strftime("%Y|%j")
    )
    brands = items[["item"]].assign(brand=np.where(items.item % 2, "x", "y"))
    entry = MF | {"features": [*IDS, "brand", "gender", "day"]}
    model = lensfm.fit(dated, brands, users, **entry, date_format="%Y|%j")
    assert len(model.fold_in(dated[:5].assign(user="new")).recommend("new")) == 10
    scores = model.with_items(
        pd.DataFrame({"item": [901, 902, 903], "brand": ["x, y", "z", "x"]})
    ).scores(1)
    assert scores[901][1] == scores[902][1] != scores[903][1]
    known = pd.DataFrame({"user": ["new"], "gender": ["F"]})
    for extended in (model.fold_in(users=known), model.fold_in(dated[:0], known)):
        assert extended.recommend("new").equals(model.recommend("new", attributes={"gender": "F"}))
    for name in ("mf", "popular", "ease"):
        with pytest.raises(lensfm.LensfmError, match="uses no item attributes"):
            lensfm.fit(*made_up, **DEFAULTS[name]).with_items(items[:1].assign(item=999))


def test_new_events_get_the_weights_of_their_types():
    events = lensfm.generate_log(2000, 100, 50)[0].dropna()
    model = lensfm.fit(events, **DEFAULTS["ials"], weights={"view": 1, "cart": 3, "purchase": 5})
    own = events[events.customer == "c5"]
    assert model.recommend(history=own).score.tolist() == pytest.approx(
        model.recommend("c5").score, abs=1e-4
    )


@pytest.mark.parametrize("most", [0, 1, 3])
def test_capped_repeats_equal_a_walk_down_the_whole_ranking(most):
    log = lensfm.generate_log(2000, 60, 50)[0].dropna()
    model = lensfm.fit(log, solver="repeat", repeats=True)
    whole = model.recommend(model.users, k=50)
    is_own = pd.MultiIndex.from_frame(whole[IDS]).isin(
        pd.MultiIndex.from_frame(log[["customer", "sku"]])
    )
    kept = whole[~is_own | (pd.Series(is_own).groupby(whole.user).cumsum() <= most)]
    expected = kept.groupby("user").head(6)[IDS].values.tolist()
    assert model.recommend(model.users, 6, max_repeats=most)[IDS].values.tolist() == expected
