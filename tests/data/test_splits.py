"""Filters, splits and folds, on seeded random rows with repeated pairs and equal times."""

import numpy as np
import pandas as pd
import pytest
from helpers import IDS, evaluated, features_of, read_files
from hypothesis import given
from hypothesis import strategies as st

import lensfm
from lensfm import LensfmError
from lensfm.data.filters import Filter
from lensfm.data.interactions import Interactions
from lensfm.data.splits import Split, partition
from lensfm.features.encoded import encode
from lensfm.features.holdout import Holdout

AT_RANDOM = ["random", "fold", "user_random", "users"]
BY_TIME = ["temporal", "user_temporal", "last"]
POPULAR = {"solver": "popularity"}
seeds = st.integers(0, 999)


def random_rows(seed, count=80, items=25):
    rng = np.random.default_rng(seed)
    columns = (rng.integers(top, size=count) for top in (9, items, 5, 30))
    return pd.DataFrame(dict(zip([*IDS, "rating", "timestamp"], columns, strict=True)))


def parts_of(rows, cv_fold=None, **split):
    none = np.zeros(len(rows), bool)
    return partition(Interactions(*rows.to_numpy().T), Split.parse(split), none, none, cv_fold)


@given(seeds, st.sampled_from(AT_RANDOM + BY_TIME))
def test_every_split_is_a_partition(seed, method):
    parts = parts_of(random_rows(seed), method=method, seed=seed)
    assert (1 * parts.train + parts.test + parts.history == 1).all()
    assert parts.train.any() and parts.test.any() and parts.history.any() == (method == "users")


@given(seeds, st.sampled_from(AT_RANDOM))
def test_at_random_a_pair_stays_on_one_side(seed, method):
    rows = random_rows(seed, items=6)
    parts = parts_of(rows, method=method, seed=seed)
    assert rows.assign(side=parts.test + 2 * parts.history).groupby(IDS).side.nunique().max() == 1


@given(seeds, st.sampled_from(BY_TIME), st.sampled_from([None, 0, 1, 2]))
def test_no_training_row_is_later_than_a_row_that_it_is_judged_on(seed, method, fold):
    rows = random_rows(seed)
    parts = parts_of(rows, fold, method=method, folds=3)
    assert parts.test.any() and not (parts.train & parts.test).any()
    group = rows.user * (method != "temporal")
    latest = rows.timestamp[parts.train].groupby(group).max().reindex(group[parts.test])
    assert (latest.to_numpy() <= rows.timestamp[parts.test]).all()


@given(seeds, st.sampled_from(AT_RANDOM), st.integers(2, 6))
def test_the_folds_test_each_row_or_user_once(seed, method, folds):
    rows = random_rows(seed)
    every = [parts_of(rows, fold, method=method, folds=folds) for fold in range(folds)]
    assert (sum(1 * ~parts.train for parts in every) == 1).all()


@given(st.integers(7, 60), st.integers(2, 7))
def test_unshuffled_folds_are_runs_of_the_file_and_the_first_are_longer(count, folds):
    rows = random_rows(0, count).assign(item=range(count))
    masks = np.array(
        [
            parts_of(rows, method="fold", folds=folds, fold=n + 1, shuffle=False).test
            for n in range(folds)
        ]
    )
    assert masks.sum(axis=1).tolist() == [
        count // folds + (n < count % folds) for n in range(folds)
    ]
    assert (np.diff(masks.argmax(axis=0)) >= 0).all()


