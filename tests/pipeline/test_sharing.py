"""Remotes, clones and experiments, through the real dvc."""

import json
import shutil

import pytest
from helpers import IDS, SMALL_MODELS, Workspace

import lensfm


@pytest.mark.parametrize("file_by_file", [False, True])
def test_a_second_clone_has_nothing_to_do(project, tmp_path, file_by_file):
    if file_by_file:
        project.run("dvc remove data/sources/shop.dvc")
        for name in ("ratings", "items", "users"):
            project.run(f"dvc add data/sources/shop/{name}.csv")
        project.repro()
    project.run(f"dvc remote add -d shared {tmp_path / 'remote'}")
    project.run("dvc push")
    project.set(models__ials=None, models__popular={"features": ["item"], "solver": "popularity"})
    assert project.repro() == {"check", "train@popular", "evaluate@popular", "report"}
    project.commit()
    project.run("dvc push --run-cache")
    assert not [
        name for name in project.run("git ls-files").split() if name.endswith("ratings.csv")
    ]

    project.run(f"git clone . {tmp_path / 'clone'}")
    clone = Workspace(tmp_path / "clone")
    clone.run("dvc pull --run-cache")
    assert clone.repro() == set()
    assert list(clone.json()) == ["mf", "popular"]
    clone.set(models__ials={"features": IDS, "solver": "ials", "rank": 8})
    assert clone.repro("--pull") == {"check", "report"}


def test_experiments_and_their_comparison(project, tmp_path):
    project.run("dvc exp run --queue --name slow -S models.mf.learning_rate=1e-05")
    project.run("dvc exp run --run-all")
    cache = tmp_path / "cache"

    def compiled():
        return {path: path.stat().st_mtime_ns for path in cache.rglob("*.nbc")}

    project.run("dvc exp run --temp --name small -S models.mf.rank=7", LENSFM_CACHE=str(cache))
    kernels = compiled()
    project.run(
        "dvc exp run --temp --name other -S models.mf.rank=40 -S split.seed=1 evaluate@mf",
        LENSFM_CACHE=str(cache),
    )
    assert kernels and compiled() == kernels

    shown = json.loads(project.run("dvc exp show --json"))[1]["experiments"]
    metrics = {each["name"]: each["revs"][0]["data"]["metrics"] for each in shown}
    slow = metrics["slow"]["metrics/summary.json"]["data"]["mf"]["rmse"]
    assert slow > project.json()["mf"]["rmse"] + 0.1

    found = json.loads(project.run("lensfm compare HEAD slow --json"))
    assert found["params"] == [{"param": "models.mf.learning_rate", "a": 0.02, "b": 1e-05}]
    rows = {(row["model"], row["metric"]): row for row in found["metrics"]}
    assert round(rows["mf", "rmse"]["b"], 6) == slow and rows["mf", "rmse"]["verdict"] == "worse"
    assert rows["ials", "ndcg"]["verdict"] == "the same"
    assert "no clear difference" in project.run("lensfm compare small workspace")
    assert "nowhere" in project.refuses("lensfm compare nowhere")


def test_what_a_discarded_experiment_left_is_not_taken_for_the_workspace(project):
    project.run("dvc exp run -S models.mf.learning_rate=1e-05")
    recommend = "lensfm recommend --user 3 --model mf"
    assert (
        project.attempt(recommend).stderr == "using data/models/mf, fitted on the training rows\n"
    )
    project.run("git checkout .")
    assert "dvc checkout" in project.refuses("lensfm compare")
    assert "not fitted with the params" in project.attempt(recommend).stderr
    project.run("dvc checkout")
    assert "worse" not in project.run("lensfm compare")


def test_other_test_rows_are_not_paired(project):
    project.set(split__seed=1)
    assert "was changed after" in project.attempt("lensfm compare").stderr
    project.repro()
    text = project.run("lensfm compare")
    assert "split.seed" in text and "The test rows differ" in text
    assert "better" not in text and "worse" not in text


def test_a_final_model_is_refitted_on_request_served_shared_and_noticed_when_stale(
    project, made_up, tmp_path
):
    recommend = "lensfm recommend --user 3"
    project.run("lensfm refit")
    final = lensfm.load(project.root / "data/final/ials")
    assert (
        final.scores(3).to_numpy()
        == lensfm.fit(*made_up, **SMALL_MODELS["ials"]).scores(3).to_numpy()
    ).all()
    assert project.attempt(recommend).stderr == "using data/final/ials, fitted on all rows\n"
    project.run(f"dvc remote add -d shared {tmp_path / 'remote'}")
    project.commit()
    project.run("dvc push")
    project.run(f"git clone . {tmp_path / 'clone'}")
    clone = Workspace(tmp_path / "clone")
    clone.run("dvc pull")
    served = clone.attempt(recommend)
    assert (served.stdout, served.stderr) == (
        project.run(recommend),
        "using data/final/ials, fitted on all rows\n",
    )

    with (project.root / "data/sources/shop/ratings.csv").open("a") as file:
        file.write("3,149,5,1700000000\n")
    assert (
        "data/final/ials was fitted before the data last changed"
        in project.attempt(recommend).stderr
    )
    assert not [stage for stage in project.repro() if "refit" in stage]
    told = project.attempt(recommend).stderr
    assert "run `lensfm refit ials`" in told and told.endswith(
        "using data/models/ials, fitted on the training rows\n"
    )


def test_a_final_model_alone_is_shared_and_a_renamed_one_is_refitted(project, tmp_path):
    fresh = Workspace.new(tmp_path / "fresh")
    shutil.copytree(project.root / "data/sources/shop", fresh.root / "data/sources/shop")
    fresh.set(dataset="shop", models=SMALL_MODELS, recommend={"model": "ials"})
    for command in (
        "dvc add data/sources/shop",
        "lensfm refit",
        f"dvc remote add -d team {tmp_path / 'remote'}",
    ):
        fresh.run(command)
    fresh.commit()
    fresh.run("dvc push")
    fresh.run(f"git clone . {tmp_path / 'clone'}")
    clone = Workspace(tmp_path / "clone")
    clone.run("dvc pull --allow-missing")
    assert (
        clone.attempt("lensfm recommend --user 3").stderr
        == "using data/final/ials, fitted on all rows\n"
    )

    project.run("lensfm refit")
    project.set(models={"lists": SMALL_MODELS["ials"]})
    project.run("lensfm refit lists")
    project.repro()
    assert json.loads(project.run("dvc status --json")) == {}
