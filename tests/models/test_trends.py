"""Trends and repeats: they are found where they are planted, and nothing later leaks into them."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers import DEFAULTS, IDS, evaluated, features_of
from hypothesis import given
from hypothesis import strategies as st

import lensfm
from lensfm.data.splits import Split
from lensfm.features.holdout import Holdout
from lensfm.features.recency import HALF_LIVES, PERIODS, PSEUDO_COUNT, Trend, periods_of

DAY, START = 86_400, 1_700_000_000
FUTURE = {"method": "temporal", "test_fraction": 0.1}
RANK_FM = DEFAULTS["rank_fm"] | {"rank": 15, "epochs": 15}
ENTRIES = {
    "trending": {"solver": "trending"},
    "rank_fm": RANK_FM,
    "blend": {"solver": "blend", "members": [RANK_FM, DEFAULTS["ease"]]},
}
TIMELESS = RANK_FM | {"features": ["item", "history"], "task": "hidden"}


def ndcg(rows, entry, **settings):
    found = evaluated(Holdout.of(features_of(rows), Split.parse(FUTURE)), entry, **settings)
    return found.value("catalog_ndcg_at_k")


@pytest.fixture(scope="module")
def bursts():
    """Every 20 days, five other items take half of all events. The last five are 280 to 284."""
    rng, count = np.random.default_rng(0), 12_000
    day = np.sort(rng.uniform(0, 100, count))
    in_burst = 70 * (day // 20).astype(int) + rng.integers(5, size=count)
    item = np.where(rng.random(count) < 0.5, in_burst, rng.zipf(1.3, count) % 60 + 5)
    return pd.DataFrame(
        {
            "user": rng.integers(2500, size=count),
            "item": item,
            "timestamp": START + (DAY * day).astype(int),
        }
    )


@pytest.mark.parametrize("name", ENTRIES)
def test_a_burst_is_followed_and_shuffled_times_lose_nothing(bursts, name):
    assert ndcg(bursts, ENTRIES[name]) > 1.4 * ndcg(bursts, TIMELESS)
    shuffled = bursts.assign(timestamp=np.random.default_rng(0).permutation(bursts.timestamp))
    assert ndcg(shuffled, ENTRIES[name]) == pytest.approx(ndcg(shuffled, TIMELESS), rel=0.08)


@pytest.mark.parametrize("stray", [None, 0, 4_070_908_800])
@pytest.mark.parametrize("name", ENTRIES)
def test_a_final_model_shows_a_stranger_its_last_trend_despite_a_stray_date(
    bursts, name, stray, recwarn
):
    rows = bursts if stray is None else pd.concat([bursts, bursts[:1].assign(timestamp=stray)])
    model = lensfm.fit(rows, **ENTRIES[name], split=FUTURE)
    assert set(range(280, 285)) <= set(model.recommend("stranger", k=7).item)
    assert str(recwarn.pop().message).endswith("its list for a new user") and not recwarn
    assert "trending" in model.explain("stranger", 280).feature.tolist()


def test_trending_is_the_fallback_under_a_split_by_time(bursts):
    model = lensfm.fit(bursts, **DEFAULTS["ials"], split=FUTURE)
    with pytest.warns(UserWarning, match="trending items"):
        assert set(range(280, 285)) <= set(model.recommend("stranger", k=7).item)


@pytest.mark.parametrize("name", ["rank_fm", "blend"])
def test_a_weekly_repeat_is_found_beside_one_that_has_ended(name):
    """Each user bought one item weekly until week 12, and another since week 14."""
    rng, rows = np.random.default_rng(0), []
    for user in range(300):
        former, present = rng.choice(400, 2, replace=False)
        change = rng.integers(4, 15)
        for week in range(20):
            time = START + DAY * (7 * week + user % 7)
            rows += [
                (user, former if week < change else present, time),
                (user, rng.integers(400), time),
            ]
    log = pd.DataFrame(rows, columns=[*IDS, "timestamp"])
    assert (
        ndcg(log, ENTRIES[name], repeats=True, k=1)
        > 0.95
        > ndcg(log, {"solver": "repeat"}, repeats=True, k=1)
    )
    model = lensfm.fit(log, **ENTRIES[name], split=FUTURE, repeats=True)
    (top,) = model.recommend(299, k=1).itertuples()
    terms = model.explain(299, top.item)
    assert top.item == present and terms.feature[0] == f"bought {20 - change} times"
    assert terms.contribution.sum() == pytest.approx(top.score, abs=1e-3)
    assert model.predict(pd.DataFrame({"user": [299], "item": [present]})) == pytest.approx(
        [top.score], abs=1e-3
    )


@given(st.integers(0, 999), st.integers(0, 99))
def test_no_event_after_a_time_changes_a_trend_before_it(seed, cut):
    rng = np.random.default_rng(seed)
    item, times, weights = rng.integers(9, size=400), rng.integers(100, size=400), rng.random(400)
    trend, later = Trend.of(item, times, weights), times > cut
    other = Trend.of(
        np.where(later, rng.integers(9, size=400), item),
        np.where(later, cut + rng.integers(1, 10**6, 400), times),
        np.where(later, 5, weights),
    )
    (as_of,), period = periods_of(np.array([cut]), trend.starts), periods_of(times, trend.starts)
    assert periods_of(np.array([cut]), other.starts) == as_of
    assert (trend.features(9, as_of) == other.features(9, as_of)).all()
    known = period < as_of
    assert (times[known] < cut).all()
    for k, half_life in enumerate(HALF_LIVES):
        counts = np.bincount(
            item[known], (weights * 0.5 ** ((as_of - period) / half_life))[known], 9
        )
        assert trend.features(9, as_of)[:, k] == pytest.approx(
            np.log(counts + PSEUDO_COUNT), abs=1e-5
        )


def test_a_trend_takes_no_table_of_all_periods_by_all_items():
    n_items = 300_000
    tracemalloc.start()
    Trend.of(np.arange(n_items), np.arange(n_items), np.ones(n_items)).features(n_items)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n_items * PERIODS / 2
