import numpy as np
import pandas as pd
import pytest
from helpers import IDS, features_of
from hypothesis import given
from hypothesis import strategies as st
from lensfm.evaluation.evidence import Evaluation, Evidence
from lensfm.evaluation.ndcg import RankedLists
from lensfm.solvers import parse_entry
from lensfm.solvers.training import train
from sklearn.metrics import mean_absolute_error, ndcg_score, root_mean_squared_error

from lensfm.api import Model
from lensfm.data.splits import Split
from lensfm.evaluation.bootstrap import bootstrap
from lensfm.evaluation.metrics import METRICS, measure, summarise, value_of


def ranked(name, ratings, scores, k=10, users=None):
    evidence = Evidence.__new__(Evidence)
    users = np.zeros(len(ratings), int) if users is None else users
    evidence.k, evidence.ranked = (
        k,
        RankedLists(users, np.array(ratings, float), np.array(scores, float)),
    )
    return value_of(name, METRICS[name].terms(evidence))


def test_worked_examples():
    assert ranked("ndcg", [3, 5, 4], [3, 2, 1]) == pytest.approx(0.96612, abs=5e-6)
    assert ranked("ndcg_at_k", [3, 5, 4], [3, 2, 1]) == pytest.approx(0.90369, abs=5e-6)
    assert ranked("ndcg_at_k", [3, 5, 4], [1, 3, 2], k=2) == 1
    assert ranked("ndcg", [0, 0], [1, 2]) is None
    assert ranked("ndcg_at_k", [4], [1]) is None


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(1, 5), st.integers(0, 3)), max_size=25),
    st.integers(1, 6),
)
def test_ndcg_at_k_is_scikit_learns_also_with_ties(rows, k):
    users, ratings, scores = np.array([(user, 3, n) for user in range(3) for n in (0, 1)] + rows).T
    expected = np.mean(
        [ndcg_score([ratings[users == u]], [scores[users == u]], k=k) for u in range(3)]
    )
    assert ranked("ndcg_at_k", ratings, scores, k, users) == pytest.approx(expected)


@pytest.mark.parametrize("k", [3, 500])
@pytest.mark.parametrize(
    "entry", [{"solver": "sgd", "features": IDS}, {"solver": "popularity", "features": ["item"]}]
)
def test_the_summary_against_scikit_learn(made_up, entry, k):
    ratings = made_up[0].assign(rating=made_up[0].rating - 3)  # a scale that goes below zero
    mask = ((np.random.default_rng(0).random(len(ratings)) < 0.2) | (ratings.user == 7)).to_numpy()
    features = features_of(ratings, made_up[1])
    fitted = train(features.select(~mask), parse_entry(entry), Split())
    evidence = Evidence(fitted, features, mask, Evaluation(k=k))
    summary, model, test, seen = (
        summarise(evidence, measure(evidence)),
        Model(fitted),
        ratings[mask],
        ratings[~mask],
    )

    popularity = seen.item.value_counts().reindex(model.items, fill_value=0)
    lists, catalog, recall, listed = [], [], [], set()
    for user, own in test.assign(score=evidence.score).groupby("user"):
        if len(own) > 1:
            lists.append(ndcg_score([own.rating + 2.5], [own.score], k=k))
        scores = popularity if user == 7 else model.scores([user]).iloc[0]
        scores = scores.drop(seen.item[seen.user == user])
        listed |= set(scores.nlargest(k).index)
        liked = scores.index.isin(own.item[own.rating >= 0.875])
        if liked.any():
            catalog.append(ndcg_score([liked], [scores], k=k))
            first, last = (
                scores.rank(ascending=False, method=end)[liked] for end in ("min", "max")
            )
            recall.append(((k + 1 - first) / (last + 1 - first)).clip(0, 1).mean())
    expected = {
        "ndcg_at_k": np.mean(lists),
        "catalog_ndcg_at_k": np.mean(catalog),
        "catalog_recall_at_k": np.mean(recall),
        "catalog_coverage": len(listed) / len(model.items),
        "catalog_users_left_out": test.user.nunique() - len(catalog),
        "ndcg_at_k_users_left_out": test.user.nunique() - len(lists),
        "new_user_rows": (test.user == 7).sum(),
    }
    if entry["solver"] == "sgd":
        expected["rmse"] = root_mean_squared_error(test.rating, model.predict(test))
        expected["mae"] = mean_absolute_error(test.rating, model.predict(test))
    assert {name: summary[name] for name in expected} == pytest.approx(expected, abs=2e-6)
    assert ("rmse" in summary) == ("rmse" in expected)


def test_intervals_cover_the_truth_and_equal_models_are_seldom_told_apart():
    rng, covered, different = np.random.default_rng(0), [], []
    for seed in range(400):
        counts = 1 + rng.poisson(rng.lognormal(2, 0.8, 300))
        user = np.repeat(np.arange(300), counts)
        shared = rng.normal(0, 0.5, 300)[user] + rng.normal(0, 0.7, len(user))
        terms = {}
        for model in "ab":
            errors = shared + rng.normal(0, 0.2, 300)[user]
            terms[model] = {"rmse": np.array([pd.Series(errors**2).groupby(user).sum(), counts])}
        a, b = (each["rmse"] for each in bootstrap(terms, seed).values())
        covered.append(a.interval[0] < (0.5**2 + 0.7**2 + 0.2**2) ** 0.5 < a.interval[1])
        different.append((a - b).sign != 0)
    assert 0.92 <= np.mean(covered) <= 0.98
    assert 0.02 <= np.mean(different) <= 0.08