@given(seeds)
def test_last_takes_each_users_last_event_and_the_file_may_break_ties(seed):
    rows = random_rows(seed, 40).assign(timestamp=lambda rows: rows.timestamp // 10)
    several = rows[rows.groupby("user").user.transform("size") > 1]
    expected = several.sort_values("timestamp", kind="stable").groupby("user").tail(1).index
    assert np.flatnonzero(parts_of(rows, method="last", ties="file").test).tolist() == sorted(
        expected
    )


@given(seeds, st.floats(0.1, 0.6), st.sampled_from(["user_random", "user_temporal"]))
def test_each_user_gives_their_share(seed, fraction, method):
    rows = random_rows(seed).assign(item=range(80))
    test = pd.Series(parts_of(rows, method=method, test_fraction=fraction).test).groupby(rows.user)
    assert ((test.sum() - fraction * test.size()).abs() < 1).all()


def test_held_out_users_are_absent_from_training_and_show_most_of_their_rows(made_up):
    rows = made_up[0]
    holdout = Holdout.of(features_of(rows), Split(method="users"))
    parts = holdout.parts
    assert rows.user[~parts.train].nunique() == round(0.2 * rows.user.nunique())
    assert not set(rows.user[parts.train]) & set(rows.user[~parts.train])
    assert parts.history.sum() / (~parts.train).sum() == pytest.approx(0.8, abs=0.02)
    ease = evaluated(holdout, {"solver": "ease", "features": ["history"]})
    assert not ease.is_fallback.any()
    assert ease.value("catalog_ndcg_at_k") > evaluated(holdout, POPULAR).value("catalog_ndcg_at_k")


def test_the_seed_decides_a_random_split():
    rows = random_rows(0, 100).assign(item=range(100))
    first, again, other = (parts_of(rows, seed=seed).test for seed in (1, 1, 2))
    assert first.sum() == 20 and (first == again).all() and (first != other).any()


@given(seeds, st.integers(0, 2), st.integers(0, 6), st.integers(0, 3))
def test_the_filter_is_the_iterated_k_core(seed, min_rating, users, items):
    rows = random_rows(seed, 120)
    core = rows[rows.rating >= min_rating]
    for _ in range(len(rows)):
        sizes = [core.groupby(side).user.transform("size") for side in IDS]
        if (enough := (sizes[0] >= users) & (sizes[1] >= items)).all():
            break
        core = core[enough]
    rule = Filter(min_rating=min_rating, min_user_ratings=users, min_item_ratings=items)
    if len(core):
        kept = rule.apply(Interactions(*rows.to_numpy().T), np.ones(len(rows), bool))
        assert np.flatnonzero(kept).tolist() == core.index.tolist()


def test_filtered_items_leave_the_catalogue_and_what_is_kept_is_relevant(made_up):
    ratings, items, _ = made_up
    split = Split(filter=Filter(min_rating=4, min_item_ratings=20))
    found = evaluated(Holdout.of(features_of(ratings, items), split), POPULAR)
    counts = ratings.item[ratings.rating >= 4].value_counts()
    assert set(lensfm.Model(found.model).items) == set(counts.index[counts >= 20])
    assert found.test.n_relevant.sum() == len(found.test.rows)


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ({"filter": {"min_user_ratings": 5000}}, "min_user_ratings 5000.*leaves none"),
        ({"method": "temporal"}, "timestamps that differ"),
        ({"method": "given"}, "needs a `test` table"),
        ({"folds": 10**9}, "folds is 1000000000"),
    ],
)
def test_a_split_that_cannot_work_is_refused(made_up, split, message):
    with pytest.raises(LensfmError, match=message):
        Holdout.of(features_of(made_up[0].assign(timestamp=5)), Split.parse(split))


def given_split(folder, test, method="given"):
    files = {
        "ratings.csv": "user,item,rating\na,x,1\na,y,2\nb,x,3\nb,z,4\nc,z,4\n",
        "test.csv": test,
    }
    return Holdout.of(encode(read_files(folder, files)), Split(method=method))


def test_given_test_rows(tmp_path):
    holdout = given_split(tmp_path, "Rating,Item,User\n5,y,b\n1,w,d\n")
    assert holdout.test.value.tolist() == [5, 1] and holdout.training().items.ids == list("xyz")
    ignored = given_split(tmp_path, "user,item,rating\nb,y,5\n", "random").parts
    assert not (ignored.train | ignored.test)[5:].any()


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("user,item\nb,y\n", "test.csv has the columns user, item, but"),
        ("user,item,rating\nb,y,5\na,x,2\n", "also in training, such as user 'a' and item 'x'"),
    ],
)
def test_a_faulty_test_table_stops_only_the_given_split(tmp_path, test, message):
    with pytest.raises(LensfmError, match=message):
        given_split(tmp_path, test)
    assert given_split(tmp_path, test, "random").parts.train.sum() == 4


def test_a_later_purchase_changes_no_training_row_and_is_no_discovery():
    rows = pd.DataFrame(
        {
            "user": ["ida", "joe", "joe", "kim", "ida", "ida"],
            "item": ["oats", "rye", "oats", "rye", "rye", "oats"],
            "timestamp": range(6),
        }
    )
    holdout = Holdout.of(features_of(rows), Split(method="temporal", test_fraction=0.34))
    assert holdout.training().ratings.timestamp.tolist() == [0, 1, 2, 3]
    assert evaluated(holdout, POPULAR).test.n_relevant.tolist() == [1]
    assert evaluated(holdout, POPULAR, repeats=True).test.n_relevant.tolist() == [2]


def test_a_given_pair_in_another_context_is_another_rating(tmp_path):
    files = {"ratings.csv": "user,item,rating,device\na,x,1,tv\nb,x,2,tv\n"}

    def split(test):
        tables = files | {"test.csv": f"user,item,rating,device\n{test}\n"}
        return Holdout.of(
            encode(read_files(tmp_path, tables, context=["device"])), Split(method="given")
        )

    assert split("a,x,5,phone").test.value.tolist() == [5]
    with pytest.raises(LensfmError, match="also in training"):
        split("a,x,5,tv")
