"""Events at one time are a set: the order of a file's rows teaches a model nothing."""

import numpy as np
import pandas as pd
import pytest
from helpers import DEFAULTS, IDS, evaluated, features_of, small

import lensfm
from lensfm.data.splits import Split
from lensfm.evaluation.diagnostics import random_order
from lensfm.evaluation.scores import values_of
from lensfm.features.holdout import Holdout

RANKERS = {name: small(DEFAULTS[name]) for name in ("popular", "ials", "ease", "rank_fm", "blend")}
RANKERS |= {name: {"solver": name} for name in ("trending", "repeat")}
DAY = 86_400


def baskets(choose, users=600, days=3, size=8):
    """Each user's baskets on a few days, sorted by user, day and item as an export is."""
    rng = np.random.default_rng(0)
    rows = [
        (user, item, 10**9 + DAY * day)
        for user in range(users)
        for day, basket in zip(
            np.sort(rng.choice(20, days, False)), choose(rng, user, (days, size)), strict=True
        )
        for item in np.sort(basket)
    ]
    return pd.DataFrame(rows, columns=[*IDS, "timestamp"])


def noise(rng, user, shape):
    return rng.choice(200, shape, replace=False)


def tastes(rng, user, shape):
    return 4 * rng.choice(50, shape, replace=False) + user % 4


def ndcg(rows, entry, **split):
    return evaluated(Holdout.of(features_of(rows), Split.parse(split)), entry).value(
        "catalog_ndcg_at_k"
    )


@pytest.mark.parametrize("method", ["last", "user_temporal", "temporal"])
@pytest.mark.parametrize("name", RANKERS)
def test_reordering_the_rows_changes_no_more_than_a_seed_does(name, method):
    rows, entry = baskets(tastes), RANKERS[name]
    shuffled = rows.sample(frac=1, random_state=0)
    by_seed = [ndcg(shuffled, entry | {"seed": n}, method=method, seed=n) for n in range(4)]
    for ordered in (rows, rows[::-1]):
        gap = ndcg(ordered, entry, method=method) - np.mean(by_seed)
        # Four seeds can agree by chance, and another draw of 600 test items has this error.
        assert abs(gap) < 3 * max(np.std(by_seed, ddof=1), 0.012)


@pytest.mark.parametrize("method", ["last", "user_temporal", "temporal"])
@pytest.mark.parametrize("name", RANKERS)
def test_sorted_baskets_of_noise_score_as_chance(name, method):
    found = evaluated(Holdout.of(features_of(baskets(noise)), Split(method=method)), RANKERS[name])
    chance = values_of(random_order(found.model, found.test))["catalog_ndcg_at_k"]
    assert found.value("catalog_ndcg_at_k") == pytest.approx(chance, abs=0.02)


def test_the_files_order_is_learned_only_on_request():
    assert ndcg(baskets(noise), RANKERS["ease"], method="last", ties="file") > 0.07


@pytest.mark.parametrize("name", ["ease", "rank_fm", "blend"])
def test_a_visitors_events_at_one_time_are_a_set(name):
    model = lensfm.fit(baskets(tastes, 200), **RANKERS[name], split={"method": "last"})
    history = pd.DataFrame(
        {"item": [4, 9, 30, 8, 1], "timestamp": 10**9 + DAY * np.array([0, 0, 1, 1, 1])}
    )
    for own in (history, history[["item"]], history.item.tolist()):
        assert model.recommend(history=own).equals(model.recommend(history=own[::-1]))
    later = history.assign(timestamp=history.timestamp.to_numpy()[::-1])
    assert not model.recommend(history=later).equals(model.recommend(history=history))


@pytest.mark.parametrize("name", ["ease", "rank_fm", "blend"])
def test_naming_recent_uses_the_order_without_a_split(name):
    rows = baskets(tastes, 100)
    plain, told = (
        lensfm.fit(rows, **RANKERS[name], split=split) for split in (None, {"method": "last"})
    )
    assert plain.trained.protocol.task == "next" and plain.scores([1]).equals(told.scores([1]))
    with pytest.warns(UserWarning, match="fitted without order"):
        lensfm.fit(rows[IDS], **RANKERS[name], split={"method": "last"})
