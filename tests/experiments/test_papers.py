"""What a paper needs: validation rows, tests of significance, and tables."""

import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from helpers import evaluated, features_of, read_files
from scipy import stats

import lensfm
from lensfm.data.splits import Split
from lensfm.evaluation.bootstrap import bootstrap, holm
from lensfm.evaluation.validation import Validation
from lensfm.features.encoded import encode
from lensfm.features.export import export_split
from lensfm.features.holdout import Holdout, without_test_rows
from lensfm.interface.training_data import TrainingData

SOFTMAX = {"solver": "softmax", "features": ["item", "history", "recent"], "rank": 7, "epochs": 4}


def given(folder, ratings):
    part = np.arange(len(ratings)) % 10
    tables = {"train": part > 2, "valid": part == 2, "test": part < 2}
    files = {f"{name}.csv": ratings[rows].to_csv(index=False) for name, rows in tables.items()}
    return encode(read_files(folder, files))


def test_a_valid_table_is_the_validation_rows(made_up, tmp_path):
    features = given(tmp_path, made_up[0])
    holdout = Holdout.of(features, Split(method="given"))
    validation = Validation.of(TrainingData(holdout.training(), holdout.split), 0.4)
    assert validation.holdout.test.value.tolist() == made_up[0].rating[2::10].tolist()
    assert (len(validation.data.dataset.ratings), len(holdout.test)) == (4200, 1200)
    assert len(without_test_rows(features, holdout.split).training().ratings) == 6000
    assert Holdout.of(features, Split()).parts.train.sum() == 0.8 * 4200


@pytest.mark.parametrize("train_on_validation", [True, False])
def test_validation_ratings_reach_a_fit_only_if_it_trains_on_them(
    train_on_validation, made_up, tmp_path
):
    ratings, split = made_up[0], Split(method="given", train_on_validation=train_on_validation)
    changed = ratings.assign(rating=np.where(np.arange(len(ratings)) % 10 == 2, 1, ratings.rating))
    entry = {"solver": "sgd", "features": ["user", "item", "history"]}
    first, second = (
        evaluated(Holdout.of(given(tmp_path, each), split), entry) for each in (ratings, changed)
    )
    assert (first.prediction == second.prediction).all() != train_on_validation


def test_the_second_last_event_is_an_input_and_is_not_fitted_on(made_up):
    events = made_up[0].drop(columns="rating").assign(timestamp=10**9 + np.arange(6000))
    from_end = events.groupby("user").cumcount(ascending=False)
    split = Split(method="last", train_on_validation=False)
    events = events[events.groupby("user").user.transform("size") > 3]
    found = evaluated(Holdout.of(features_of(events), split), SOFTMAX)
    reference = lensfm.fit(events[from_end[events.index] > 1], **SOFTMAX)
    assert (found.model.scorer.outputs == reference.trained.scorer.outputs).all()
    users, inputs = events.user.unique(), events[from_end[events.index] > 0]
    expected = reference.fold_in(inputs[inputs.item.isin(reference.items)]).recommend(users)
    assert lensfm.Model(found.model).recommend(users).item.tolist() == expected.item.tolist()


def test_p_values_hold_their_level_on_equal_models_and_agree_with_a_t_test():
    rng, rejected = np.random.default_rng(0), []
    for _ in range(200):
        gains = rng.random((4, 80)) * (rng.random((4, 80)) < rng.random(80))
        found = bootstrap(
            {n: {"ndcg": np.array([own, np.ones(80)])} for n, own in enumerate(gains)}
        )
        p_values = [(found[n]["ndcg"] - found[0]["ndcg"]).p_value for n in (1, 2, 3)]
        assert p_values[0] == pytest.approx(stats.ttest_rel(gains[1], gains[0]).pvalue, abs=0.04)
        rejected.append(min(holm(p_values)) < 0.05)
    assert 0.01 < np.mean(rejected) < 0.08
    assert holm([0.04, None, 0.01, 0.03]) == pytest.approx([0.06, None, 0.03, 0.06])


