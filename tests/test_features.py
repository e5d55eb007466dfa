import numpy as np
import pandas as pd
import pytest
from helpers import IDS, features_of
from hypothesis import given
from hypothesis import strategies as st

import lensfm
from lensfm.core.arrays import Ratings, stable_order
from lensfm.data.splits import Split, held_out

RATINGS = pd.DataFrame(
    {
        "user": ["a", "a", "b"],
        "item": ["x", "y", "x"],
        "rating": [1, 2, 3],
        "timestamp": [0, 70, 86_400],
    }
)
ITEMS = pd.DataFrame({"item": ["z", "x", "y"], "tags": ["unrated", "p|q", "q"], "size": [9, 1, 2]})


def first_row(groups):
    matrix = lensfm.build_matrix(features_of(RATINGS, ITEMS), groups)
    flat = matrix.to_csr()
    assert flat.shape == matrix.shape and flat.nnz == matrix.nonzeros
    return dict(zip(matrix.columns, flat.toarray()[0].tolist(), strict=True))


def test_named_columns():
    half = 0.5**0.5
    assert first_row([*IDS, "item_attributes", "history", "day"]) == pytest.approx(
        {"user=a": 1, "user=b": 0, "history=x": half, "history=y": half, "item=x": 1, "item=y": 0}
        | {
            "tags=p": half,
            "tags=q": half,
            "size=[..2)": 1,
            "size=[2..9)": 0,
            "day=0": 1,
            "day=1": 0,
        }
    )


def test_sessions_are_a_users_day_ten_minutes_and_minute():
    matrix = lensfm.build_matrix(features_of(RATINGS), ["session"])
    assert [block.rows.tolist() for block in matrix.blocks.values()][2:] == [
        [0, 0, 1],
        [0, 0, 1],
        [0, 1, 2],
    ]


def test_a_lacking_group_is_left_out_and_an_unknown_one_refused(caplog):
    untimed = RATINGS.drop(columns="timestamp")
    lensfm.fit(untimed, features=[*IDS, "session", "user_attributes", "age"], solver="sgd")
    assert "age, session, user_attributes" in caplog.text
    with pytest.raises(lensfm.LensfmError, match="'histroy'; did you mean 'history'"):
        lensfm.fit(untimed, features=["histroy"], solver="sgd")


def test_held_out_rows_leave_no_trace(made_up):
    ratings, items, _ = made_up
    kept = (ratings.user > 20) & (ratings.item % 7 > 0)
    groups = [*IDS, "item_attributes", "history", "audience", "item_count", "session"]
    selected = lensfm.build_matrix(features_of(ratings, items).select(kept.to_numpy()), groups)
    alone = lensfm.build_matrix(features_of(ratings[kept], items), groups)
    assert selected.columns == alone.columns
    assert (selected.to_csr() != alone.to_csr()).nnz == 0


@given(st.lists(st.integers(-(2**61), 2**61) | st.integers(-3, 3), max_size=30))
def test_stable_order(keys):
    assert stable_order(np.array(keys, int)).tolist() == sorted(
        range(len(keys)), key=keys.__getitem__
    )


def random_ratings(count, seed):
    rng = np.random.default_rng(seed)
    return Ratings(
        rng.integers(5, size=count), np.arange(count), np.ones(count), rng.integers(20, size=count)
    )


@given(st.integers(1, 60), st.integers(2, 7), st.integers(0, 9), st.booleans())
def test_folds_partition_the_rows(count, folds, seed, shuffle):
    splits = [
        Split(method="fold", folds=folds, fold=n + 1, seed=seed, shuffle=shuffle)
        for n in range(folds)
    ]
    masks = np.array([held_out(random_ratings(count, 0), split) for split in splits])
    assert (masks.sum(axis=0) == 1).all()
    assert masks.sum(axis=1).tolist() == [
        count // folds + (n < count % folds) for n in range(folds)
    ]
    assert shuffle or (np.diff(masks.argmax(axis=0)) >= 0).all()


@given(st.integers(20, 90), st.floats(0.1, 0.9), st.integers(0, 9))
def test_temporal_splits_hold_out_the_future(count, fraction, seed):
    ratings = random_ratings(count, seed)
    test = held_out(ratings, Split(method="temporal", test_fraction=fraction))
    assert test.sum() == round(count * fraction)
    assert ratings.timestamp[~test].max() <= ratings.timestamp[test].min()
    test = held_out(ratings, Split(method="user_temporal", test_fraction=fraction))
    for own in (ratings.user == user for user in set(ratings.user)):
        assert abs(test[own].sum() - fraction * own.sum()) < 1
        assert ratings.timestamp[own & ~test].max() <= ratings.timestamp[own & test].min(initial=99)


def test_the_seed_decides_a_random_split():
    first, again, other = (held_out(random_ratings(100, 0), Split(seed=seed)) for seed in (1, 1, 2))
    assert first.sum() == 20 and (first == again).all() and (first != other).any()


def test_generated_data_has_the_asked_shape():
    ratings, items, users = lensfm.generate(20_000, 500, 400, seed=3)
    assert (len(ratings), len(users), len(items)) == (20_000, 500, 400)
    assert not ratings.duplicated(IDS).any()
    for counts in (ratings.user.value_counts(), ratings.item.value_counts()):
        assert counts.max() > 4 * counts.median()
    assert ratings.groupby("user").timestamp.diff().median() < 60
    assert ratings.equals(lensfm.generate(20_000, 500, 400, seed=3)[0])
