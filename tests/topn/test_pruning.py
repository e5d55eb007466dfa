"""Pruned top-N lists against a sort of all the scores."""

import numpy as np
import pandas as pd
import pytest
from helpers import DEFAULTS, small
from hypothesis import given
from hypothesis import strategies as st

import lensfm
from lensfm.interface.bounds import ProductBounds
from lensfm.topn import pruning
from lensfm.topn.ranking import Ranker, leave_out


@given(st.integers(0, 999), st.integers(1, 49), st.sampled_from([0.0, 0.1, 10.0]))
def test_no_item_off_the_shortlist_scores_above_the_bound(seed, size, spread):
    rng = np.random.default_rng(seed)
    vectors = np.float32(rng.normal(1, spread, (40, 5)) * rng.exponential(size=(40, 1)))
    columns = np.float32(rng.normal(size=(5, 50)) * rng.exponential(size=50))
    columns[0] = 1
    score = ProductBounds(vectors[:9], columns, np.asarray).outside(np.arange(size, 50))
    listed, bound = score(vectors, np.arange(size))
    np.testing.assert_allclose(listed, vectors @ columns[:, :size], rtol=1e-4, atol=1e-4)
    assert ((vectors @ columns[:, size:]).max(axis=1) <= bound).all()


@pytest.mark.parametrize("method", ["random", "temporal"])
def test_a_blends_bound_holds_with_new_items_trends_and_empty_histories(method):
    ratings, items, _ = lensfm.generate(20_000, 500, 3000, seed=0)
    model = lensfm.fit(ratings, items, **small(DEFAULTS["blend"]), split={"method": method}).trained
    assert model.scorer.is_new[:-1].any() and len(model.scorer.members) > 1
    queries = model.queries(np.append(np.arange(300), -1))
    scores, bounds = model.scorer.score_items(queries), model.scorer.score_bounds(queries)
    unseen = scores.copy()
    leave_out(unseen, queries.history.items)
    for order in (np.argsort(-bounds.typical), np.argsort(bounds.typical)):
        for size in (50, 1500, len(order) - 1):
            listed, bound = bounds.outside(order[size:])(queries, order[:size])
            np.testing.assert_allclose(listed, scores[:, order[:size]], atol=1e-4)
            assert (unseen[:, order[size:]].max(axis=1) <= bound + 1e-5).all()


@pytest.mark.filterwarnings("ignore:.*so they get")
@pytest.mark.parametrize("name", ["mf", "ials", "rank_fm", "blend"])
def test_lists_for_many_users_skip_most_scores_and_are_exact(name, monkeypatch):
    ratings, items, _ = lensfm.generate(30_000, 2400, 8000, seed=0)
    entry = small(DEFAULTS[name]) if name == "blend" else DEFAULTS[name] | {"epochs": 3, "rank": 8}
    model = lensfm.fit(ratings, items, **entry)
    users, allowed = model.users, model.items[model.items % 3 > 0]
    scores = model.scores(users)
    favourites = pd.DataFrame({"user": users, "item": scores.idxmax(axis=1).to_numpy()})
    brute = np.where(model.items.isin(allowed), scores, -np.inf)
    for pairs in (ratings, favourites):
        brute[users.get_indexer(pairs.user), model.items.get_indexer(pairs.item)] = -np.inf

    in_full, rank_all = [], Ranker.rank_all
    monkeypatch.setattr(Ranker, "rank_all", lambda s, r: in_full.extend(r) or rank_all(s, r))
    lists = model.recommend([*users, "a stranger"], 5, allowed, favourites)
    assert len(users) in in_full and len(in_full) < len(users) / 2
    listed = model.items.get_indexer(lists.item).reshape(-1, 5)[:-1]
    pruned = np.setdiff1d(np.arange(len(users)), in_full)
    np.testing.assert_allclose(
        np.take_along_axis(brute, listed, 1)[pruned], -np.sort(-brute[pruned])[:, :5], atol=1e-5
    )


@pytest.mark.filterwarnings("ignore:.*so they get")
def test_a_shops_pruned_lists_with_repeats_and_caps_are_those_from_all_scores(monkeypatch):
    events, items = lensfm.generate_log(30_000, 3000, 8000)
    events = events.dropna()[["customer", "sku", "time"]]
    split = {"method": "temporal"}
    model = lensfm.fit(events, items, **small(DEFAULTS["blend"]), split=split, repeats=True)
    assert model.trained.scorer.recency.has_repeat
    in_stock = {"items": items.sku[::2], "max_repeats": 2, "max_per": {"category": 3}}
    for request in ({}, {"repeats": False}, in_stock):
        in_full, rank_all = [], Ranker.rank_all
        with monkeypatch.context() as patch:
            patch.setattr(pruning, "MOST_SCORED", 2)
            patch.setattr(Ranker, "rank_all", lambda s, r: in_full.extend(r) or rank_all(s, r))  # noqa: B023
            pruned = model.recommend(model.users, **request)
            assert len(in_full) < len(model.users) / 2
            patch.setattr(pruning, "FEWEST_TO_PRUNE", np.inf)
            whole = model.recommend(model.users, **request)
        np.testing.assert_allclose(pruned.score, whole.score, atol=1e-4)
        assert (pruned.item == whole.item).mean() > 0.999
