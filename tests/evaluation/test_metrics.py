"""The metrics, against scikit-learn, trec_eval and brute force."""

import warnings
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from helpers import IDS, evaluated, features_of, holdout_of
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import mean_absolute_error, ndcg_score, root_mean_squared_error

import lensfm
from lensfm.core.arrays import Csr
from lensfm.data.splits import Split
from lensfm.evaluation import catalog, diagnostics
from lensfm.evaluation.bootstrap import bootstrap
from lensfm.evaluation.graded import GradedLists
from lensfm.evaluation.metrics import METRICS, value_of
from lensfm.evaluation.scores import read_scores, summarise, values_of
from lensfm.evaluation.settings import Evaluation
from lensfm.features.holdout import Holdout
from lensfm.interface.metric import Metric, Needs
from lensfm.pipeline.scoring import evaluate_baselines
from lensfm.topn.ranking import top_k

MF = {"solver": "sgd", "features": IDS}
TREC_NAMES = {
    "ndcg": "ndcg_cut",
    "recall": "recall",
    "hit_rate": "success",
    "precision": "P",
    "map": "map_cut",
}


def ranked(name, ratings, scores, k=10, users=None):
    users = np.zeros(len(ratings), int) if users is None else users
    lists = GradedLists(users, np.array(ratings, float), np.array(scores, float), 0)
    return value_of(name, lists.metrics({"_at_k": k})[name])


def catalog_metrics(scores, relevant, k):
    scores, settings = np.float32(scores), Evaluation(k=k)
    top = top_k(scores, min(max(settings.cutoffs.values()), scores.shape[1]))
    positions = catalog.positions_of_lists(scores, top[1], Csr.from_lists(relevant))
    found = catalog.list_metrics(positions, np.array([*map(len, relevant)]), settings)
    return {name: value_of(name, each) for name, each in found.items()}


@given(st.integers(0, 9999), st.integers(1, 12), st.integers(13, 40))
def test_the_catalogue_metrics_are_trec_evals(seed, first, second):
    pytrec_eval = pytest.importorskip("pytrec_eval", reason="it has no wheel for Linux on ARM")
    rng = np.random.default_rng(seed)
    scores = rng.permuted(np.tile(np.arange(30.0), (8, 1)), axis=1)
    relevant = [rng.choice(30, rng.integers(1, 15), replace=False).tolist() for _ in scores]
    found = catalog_metrics(scores, relevant, [first, second])
    judged = {str(user): dict.fromkeys(map(str, own), 1) for user, own in enumerate(relevant)}
    for ending, k in (("k", first), (second, second)):
        run = {
            str(user): {str(n): own[n] for n in np.argsort(-own)[:k]}
            for user, own in enumerate(scores)
        }
        measures = {"recip_rank", *(f"{name}.{k}" for name in TREC_NAMES.values())}
        expected = pd.DataFrame(
            pytrec_eval.RelevanceEvaluator(judged, measures).evaluate(run)
        ).mean(axis=1)
        names = {ours: f"{theirs}_{k}" for ours, theirs in TREC_NAMES.items()} | {
            "mrr": "recip_rank"
        }
        for ours, theirs in names.items():
            assert found[f"catalog_{ours}_at_{ending}"] == pytest.approx(expected[theirs]), ours


@given(
    st.lists(st.integers(0, 2), min_size=5, max_size=5),
    st.sets(st.integers(0, 4), min_size=1),
    st.integers(1, 6),
)
def test_tied_scores_give_the_mean_over_all_their_orders(scores, relevant, k):
    untied = [np.add(scores, np.array(order) / 10) for order in permutations(range(5))]
    expected = catalog_metrics(untied, [sorted(relevant)] * len(untied), k)
    assert catalog_metrics([scores], [sorted(relevant)], k) == pytest.approx(expected)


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


