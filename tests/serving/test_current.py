"""Which of a project's models is served, and whether its metrics are current."""

import io
import json
import os
import shutil
import signal
import subprocess

import pandas as pd
import pytest
from helpers import IDS, SMALL_MODELS

import lensfm

RECOMMEND = "lensfm recommend --user 3"


def test_another_datasets_final_model_is_never_served(project):
    expected = project.run(RECOMMEND)
    shutil.copytree(project.root / "data/sources/shop", project.root / "data/sources/other")
    project.set(dataset="other")
    assert "is a model of shop, and the dataset is other" in project.refuses(RECOMMEND)
    project.run("lensfm refit")
    project.run("git checkout .")
    project.repro()
    done = project.attempt(RECOMMEND)
    assert done.stdout == expected and "data/final/ials is a model of other" in done.stderr


def test_a_change_of_repeats_outdates_the_final_model_and_python_agrees(project):
    project.run("lensfm refit")
    project.set(evaluate__repeats=True)
    project.repro()
    done = project.attempt(RECOMMEND)
    assert "data/final/ials was not fitted with the params" in done.stderr
    expected = lensfm.load(project.root / "data/models/ials").recommend(3)
    assert pd.read_csv(io.StringIO(done.stdout)).item.astype(str).tolist() == expected.item.tolist()
    assert "(buy it again)" in project.run("lensfm metrics")


@pytest.mark.skipif(os.name == "nt", reason="signals a process group")
def test_the_final_model_is_served_until_a_new_one_is_whole(project):
    project.run("lensfm refit")
    before = project.run(RECOMMEND)
    project.set(models__ials__epochs=1_000_000)
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(["lensfm", "refit"], cwd=project.root, **options) as process:
        shown = b""
        while b"training" not in shown and process.poll() is None:
            shown += process.stderr.read1()
        os.killpg(process.pid, signal.SIGKILL)
    assert project.run(RECOMMEND) == before
    project.set(models__ials__epochs=None)
    assert project.attempt(RECOMMEND).stderr == "using data/final/ials, fitted on all rows\n"


def test_tables_name_their_data_and_split_and_warn_when_those_have_changed(project):
    project.set(split__method="given")
    project.refuses("dvc repro")
    for style in ("table", "markdown", "latex", "csv", "json"):
        done = project.attempt(f"lensfm metrics --format {style} --metric catalog_ndcg_at_10")
        assert "params.yaml changed since these metrics" in done.stderr
        assert "shop" in done.stdout and "fraction 0.2, seed 0" in done.stdout
    project.set(split__method="temporal")
    project.run("lensfm cv --model mf --folds 2")
    origin = project.json("metrics/cv.json")["(origin)"]
    assert origin["dataset"] == "shop" and origin["split"].startswith("temporal")
    project.repro()
    rows = json.loads(project.run("lensfm metrics --format json --metric catalog_ndcg_at_k"))
    (trending,) = [row for row in rows if row["model"] == "(trending)"]
    assert trending["low"] < trending["value"] < trending["high"]
    assert "(trending) - ials" in project.json("metrics/intervals.json")["differences"]


def test_held_out_users_get_their_own_lists_and_a_removed_default_is_replaced(project, made_up):
    project.set(
        split__method="users", models={"mf": SMALL_MODELS["mf"], "lists": SMALL_MODELS["ials"]}
    )
    (project.root / "data/sources/shop/users.csv").unlink()
    project.repro()
    done = project.attempt("lensfm recommend --all-users")
    assert "so lists is taken" in done.stderr and "most rated" not in done.stderr
    lists = pd.read_csv(io.StringIO(done.stdout))
    assert set(lists.user) == set(made_up[0].user) and lists.merge(made_up[0], on=IDS).empty


def test_an_output_never_overwrites_the_projects_data(project):
    before = (path := project.root / "data/sources/shop/ratings.csv").read_bytes()
    for model in ("ials", "data/models/ials"):
        assert "among the project's data" in project.refuses(
            f"{RECOMMEND} --model {model} --output {path}"
        )
    assert path.read_bytes() == before
    project.run(f"{RECOMMEND} --output data/lists.csv")
