import numpy as np
import pandas as pd
import pytest
from helpers import IDS, features_of
from hypothesis import given
from hypothesis import strategies as st

import lensfm
from lensfm.core.arrays import stable_order
from lensfm.data.interactions import Interactions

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


def test_generated_data_has_the_asked_shape():
    ratings, items, users = lensfm.generate(20_000, 500, 400, seed=3)
    assert (len(ratings), len(users), len(items)) == (20_000, 500, 400)
    assert not ratings.duplicated(IDS).any()
    for counts in (ratings.user.value_counts(), ratings.item.value_counts()):
        assert counts.max() > 4 * counts.median()
    assert ratings.groupby("user").timestamp.diff().median() < 60
    assert ratings.equals(lensfm.generate(20_000, 500, 400, seed=3)[0])


def test_interactions_take_any_integers_and_refuse_what_would_not_fit():
    rows = Interactions(np.array([1, 2], np.int64), [3, 4], [5, 4])
    assert (rows.user.dtype, rows.item.dtype, rows.value.dtype) == (np.int32, np.int32, np.float64)
    with pytest.raises(TypeError, match="user"):
        Interactions(np.array([2**40]), [1], [1])
    with pytest.raises(ValueError, match="length"):
        Interactions([1, 2], [1], [1])


def test_a_repeated_pair_keeps_its_latest_rating_or_its_highest_weight():
    rows = Interactions([0, 0, 0, 1], [7, 7, 7, 7], [1, 5, 2, 3], [30, 20, 10, 0])
    assert rows.one_per_pair(is_log=False).value.tolist() == [1, 3]
    assert rows.one_per_pair(is_log=True).value.tolist() == [5, 3]