@pytest.mark.filterwarnings("ignore:.*does not know")
@pytest.mark.parametrize("k", [3, 500])
@pytest.mark.parametrize(
    "entry", [{"solver": "sgd", "features": IDS}, {"solver": "popularity", "features": ["item"]}]
)
def test_the_summary_against_scikit_learn(made_up, entry, k):
    ratings = made_up[0].assign(rating=made_up[0].rating - 3)  # a scale that goes below zero
    mask = ((np.random.default_rng(0).random(len(ratings)) < 0.2) | (ratings.user == 7)).to_numpy()
    found = evaluated(holdout_of(features_of(ratings, made_up[1]), mask), entry, k=k)
    summary, model = summarise(found, found.statistics()), lensfm.Model(found.model)
    test, seen = ratings[mask], ratings[~mask]

    popularity = seen.item.value_counts().reindex(model.items, fill_value=0)
    lists, catalogue, recall, listed = [], [], [], set()
    for user, own in test.assign(score=found.score).groupby("user"):
        if len(own) > 1:
            lists.append(ndcg_score([own.rating + 2.5], [own.score], k=k))
        scores = popularity if user == 7 else model.scores([user]).iloc[0]
        scores = scores.drop(seen.item[seen.user == user])
        listed |= set(scores.nlargest(k).index)
        liked = scores.index.isin(own.item[own.rating >= 0.875])
        if liked.any():
            catalogue.append(ndcg_score([liked], [scores], k=k))
            first, last = (
                scores.rank(ascending=False, method=end)[liked] for end in ("min", "max")
            )
            recall.append(((k + 1 - first) / (last + 1 - first)).clip(0, 1).mean())
    expected = {
        "ndcg_at_k": np.mean(lists),
        "catalog_ndcg_at_k": np.mean(catalogue),
        "catalog_recall_at_k": np.mean(recall),
        "catalog_coverage": len(listed) / len(model.items),
        "catalog_users_left_out": test.user.nunique() - len(catalogue),
        "ndcg_at_k_users_left_out": test.user.nunique() - len(lists),
        "new_user_rows": (test.user == 7).sum(),
        "fallback_rows": (test.user == 7).sum(),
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


@pytest.fixture(scope="module")
def judged(made_up):
    ratings, items, _ = made_up
    is_test = np.arange(len(ratings)) % 5 == 0
    found = evaluated(holdout_of(features_of(ratings, items), is_test), MF, k=[5, 20])
    return (
        found,
        ratings[~is_test],
        ratings[is_test].assign(prediction=found.prediction, score=found.score),
    )


def test_outside_results_get_the_pipelines_metrics_and_intervals(judged):
    found, train, test = judged
    lists = lensfm.Model(found.model).recommend(test.user.unique(), k=20)
    outside = pd.concat(
        lensfm.evaluate(results, test[[*IDS, "rating"]], train, k=[5, 20])
        for results in (test.drop(columns="rating"), lists)
    )
    own = bootstrap({"": found.statistics()})[""]
    assert set(outside.index) == set(own)
    for name, estimate in own.items():
        assert outside.loc[name].tolist() == pytest.approx(
            [estimate.value, *estimate.interval], abs=1e-6
        ), name
    with pytest.raises(lensfm.LensfmError, match="3 test rows have no prediction"):
        lensfm.evaluate(test[3:], test)


def test_novelty_and_capped_recall(judged):
    found, train, test = judged
    lists = lensfm.Model(found.model).recommend(test.user.unique(), k=5)
    shares = train.item.value_counts().reindex(lists.item, fill_value=1) / train.user.nunique()
    assert found.value("catalog_novelty_at_k") == pytest.approx(-np.log2(shares).mean())
    liked = test[test.rating >= found.test.threshold]
    hits = lists.merge(liked, on=IDS).groupby("user").size()
    expected = (hits / liked.groupby("user").size().clip(upper=5)).fillna(0).mean()
    capped = lensfm.evaluate(lists, test, train, k=5, recall_denominator="capped")
    assert capped.value["catalog_recall_at_k"] == pytest.approx(expected)


def test_the_baselines_are_those_of_the_mean_and_of_random_scores(judged, tmp_path):
    found, train, test = judged
    evaluate_baselines(found.test.holdout, found.test.settings, tmp_path)
    baselines = {own.model: own.summary for own in map(read_scores, tmp_path.iterdir())}
    mean = np.full(len(test), train.rating.mean())
    expected = {
        "rmse": root_mean_squared_error(test.rating, mean),
        "mae": mean_absolute_error(test.rating, mean),
    }
    assert baselines["(mean rating)"] == pytest.approx(expected, abs=1e-6)
    rng, scores = np.random.default_rng(0), lensfm.Model(found.model).scores(test.user.unique())
    cells = scores.stack().index.to_frame(index=False)
    draws = [
        lensfm.evaluate(results, test[[*IDS, "rating"]], train, k=[5, 20]).value
        for _ in range(12)
        for results in (
            cells.assign(score=rng.random(len(cells))),
            test[IDS].assign(prediction=rng.random(len(test))),
        )
    ]
    simulated = pd.concat(draws).groupby("metric").mean()
    for name, value in baselines["(random order)"].items():
        assert value == pytest.approx(simulated[name], abs=0.004, rel=0.08), name


def test_the_breakdowns_and_the_calibration(judged):
    found, train, test = judged
    charts, squares = diagnostics.breakdowns(found), (test.prediction - test.rating) ** 2
    for side in IDS:
        counts = train[side].value_counts().reindex(test[side], fill_value=0).to_numpy()
        bins = pd.cut(counts, [-1, 0, 4, 19, 49, 149, 499, np.inf], labels=False)
        expected = squares.groupby(bins).mean() ** 0.5
        assert len(charts[f"by_{side}"]) >= 3
        assert dict(charts[f"by_{side}"]) == pytest.approx(
            {n: expected[n] for n, _ in charts[f"by_{side}"]}
        )
    groups = test.groupby(pd.qcut(test.prediction, 10, labels=False))
    expected = groups[["prediction", "rating"]].mean()[groups.size() >= 20]
    assert np.array(charts["calibration"]) == pytest.approx(expected.to_numpy())


def test_past_the_limit_every_model_is_judged_on_the_same_sample_of_users(made_up):
    holdout = holdout_of(features_of(made_up[0]), np.arange(6000) % 5 == 0)
    whole = evaluated(holdout, MF).catalog.statistics["catalog_ndcg_at_k"]
    first, second = (
        evaluated(holdout, entry, max_catalog_users=50).catalog.statistics["catalog_ndcg_at_k"]
        for entry in (MF, {"solver": "popularity"})
    )
    sampled = first[1] > 0
    assert 30 < sampled.sum() <= 50 and (first[1] == second[1]).all()
    assert first[0, sampled] == pytest.approx(whole[0, sampled])


def test_a_pair_that_is_tested_in_several_contexts_counts_once_with_its_latest_rating():
    rng, count = np.random.default_rng(0), 4000
    columns = (rng.integers(top, size=count) for top in (40, 25, 4, 2))
    rows = pd.DataFrame(dict(zip([*IDS, "site", "rating"], columns, strict=True)))
    rows = rows.drop_duplicates([*IDS, "site"]).assign(timestamp=lambda own: range(len(own)))
    is_test = (rows.user + rows.item) % 3 == 0
    found = evaluated(holdout_of(features_of(rows, context=["site"]), is_test), MF, k=3)
    latest, model = rows[is_test].drop_duplicates(IDS, keep="last"), lensfm.Model(found.model)
    expected = []
    for user, own in latest.groupby("user"):
        scores = model.scores(user).iloc[0].drop(rows.item[~is_test & (rows.user == user)].unique())
        liked, tied = scores.index.isin(own.item[own.rating == 1]), np.zeros(len(scores))
        if liked.any():
            pairs = (liked, scores), (liked, tied), (own.rating, scores[own.item])
            expected.append([ndcg_score([gains], [order], k=3) for gains, order in pairs])
    chance = values_of(diagnostics.random_order(found.model, found.test))["catalog_ndcg_at_k"]
    values = [found.value("catalog_ndcg_at_k"), chance, found.value("ndcg_at_k")]
    assert values == pytest.approx(np.mean(expected, axis=0), abs=1e-6)


def test_outside_lists_are_judged_by_weights_and_ties_as_in_the_pipeline(made_up):
    log = made_up[0].rename(columns={"rating": "weight"})
    is_test = np.arange(len(log)) % 5 == 0
    holdout = holdout_of(features_of(log, weights="weight"), is_test)
    found = evaluated(holdout, {"solver": "popularity"}, relevance_threshold=5)
    scores = (
        lensfm.Model(found.model).scores(log.user.unique()).stack().rename("score").reset_index()
    )
    test, train = log[is_test], log[~is_test]
    outside = lensfm.evaluate(scores, test, train, relevance_threshold=5).value
    assert outside.to_dict() == pytest.approx(values_of(found.statistics()), abs=1e-6)
    hits_first = pd.concat([test[IDS][test.item.isin(train.item)], scores[IDS]]).assign(score=1.0)
    chance = values_of(diagnostics.random_order(found.model, found.test))["catalog_ndcg_at_k"]
    tied = lensfm.evaluate(hits_first, test, train, relevance_threshold=5).value
    assert tied["catalog_ndcg_at_k"] == pytest.approx(chance, abs=1e-6)
    with pytest.raises(lensfm.LensfmError, match="no `rating` or `weight` column"):
        lensfm.evaluate(scores, test[IDS], relevance_threshold=5)
    with pytest.raises(lensfm.LensfmError, match="the item '01' for '1'"):
        lensfm.evaluate(scores.assign(item=scores.item.map("{:02}".format)), test, train)


def test_a_metric_that_is_no_sum_over_users_gets_intervals_too(monkeypatch):
    class Highest(Metric):
        def resampler(self, statistics):
            return lambda weights: np.column_stack(
                [((weights > 0) * each[0]).max(1) for each in statistics]
            )

    monkeypatch.setitem(METRICS, "highest", Highest(label="", group="", needs=Needs.PREDICTIONS))
    estimate = bootstrap({"a": {"highest": np.array([range(100), np.ones(100)])}})["a"]["highest"]
    assert estimate.value == estimate.interval[1] == 99 > estimate.interval[0] > 90


def test_discovery_is_the_ndcg_without_repeats_also_for_outside_lists():
    log = lensfm.generate_log(3000, 150, 80)[0].dropna()
    holdout, entry = Holdout.of(features_of(log), Split(method="temporal")), {"solver": "repeat"}
    both, plain = (evaluated(holdout, entry, repeats=each) for each in (True, False))
    name, test = "catalog_discovery_ndcg_at_k", log[holdout.parts.test]
    assert (
        both.value(name) == pytest.approx(plain.value("catalog_ndcg_at_k"))
        and plain.value(name) is None
    )
    chance = [values_of(diagnostics.random_order(each.model, each.test)) for each in (both, plain)]
    assert chance[0][name] == chance[1]["catalog_ndcg_at_k"]
    with warnings.catch_warnings(action="ignore"):
        lists = (
            lensfm.Model(both.model).recommend(test.customer.unique(), k=80).drop(columns="rank")
        )
    outside = lensfm.evaluate(lists, test, log[holdout.parts.train], repeats=True).value
    assert outside.to_dict() == pytest.approx(values_of(both.statistics()), abs=1e-6)
