"""The pipeline, through the real dvc."""

import json
import os
import shutil
import signal
import subprocess
import time

import pandas as pd
import pytest
from helpers import IDS, SMALL_MODELS, rmse

import lensfm

MF_STAGES = {"check", "train@mf", "evaluate@mf", "report"}


def test_the_outputs_agree_with_each_other_and_with_python(finished_project, made_up):
    root, summary = finished_project.root, finished_project.json()
    saved = pd.read_parquet(root / "data/scores/mf/predictions.parquet")
    assert list(saved) == [*IDS, "rating", "score", "prediction"] and len(saved) == 1200
    assert saved.prediction.equals(saved.score.clip(0.5, 5))
    assert rmse(saved.prediction, saved.rating) == pytest.approx(summary["mf"]["rmse"], abs=1e-6)
    assert (lensfm.load(root / "data/models/mf").predict(saved) == saved.prediction).all()
    marked = made_up[0].merge(saved[IDS].astype(int), how="left", indicator=True)
    model = lensfm.fit(marked[marked._merge == "left_only"], **SMALL_MODELS["mf"])
    assert (model.predict(saved) == saved.prediction).all()
    assert "rmse" not in summary["ials"]


def test_a_changed_param_reruns_one_model_and_dvc_tells_the_truth(project):
    before = project.json()["mf"]["rmse"]
    project.set(models__mf__rank=3)
    assert project.repro() == MF_STAGES
    params = json.loads(project.run("dvc params diff --json"))["params.yaml"]
    assert params == {"models.mf.rank": {"old": 8, "new": 3, "diff": -5}}
    metrics = json.loads(project.run("dvc metrics diff --json"))["metrics/summary.json"]
    assert (metrics["mf.rmse"]["old"], metrics["mf.rmse"]["new"]) == (
        before,
        project.json()["mf"]["rmse"],
    )
    assert all(key.startswith("mf.") for key in metrics)
    (plot,) = json.loads(project.run("dvc plots diff --json"))["data"]["metrics/curves.csv"]
    curves = pd.DataFrame(plot["content"]["data"]["values"]).groupby("rev").rmse.agg(tuple)
    assert set(curves.index) == {"HEAD", "workspace"} and curves.nunique() == 2
    project.set(models__mf__rank=8)
    assert project.repro() <= {"report"}
    assert project.run("git status --porcelain") == ""


def test_a_rerun_on_another_thread_count_changes_no_byte(project):
    assert len(project.repro("--force --no-run-cache", NUMBA_NUM_THREADS="1", LC_ALL="C")) == 11
    assert project.run("git status --porcelain") == ""


def test_a_fault_in_the_last_model_is_found_before_any_fit(project):
    project.set(models__mf__rank=3, models__ials__features=["user", "itme"])
    done = project.attempt("dvc repro")
    assert "model ials: unknown feature group 'itme'" in done.stderr and "train@" not in done.stdout


def test_only_what_dvc_can_give_back_is_deleted(project):
    scores = project.root / "data/scores"
    shutil.copytree(scores / "mf", scores / "mine")
    (scores / "ials/notes.txt").write_text("mine")
    project.set(models={"other": SMALL_MODELS["mf"]})
    project.repro()
    assert sorted(path.name for path in scores.iterdir()) == ["ials", "mine", "other"]


def test_on_ratings_that_are_all_one_the_ranking_models_still_report(project, made_up):
    made_up[0].assign(rating=1).to_csv(project.root / "data/sources/shop/ratings.csv", index=False)
    project.repro()
    summary = project.json()
    assert summary["mf"] == {"not_applicable": "every training rating is 1"}
    assert "ndcg" not in summary["ials"] and summary["ials"]["catalog_ndcg_at_k"] > 0.1
    assert "not applicable, since every training rating is 1: mf" in project.run("lensfm metrics")
    assert "not applicable" in project.refuses("lensfm recommend --user 3 --model mf")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"models__mf__rnak": 3}, "model mf: unknown key 'rnak'"),
        ({"models__mf__rank": -1}, "model mf: rank is -1"),
        ({"models__mf__learning_rate": 10}, "model mf: diverged in epoch 1; lower learning_rate"),
    ],
)
def test_a_bad_param_is_one_line_and_leaves_nothing(project, change, message):
    project.set(**change)
    assert message in project.refuses("dvc repro")
    assert not list(project.root.glob("data/**/*.partial"))
    assert project.run("git status --porcelain").replace(" M dvc.lock\n", "") == " M params.yaml\n"


@pytest.mark.parametrize("name", ["my mf", "2fm"])
def test_a_model_name_that_dvc_could_not_set(project, name):
    project.set(models={name: SMALL_MODELS["mf"]})
    assert f"the name '{name}' should be" in project.refuses("dvc repro")


def test_printed_counts_are_of_the_rows_used_and_nanoseconds_are_read(project, made_up):
    source = project.root / "data/sources/shop"
    pd.concat([made_up[0]] * 3).to_csv(source / "ratings.csv", index=False)
    (source / "items.csv").unlink()
    made_up[1].assign(
        added=pd.Timestamp("2024-01-01") + pd.to_timedelta(range(150), "ns")
    ).to_parquet(source / "items.parquet")
    printed = project.run("dvc repro train@mf")
    assert (
        "4,800 training rows, 1,200 test rows" in printed and "mf: fitted on 4,800 rows" in printed
    )


def test_one_rating_is_too_few(project):
    (project.root / "data/sources/one").mkdir()
    (project.root / "data/sources/one/ratings.csv").write_text("a,b,3\n")
    project.set(dataset="one")
    assert "too few ratings (1)" in project.refuses("dvc repro")
    assert "data/" not in project.run("git status --porcelain")


@pytest.mark.skipif(os.name == "nt", reason="signals a process group")
@pytest.mark.parametrize("how", ["SIGINT", "SIGKILL"])
def test_an_interrupted_run_stops_at_once_and_the_next_is_right(project, how):
    project.set(models__mf__epochs=1_000_000)
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "start_new_session": True}
    # A shell starts background jobs with SIGINT ignored, and their children would inherit that.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(["dvc", "repro"], cwd=project.root, **options) as process:
        shown = b""
        while b"training" not in shown and process.poll() is None:
            shown += process.stderr.read1()
        os.killpg(process.pid, getattr(signal, how))
        start = time.monotonic()
        assert b"Traceback" not in process.communicate(timeout=20)[1]
    assert process.returncode and time.monotonic() - start < 20
    project.set(models__mf__epochs=None)
    project.repro()
    assert project.run("git status --porcelain") == ""
