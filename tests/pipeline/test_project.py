"""A project's pin of lensfm, its place in a git repository, and its own models."""

import shutil
import subprocess
import sys

import pytest
import yaml
from helpers import PLUGIN, ROOT, SMALL_MODELS, Workspace


def test_a_project_holds_no_code_and_refuses_another_lensfm_until_it_is_pinned(project):
    assert [path.name for path in project.root.rglob("*.py") if ".dvc" not in path.parts] == [
        "__init__.py"
    ]
    requirements = project.root / "requirements.txt"
    pinned = requirements.read_text()
    requirements.write_text(pinned.replace("code: ", "code: 0") + "pandas\n")
    for command in ("dvc repro", "lensfm cv", "lensfm compare"):
        assert "not the one that requirements.txt pins" in project.refuses(command)
    project.run("lensfm pin")
    assert requirements.read_text().splitlines()[::2] == [pinned.splitlines()[0], "pandas"]
    assert {"download", "train@mf", "report"} <= project.repro()


def test_a_project_with_a_copy_of_the_code_gets_the_upgrade_step(project):
    for name in ("lensfm", "stages"):
        (project.root / name).mkdir()
        (project.root / name / "__init__.py").touch()
    project.run("git rm -r requirements.txt plots plugins")
    project.commit()
    steps = project.refuses("lensfm metrics").split("`")[1::2]
    for step in steps:
        project.run(step)
    assert len(steps) == 3 and "mf" in project.run("lensfm metrics")


def test_a_project_in_a_subfolder_of_a_git_repository(finished_project, tmp_path):
    Workspace(tmp_path).run("git init")
    project = Workspace.new(tmp_path / "work/project")
    assert not (project.root / ".git").exists()
    shutil.copytree(finished_project.root / "data/sources/shop", project.root / "data/sources/shop")
    project.set(dataset="shop", models={"mf": SMALL_MODELS["mf"]})
    project.repro()
    project.commit()
    project.run("dvc exp run -S models.mf.learning_rate=1e-05")
    assert "worse" in project.run("lensfm compare") and "mf" in project.run("lensfm metrics HEAD")


def test_params_yaml_has_no_anchor_which_would_defeat_dvc_exp_run():
    assert not [
        event
        for event in yaml.parse((ROOT / "params.yaml").read_text())
        if getattr(event, "anchor", None)
    ]


def test_a_class_in_plugins_is_a_model_like_any_other(project):
    plugin = project.root / "plugins/counts.py"
    plugin.write_text(PLUGIN)
    own = {"solver": "plugins.counts:Counts", "power": 1.0}
    project.set(
        models={"own": own, "popular": {"solver": "popularity"}},
        tune__space={"own": {"power": [-1.0, 1.0]}},
    )
    project.repro()
    project.commit()
    summary = project.json()
    assert summary["own"]["catalog_ndcg_at_k"] == summary["popular"]["catalog_ndcg_at_k"]
    assert project.json("metrics/intervals.json")["models"]["own"]["catalog_ndcg_at_k"]["low"] > 0
    assert "own" in project.run("lensfm cv --model own --folds 2")
    assert "no trial beat" in project.run("lensfm tune own --trials 4")
    assert project.run("lensfm recommend --model own --user 3 -k 2").count("\n") == 3

    plugin.write_text(PLUGIN.replace("+ self.by_item", "- self.by_item"))
    assert project.repro() == {"check", "train@own", "evaluate@own", "report"}
    assert "worse" in project.run("lensfm compare")

    def load(arguments):
        script = f"import lensfm, sys; print(lensfm.load({arguments}).recommend(3).shape)"
        return subprocess.run(
            [sys.executable, "-c", script], cwd=project.root, capture_output=True, text=True
        )

    assert load("'data/models/own', plugins='.'").stdout == "(10, 4)\n"
    plugin.write_text("raise SystemExit('imported')")
    assert "needs the code of plugins.counts:CountScorer" in load("'data/models/own'").stderr


@pytest.mark.parametrize(
    ("solver", "message"),
    [
        ("plugins.none:Counts", "no file plugins/none.py"),
        ("plugins.counts:CountScorer", "extends lensfm.Recommender"),
    ],
)
def test_a_plugin_that_is_not_there(project, solver, message):
    (project.root / "plugins/counts.py").write_text(PLUGIN)
    project.set(models={"own": {"solver": solver}})
    assert message in project.refuses("dvc repro")
