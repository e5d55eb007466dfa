"""Capped and filtered lists, similar items, audiences and vectors, against brute force."""

import io
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from helpers import DEFAULTS, small

import lensfm

RANKER = {"solver": "softmax", "features": ["item", "genres", "history"], "rank": 7, "epochs": 5}


@pytest.fixture(scope="module")
def model(made_up):
    return lensfm.fit(*made_up, **RANKER)


def greedy(scores, items, k, most, own=(), most_own=None):
    genres, counts, listed = items.set_index("item").genres.str.split("|"), Counter(), []
    for item in scores.sort_values(ascending=False, kind="stable").index:
        too_many_own = item in own and sum(each in own for each in listed) == most_own
        if len(listed) < k and not too_many_own and all(counts[g] < most for g in genres[item]):
            listed.append(item)
            counts.update(genres[item])
    return listed


@pytest.mark.parametrize(("most", "max_repeats", "k"), [(1, 0, 30), (2, 1, 10), (3, 2, 8)])
def test_capped_and_filtered_lists_equal_brute_force(model, made_up, most, max_repeats, k):
    ratings, items, _ = made_up
    options = {"max_per": {"genres": most}, "max_repeats": max_repeats, "where": "year>1960"}
    lists = model.recommend(range(1, 30), k, exclude=[3, 4], titles=True, **options)
    allowed = items.item[(items.year > 1960) & ~items.item.isin([3, 4])]
    for user, own in lists.groupby("user"):
        scores, had = model.scores([user]).iloc[0][allowed], set(ratings.item[ratings.user == user])
        assert own.item.tolist() == greedy(scores, items, k, most, had, max_repeats)
    assert lists.title.tolist() == items.set_index("item").title[lists.item].tolist()


def test_similar_items_for_all_equal_brute_force(model, made_up):
    items = made_up[1]
    factors = model.vectors()[1].iloc[:, 1:]
    units = factors.div(np.linalg.norm(factors, axis=1), axis=0)
    lists = model.similar(k=4, where="year>1980", max_per={"genres": 1})
    assert set(lists.similar_to) == set(items.item)
    for item, own in lists.groupby("similar_to"):
        cosines = (units @ units.loc[item])[items.item[(items.year > 1980) & (items.item != item)]]
        assert own.item.tolist() == greedy(cosines, items, 4, 1)
    assert model.similar(7).item.tolist() == model.similar([7, 8]).item[:10].tolist()


@pytest.mark.parametrize("entry", [RANKER, {"solver": "sgd", "features": ["user", "item"]}])
def test_the_vectors_give_the_scores_and_the_audience_is_their_top(entry, made_up):
    ratings, model = made_up[0], lensfm.fit(*made_up, **entry)
    users, items = model.vectors()
    scores = model.scores(users.index)
    assert (users @ items.T).to_numpy() == pytest.approx(scores.to_numpy(), abs=1e-4)
    others = sorted(set(ratings.user) - set(ratings.user[ratings.item == 7]))
    assert model.audience(7, k=5).user.tolist() == scores[7][others].nlargest(5).index.tolist()


@pytest.mark.parametrize(
    ("max_per", "message"), [({"genre": 1}, "did you mean 'genres'"), ({"genres": 0}, "from 1")]
)
def test_a_bad_cap_is_refused(model, max_per, message):
    with pytest.raises(lensfm.LensfmError, match=message):
        model.recommend(1, max_per=max_per)


def test_the_commands_give_what_python_does(project):
    model, own = lensfm.load(project.root / "data/models/ials"), "--model data/models/ials"
    project.run(f"lensfm similar --all-items {own} --max-per genres=1 --output similar.parquet")
    written = pd.read_parquet(project.root / "similar.parquet")
    expected = model.similar(max_per={"genres": 1}, titles=True)
    assert written.equals(expected[written.columns].astype(written.dtypes))
    printed = pd.read_csv(io.StringIO(project.run(f"lensfm audience 7 {own}")), dtype=str)
    assert printed.user.tolist() == model.audience(7).user.tolist()
    project.run(f"lensfm vectors out {own}")
    items = pd.read_parquet(project.root / "out/item_vectors.parquet")
    assert (np.stack(items.vector) == model.vectors()[1].loc[items.item].to_numpy()).all()


def test_an_unknown_user_is_named_also_where_the_model_has_a_list_for_them():
    events = lensfm.generate_log(4000, 300, 80)[0].dropna()[["customer", "sku", "time"]]
    model = lensfm.fit(events, **small(DEFAULTS["rank_fm"]), split={"method": "temporal"})
    with pytest.warns(UserWarning, match="does not know 1 of the users, such as 'c7x'"):
        assert len(model.recommend(["c7", "c7x"])) == 20


def test_items_without_rows_do_not_crowd_the_similar_items_by_a_weak_attribute():
    ratings = lensfm.generate(30_000, 1000, 300)[0]
    items = pd.DataFrame({"item": range(1, 401), "shelf": ["a", "b", "c", "d"] * 100})
    model = lensfm.fit(ratings, items, **DEFAULTS["rank_fm"], split={"method": "random"})
    assert (model.similar(list(range(1, 301))).item > 300).mean() < 0.01
    assert len(model.similar(400)) == 10
