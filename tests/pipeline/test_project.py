"""A project's pin of lensfm, its place in a git repository, and its own models."""

import json
import shutil
import subprocess
import sys
import tarfile

import pytest
import yaml
from helpers import PLUGIN, ROOT, SMALL_MODELS, Workspace


def test_a_project_holds_no_library_and_refuses_another_lensfm_until_it_is_pinned(project):
    assert {path.parent.name for path in project.root.rglob("*.py")} == {"plugins", "stages"}
    requirements = project.root / "requirements.txt"
    pinned = requirements.read_text()
    requirements.write_text(pinned.replace("code: ", "code: 0") + "pandas\n")
    for command in ("dvc repro", "lensfm cv", "lensfm compare"):
        assert "not the one that requirements.txt pins" in project.refuses(command)
    project.run("lensfm pin")
    assert requirements.read_text().splitlines()[::2] == [pinned.splitlines()[0], "pandas"]
    assert {"download", "train@mf", "report"} <= project.repro()


def test_a_project_of_0_2_upgrades_and_keeps_its_own_stages(project):
    project.run("git rm -r stages")
    shutil.rmtree(project.root / "stages", ignore_errors=True)
    shutil.copy(ROOT / "tests/pipeline/dvc-0.2.yaml", project.root / "dvc.yaml")
    project.run(
        "dvc stage add -n mine -d metrics/summary.json -o mine.json "
        "cp metrics/summary.json mine.json"
    )
    project.run("lensfm pin")
    assert "mine" in project.repro() and project.json("mine.json") == project.json()
    upgraded = (project.root / "dvc.yaml").read_text()
    assert "stages/train.py" in upgraded and "(mean rating)" in project.run("lensfm metrics")
    project.run("lensfm pin")
    assert (project.root / "dvc.yaml").read_text() == upgraded


def test_pin_merges_lensfms_changes_with_the_users(project):
    script, pipeline = project.root / "stages/split.py", project.root / "dvc.yaml"
    new_script, originals = script.read_text(), project.json("stages/.originals.json")
    old_script = new_script.replace("Filter the rows", "An older docstring")
    old_pipeline = pipeline.read_text().replace("outs: [data/split]", "outs: [data/old]")
    originals |= {"stages/split.py": old_script, "dvc.yaml": old_pipeline}
    (project.root / "stages/.originals.json").write_text(json.dumps(originals))
    script.write_text(old_script + "# mine\n")
    pipeline.write_text(old_pipeline.replace("params: [split]", "params: [split, tune]  # mine"))
    project.run("lensfm pin")
    stage = yaml.safe_load(pipeline.read_text())["stages"]["split"]
    assert (stage["params"], stage["outs"]) == (["split", "tune"], ["data/split"])
    assert script.read_text() == new_script + "# mine\n" and "# mine" in pipeline.read_text()

    (project.root / "stages/.originals.json").write_text(json.dumps(originals))
    script.write_text(old_script.replace("An older", "My own"))
    assert "conflict" in project.refuses("lensfm pin") and "My own docstring" in script.read_text()


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A git repository with lensfm in a subfolder, and secrets that git does not track."""
    root = tmp_path_factory.mktemp("checkout") / "inner"
    for name in Workspace(ROOT).run("git ls-files --cached --others --exclude-standard").split():
        if (ROOT / name).is_file():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, root / name)
    Workspace(root.parent).run("git init")
    Workspace(root.parent).commit()
    for name in (".dvc/config.local", ".dvc/cache/files/ab", "mine.csv", "plugins/secret.py"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("secret")
    return Workspace(root)


def test_the_sdist_holds_only_what_git_tracks(checkout, tmp_path):
    checkout.run(f"python -m build --sdist --no-isolation --outdir {tmp_path}")
    with tarfile.open(next(tmp_path.iterdir())) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert names - {"PKG-INFO"} == set(checkout.run("git ls-files").split())


def test_pip_installs_the_pin_of_a_local_git_repository(checkout, tmp_path):
    def install(name, requirement):
        pip = "python -m pip install --quiet --no-deps --no-build-isolation --no-compile"
        Workspace(tmp_path).run(f"{pip} --target {name} {requirement}")
        Workspace(tmp_path).run(
            f"python -m lensfm init {name}-project", PYTHONPATH=str(tmp_path / name)
        )
        return (tmp_path / f"{name}-project/requirements.txt").read_text()

    pin = install("first", f"git+{checkout.root.parent.as_uri()}#subdirectory=inner")
    assert "git+file://localhost/" in pin and pin.endswith("#subdirectory=inner\n")
    assert install("second", "-r first-project/requirements.txt") == pin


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
    (project.root / "plugins/__init__.py").write_text("import pandas\n")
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
    check = (
        "import lensfm; lensfm.check_recommender(solver='plugins.counts:Counts', is_personal={})"
    )
    project.run(f'python -c "{check.format(False)}"')
    assert "fails it_learns" in project.attempt(f'python -c "{check.format(True)}"').stderr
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
