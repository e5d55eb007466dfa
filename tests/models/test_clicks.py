"""Impression logs: from the table to calibrated probabilities."""

import io

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import ROOT, evaluated, features_of, holdout_of, pasted, read_files, small
from scipy import stats
from sklearn import metrics

import lensfm
from lensfm.data.splits import Split
from lensfm.features.holdout import Holdout
from lensfm.features.matrix import build_matrix
from lensfm.interface.likelihoods import LOGISTIC
from lensfm.models.fm.chain import Chain
from lensfm.models.fm.probit import truncated_normal

LABEL = {"columns": {"label": "click"}}
DEFAULTS = yaml.safe_load((ROOT / "params.yaml").read_text())["models"]
FWFM = {"solver": "fwfm", "features": ["user", "item", "context"], "rank": 15}
CLICK_MODELS = {name: DEFAULTS[name] for name in ("baseline", "mf", "svdpp", "fm")} | {
    "bayes_fm": DEFAULTS["bayes_fm"] | {"rank": 6},
    "poly2": {"solver": "poly2", "features": ["user", "item"]},
    "fwfm": FWFM | {"epochs": 5},
}


def planted(base_rate, rows):
    """Each of 200 pairs is shown many times, and half of the items are clicked thrice as often."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"user": rng.integers(20, size=rows), "item": rng.integers(10, size=rows)})
    rate = base_rate * np.where(table.item % 2, 1.5, 0.5)
    return table.assign(click=rng.random(rows) < rate), rate


@pytest.mark.parametrize("name", CLICK_MODELS)
@pytest.mark.parametrize(("base_rate", "rows"), [(0.4, 20_000), (0.005, 250_000)])
def test_planted_click_rates_are_recovered(name, base_rate, rows):
    table, rate = planted(base_rate, rows)
    found = lensfm.fit(table, **LABEL, **CLICK_MODELS[name]).predict(table)
    for rows in (rate < base_rate, rate > base_rate):
        assert found[rows].mean() == pytest.approx(rate[rows].mean(), rel=0.2)
    assert found.min() > 0 and found.max() < 1


@pytest.mark.parametrize("name", ["baseline", "fm", "bayes_fm", "fwfm"])
def test_a_table_of_fields_alone_gives_calibrated_probabilities(name):
    rows = lensfm.generate_clicks(50_000)
    truth, is_test = rows.pop("probability"), np.arange(len(rows)) >= 40_000
    features = features_of(rows, **LABEL, context="all")
    found = evaluated(holdout_of(features, is_test), CLICK_MODELS[name])
    labels = rows.click[is_test]
    assert found.value("auc") == pytest.approx(metrics.roc_auc_score(labels, found.prediction))
    assert found.value("log_loss") == pytest.approx(metrics.log_loss(labels, found.prediction))
    assert found.value("auc") > 0.7
    top = found.prediction > np.quantile(found.prediction, 0.8)
    for part in (top, ~top):
        assert found.prediction[part].mean() == pytest.approx(truth[is_test][part].mean(), rel=0.17)


@pytest.mark.parametrize("seed", range(5))
def test_auc_counts_ties_as_half_and_follows_weights_on_users(seed):
    rng, auc = np.random.default_rng(seed), LOGISTIC.metrics["auc"]
    user, labels = rng.integers(300, size=4000), rng.integers(2, size=4000)
    predictions = rng.integers(4, size=4000) + labels * rng.integers(3, size=4000)
    statistics = auc.of_predictions(user, labels, predictions)
    assert auc.value(statistics) == pytest.approx(metrics.roc_auc_score(labels, predictions))
    weights = rng.poisson(1, 300).astype(float)
    exact = metrics.roc_auc_score(labels, predictions, sample_weight=weights[user])
    assert auc.resampler([statistics])(weights[None])[0, 0] == pytest.approx(exact, abs=3e-4)
    assert auc.value(auc.of_predictions(user, 0 * labels, predictions)) is None


@pytest.mark.parametrize(("mean", "sign"), [(0.0, 1), (-2.5, 1), (1.0, -1), (3.0, 1)])
def test_latent_values_follow_the_truncated_normal(mean, sign):
    uniforms = np.random.default_rng(0).random(20_000, np.float32)
    drawn = truncated_normal(np.float32(mean), np.float32(sign), uniforms)
    ends = (-mean, np.inf) if sign > 0 else (-np.inf, -mean)
    assert stats.kstest(drawn, stats.truncnorm(*ends, loc=mean).cdf).pvalue > 0.01


def test_the_probit_sampler_has_the_exact_posterior_of_a_small_model(monkeypatch):
    """One user and two items, with the priors held at Normal(0, 1), on a grid."""
    monkeypatch.setattr(Chain, "_draw_features_and_precisions", lambda *_: None)
    rows = pd.DataFrame({"user": 1, "item": [1] * 5 + [2] * 3, "click": [1, 1, 1, 1, 0, 0, 0, 1]})
    matrix = build_matrix(features_of(rows, **LABEL), ["user", "item"])
    chain = Chain(matrix, 0, np.float32(rows.click), 0, 1.0, 50, probit_intercept=-0.3)
    draws = []
    for _ in range(12_000):
        for name, block in chain.state.blocks.items():
            block.precision[:] = 1
            chain.next_normals[name] = chain._normals(chain.rng, block.n_rows, chain.state.size)
        chain.sweep()
        draws.append(chain.state.vectors[:, 1].copy())
    grid = np.array(np.meshgrid(*[np.linspace(-4, 4, 61)] * 3)).reshape(3, -1)
    probits = (2 * rows.click.to_numpy()[:, None] - 1) * (-0.3 + grid[0] + grid[rows.item])
    density = stats.norm.cdf(probits).prod(axis=0) * stats.norm.pdf(grid).prod(axis=0)
    assert np.mean(draws, axis=0) == pytest.approx(np.average(grid, 1, density), abs=0.06)
    assert np.cov(np.transpose(draws)) == pytest.approx(np.cov(grid, aweights=density), abs=0.05)


@pytest.mark.parametrize(
    ("no", "yes"), [("0", "1"), ("-1", "1"), ("False", "TRUE"), ("0.0", "1.0")]
)
def test_every_row_counts_however_the_label_is_spelled(no, yes, tmp_path):
    text = f"Export\nad;Click\na;{no}\na;{yes}\na;{no}\n\nb;{yes}\n"
    dataset = read_files(tmp_path, {"clicks.csv": text}, **LABEL, context="all")
    assert dataset.ratings.value.tolist() == [0, 1, 0, 1] and list(dataset.contexts) == ["ad"]


@pytest.mark.parametrize(
    ("labels", "message"),
    [([0, 1, 2], "'2' is no label"), ([1, 1, 1], "like every other"), ([0, 0, -1, 1], "no label")],
)
def test_a_third_label_or_only_one_is_refused(labels, message):
    with pytest.raises(lensfm.LensfmError, match=message):
        features_of(pd.DataFrame({"ad": "a", "click": labels}), **LABEL, context="all")


def test_the_advice_on_an_undeclared_label_leads_to_impressions(tmp_path):
    files, keys = {"ratings.csv": "user,item,click\n1,1,0\n1,1,1\n"}, {}
    with pytest.raises(lensfm.LensfmError) as error:
        read_files(tmp_path, files)
    keys |= pasted(error.value)[0]
    assert read_files(tmp_path, files, **keys).reading.is_of_impressions


def test_a_field_that_gives_the_label_away_is_warned_of():
    rows = lensfm.generate_clicks(3000).drop(columns="probability")
    rows["seconds_on_page"] = rows.click * np.random.default_rng(0).random(len(rows))
    with pytest.warns(UserWarning, match="'seconds_on_page' gives the label away") as caught:
        lensfm.fit(rows, **LABEL, context="all", **DEFAULTS["baseline"])
    assert len(caught) == 1


def test_fields_are_pooled_by_the_training_rows_alone():
    rng, n = np.random.default_rng(0), 20_000
    age, code = rng.integers(2000, size=n), rng.integers(100, size=n)
    chance = 0.4 * age / 2000 + 0.5 * rng.random(100)[code]
    word = np.where(np.arange(n) % 10, "common", np.arange(n).astype(str).astype(object) + "x")
    rows = pd.DataFrame({"age": age, "code": code, "word": word, "click": rng.random(n) < chance})
    is_test = np.arange(n) >= 15_000
    changed = rows.assign(age=np.where(is_test, 10**6, age), click=rows.click | is_test)
    first, second = (
        holdout_of(features_of(each, **LABEL, context="all"), is_test).training().contexts
        for each in (rows, changed)
    )
    assert first == second and first["word"] == ["common", "(rare)"]
    assert len(first["code"]) == 100 and len(first["age"]) == 32
    model = lensfm.fit(rows, **LABEL, context="all", **DEFAULTS["baseline"])
    asked = pd.DataFrame({"age": [-5, 0, 1999, 5000.5], "code": 1, "word": ["new", "0x", "a", "b"]})
    low, same_low, high, same_high = model.predict(asked)
    assert low == same_low and high == same_high > low + 0.2


def test_a_random_split_is_by_row_and_ranking_models_learn_from_the_positives():
    table, _ = planted(0.05, 2000)
    holdout = Holdout.of(features_of(table, **LABEL), Split())
    assert len(holdout.test) == 400 and len(holdout.training().ratings) == 1600
    found = evaluated(holdout, DEFAULTS["popular"])
    assert len(found.model.index.histories.values) == table.click[holdout.parts.train].sum()


@pytest.mark.parametrize("ids", [{}, {"ad": "item"}, {"ad": "item", "site": "user"}], ids=len)
def test_the_default_pipeline_runs_on_any_table_of_impressions(ids, project):
    rows = lensfm.generate_clicks(4000, 0.3).drop(columns="probability").rename(columns=ids)
    source = project.root / "data/sources/ads"
    source.mkdir()
    rows.to_csv(source / "clicks.csv", index=False)
    (source / "dataset.yaml").write_text("{columns: {label: click}, context: all}")
    names = ("baseline", "mf", "bayes_fm", "blend")
    models = {name: small(DEFAULTS[name]) for name in names} | {"field_fm": FWFM | {"epochs": 2}}
    project.set(dataset="ads", models=models)
    project.repro()
    summary = project.json()
    assert all(summary[name]["auc"] > 0.55 for name in ("baseline", "bayes_fm", "field_fm"))
    assert ("not_applicable" in summary["blend"]) == (len(ids) < 2)
    assert ("not_applicable" in summary["mf"]) == (len(ids) < 2)
    page = (project.root / "data/report/index.html").read_text()
    assert all(each in page for each in ("Reliability diagram", "(base rate)", "Field weights"))
    rows[:5].drop(columns="click").to_csv(project.root / "new.csv", index=False)
    printed = pd.read_csv(io.StringIO(project.run("lensfm predict new.csv --model field_fm")))
    model = lensfm.load(project.root / "data/models/field_fm")
    assert printed.prediction.to_numpy() == pytest.approx(model.predict(rows[:5]))
    if ids:
        who = "--user 'site 1'" if len(ids) == 2 else ""
        lists = project.run(f"lensfm recommend {who} --model field_fm --context 'hour=hour 3'")
        scores = pd.read_csv(io.StringIO(lists)).score
        assert scores.between(0, 1).all() and scores.is_monotonic_decreasing and len(scores) == 10
    else:
        assert "no item column" in project.refuses("lensfm recommend --model field_fm")
        assert "log_loss" in project.run("lensfm cv --model baseline --folds 2")


def test_a_visitors_unclicked_rows_are_no_part_of_their_history():
    model = lensfm.fit(planted(0.1, 300)[0], **LABEL, **DEFAULTS["ease"])
    shown = pd.DataFrame({"item": [1, 2, 3], "click": [1, 0, 0]})
    assert model.recommend(history=shown).equals(model.recommend(history=[1]))
    with pytest.raises(lensfm.LensfmError, match="every label positive"):
        split = {"filter": {"binarize": True}}
        lensfm.fit(planted(0.1, 300)[0], **LABEL, **DEFAULTS["ease"], split=split)


def test_a_fields_numbers_are_read_with_their_marks(tmp_path):
    files = {"clicks.csv": "price;click\n1 200,5;1\n3,25;0\n"}
    assert read_files(tmp_path, files, **LABEL, context="all").contexts["price"] == [
        "1200.5",
        "3.25",
    ]
    with pytest.raises(lensfm.LensfmError, match="decimal or a thousands"):
        read_files(tmp_path, {"clicks.csv": "price;click\n1,000;1\n3;0\n"}, **LABEL, context="all")