def test_each_users_metrics_and_lists_are_those_of_the_summary(project):
    folder, summary = project.root / "data/scores/ials", project.json()["ials"]
    users, lists = (pd.read_parquet(folder / f"{name}.parquet") for name in ("users", "lists"))
    assert users.catalog_ndcg_at_k.mean() == pytest.approx(summary["catalog_ndcg_at_k"], abs=1e-6)
    precision = users.set_index("user").catalog_precision_at_k.dropna()
    assert lists.groupby("user").hit.mean()[precision.index].to_numpy() == pytest.approx(precision)


def test_models_are_compared_and_runs_make_one_table(project):
    rows = json.loads(project.run("lensfm compare --model mf --model ials --json"))
    ndcg = next(row for row in rows if row["metric"] == "catalog_ndcg_at_k")
    assert ndcg["p_value"] <= ndcg["corrected_p_value"] < 0.05 and ndcg["verdict"] == "better"
    values = [project.json()["mf"]["rmse"]]
    project.set(models__mf__seed=1)
    project.repro()
    values.append(project.json()["mf"]["rmse"])
    cells = json.loads(project.run("lensfm table HEAD workspace --format json"))
    cells = {(cell["model"], cell["metric"]): cell for cell in cells}
    assert cells["mf", "RMSE"]["mean"] == pytest.approx(np.mean(values), abs=1e-6)
    assert cells["mf", "RMSE"]["std"] == pytest.approx(np.std(values, ddof=1), abs=1e-6)
    assert cells["ials", "NDCG@10"]["runs"] == 1
    assert cells["(mean rating)", "RMSE"]["mean"] > cells["mf", "RMSE"]["mean"]
    latex = project.run("lensfm table HEAD workspace --format latex --model mf --model ials")
    assert all(each in latex for each in ("NDCG@10", "{c}{shop}", "$^*$", r"\pm"))
    if shutil.which("pdflatex"):
        page = rf"\documentclass{{article}}\begin{{document}}{chr(10)}{latex}\end{{document}}"
        (project.root / "table.tex").write_text(page)
        subprocess.run(["pdflatex", "-halt-on-error", "table.tex"], cwd=project.root, check=True)
    project.set(models__mf__rank=3)
    project.repro()
    assert "models.mf.rank" in project.refuses("lensfm table HEAD workspace")
    assert "shop: random" in project.run(
        "lensfm table HEAD workspace --model ials --metric NDCG@10"
    )


def test_an_export_holds_back_the_rows_that_models_are_not_fitted_on(made_up, tmp_path):
    split = Split(method="given", train_on_validation=False)
    holdout = Holdout.of(given(tmp_path, made_up[0]), split)
    for each in (Holdout.of(holdout.dataset, Split(method="users")), holdout, holdout):
        export_split(each, ["user", "item"], tmp_path / "out")  # which replaces the one before
    for name in ("train", "valid", "test"):
        exported, source = (pd.read_csv(at / f"{name}.csv") for at in (tmp_path / "out", tmp_path))
        assert exported.rating.tolist() == source.rating.tolist()
    assert len(np.load(tmp_path / "out/train_ratings.npy")) == 4200


def test_discovery_is_judged_only_on_lists_that_are_long_enough_for_it():
    train, test = (pd.DataFrame({"user": 1, "item": own}) for own in ([1, 2], [2, 4, 7, 8, 9]))
    lists = pd.DataFrame({"user": 1, "item": [1, 2, 3, 4], "rank": [1, 2, 3, 4]})
    short, long = (lensfm.evaluate(lists[:n], test, train, k=2, repeats=True).value for n in (2, 4))
    assert "catalog_discovery_ndcg_at_k" not in short
    assert long["catalog_discovery_ndcg_at_k"] == pytest.approx(1 / (1 + np.log2(3)))


def test_a_finite_space_is_searched_without_repeats(project):
    space = {"rank": [2, 7], "epochs": {"low": 7, "high": 9}}
    project.set(tune={"space": {"mf": space}}, models__mf__rank=7, models__mf__epochs=8)
    project.run("lensfm tune mf --trials 3")
    log = project.attempt("lensfm tune mf").stderr
    (journal,) = (project.root / "data/tune").glob("*.jsonl")
    trials = [json.loads(line) for line in journal.read_text().splitlines()]
    tried = [json.dumps(each["params"], sort_keys=True) for each in trials if "params" in each]
    assert "trial 6 of 6" in log and len(set(tried)) == len(tried) == 6
