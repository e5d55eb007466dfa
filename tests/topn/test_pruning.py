"""Pruned top-N lists against a sort of all the scores."""

import numpy as np
import pandas as pd
import pytest
from helpers import DEFAULTS
from hypothesis import given
from hypothesis import strategies as st

import lensfm
from lensfm.topn import pruning
from lensfm.topn.ranking import Ranker


@given(st.integers(0, 999), st.integers(1, 60), st.sampled_from([0.0, 0.1, 10.0]))
def test_no_item_off_the_shortlist_scores_above_the_bound(seed, size, spread):
    rng = np.random.default_rng(seed)
    vectors = np.float32(rng.normal(1, spread, (40, 5)) * rng.exponential(size=(40, 1)))
    columns = np.float32(rng.normal(size=(5, 50)) * rng.exponential(size=50))
    columns[0] = 1
    bounds = pruning.ScoreBounds(vectors[:9], columns)
    (shortlist,) = bounds.shortlists(np.arange(50), [size])
    others = np.delete(vectors @ columns, shortlist.items, axis=1)
    assert (others.max(axis=1, initial=-np.inf) <= bounds.outside(shortlist, vectors)).all()


@pytest.mark.filterwarnings("ignore:.*so they get")
@pytest.mark.parametrize("name", ["mf", "ials", "rank_fm"])
def test_lists_for_many_users_skip_most_scores_and_are_exact(name, monkeypatch):
    ratings, items, _ = lensfm.generate(30_000, 2400, 8000, seed=0)
    model = lensfm.fit(ratings, items, **DEFAULTS[name] | {"epochs": 3, "rank": 8})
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
