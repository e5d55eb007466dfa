"""`lensfm cv` and `lensfm tune`, here and on a Dask cluster."""

import shutil
import socket
import subprocess
import time
from contextlib import ExitStack

import distributed
import numpy as np
import pandas as pd
import pytest
from helpers import DEFAULTS, PLUGIN, Workspace


def test_cv_equals_the_pipeline_on_each_fold(project):
    project.set(models__ials=None, models__mf__early_stopping=True)
    project.run("lensfm cv --folds 2 --no-shuffle")
    found = project.json("metrics/cv.json")["mf"]
    for fold in (1, 2):
        project.set(split={"method": "fold", "folds": 2, "fold": fold, "shuffle": False})
        project.repro()
        expected = {name: each["folds"][fold - 1] for name, each in found.items()}
        assert {name: project.json()["mf"][name] for name in found} == expected
    assert found["rmse"]["std"] == pytest.approx(np.std(found["rmse"]["folds"], ddof=1), abs=1e-6)


def test_tune_resumes_and_is_blind_to_test_ratings(project):
    def tune(trials):
        return project.attempt(f"lensfm tune mf --trials {trials}")

    whole = tune(18).stdout
    shutil.rmtree(project.root / "data/tune")
    tune(13)
    path = project.root / "data/sources/shop/ratings.csv"
    ratings = pd.read_csv(path)
    ratings.loc[np.load(project.root / "data/split/test.npy"), "rating"] = 1
    ratings.to_csv(path, index=False)
    resumed = tune(18)
    assert "resuming after 13" in resumed.stderr and resumed.stdout == whole
    project.set(tune__space__mf={"rnak": [1, 2]})
    assert "did you mean 'rank'" in project.refuses("lensfm tune mf")


def test_from_poor_params_tune_reaches_the_default(ml100k_files, tmp_path):
    project = Workspace.new(tmp_path / "project")
    project.set(models={"mf": DEFAULTS["mf"]})
    project.repro()
    default = project.json()["mf"]["rmse"]
    project.set(models__mf__rank=2, models__mf__learning_rate=5.0, models__mf__shrinkage=None)
    project.run(project.run("lensfm tune mf").splitlines()[-1])
    assert project.json()["mf"]["rmse"] <= default


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


def test_an_unreachable_scheduler(finished_project):
    assert "no Dask scheduler answers" in finished_project.refuses(
        f"lensfm cv --scheduler {free_address()}"
    )


def test_a_cluster_gives_the_local_results_though_a_worker_is_killed(project, tmp_path):
    project.set(models__mf__epochs=3000)
    project.run("lensfm cv")
    local, address = project.json("metrics/cv.json"), free_address()
    with ExitStack() as stack:

        def start(*words, folder=tmp_path):
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            process = stack.enter_context(subprocess.Popen(words, cwd=folder, **quiet))
            stack.callback(process.kill)
            return process

        no_web = "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        start("dask", "scheduler", "--host", address, *no_web)
        options = "--nthreads", "1", "--no-nanny", "--host", "127.0.0.1", *no_web
        workers = {
            name: start("dask", "worker", address, "--name", name, *options) for name in "ab"
        }
        client = stack.enter_context(distributed.Client(address, timeout=60))
        client.wait_for_workers(2, timeout=60)

        (project.root / "metrics/cv.json").unlink()
        cv = start("lensfm", "cv", "--scheduler", address, folder=project.root)
        while not all(client.processing().values()) and cv.poll() is None:
            time.sleep(0.02)
        assert cv.poll() is None
        workers["a"].kill()
        assert cv.wait(timeout=120) == 0
        assert project.json("metrics/cv.json") == local

        (project.root / "plugins/counts.py").write_text(PLUGIN)
        project.set(models__mf__epochs=None, models__own={"solver": "plugins.counts:Counts"})
        seeds = "lensfm cv --model own --model mf --seeds 2"
        assert project.run(f"{seeds} --scheduler {address}") == project.run(seeds)
        on_cluster = project.run(f"lensfm tune mf --trials 12 --scheduler {address}")
    shutil.rmtree(project.root / "data/tune")
    assert on_cluster == project.run("lensfm tune mf --trials 12")


def test_cv_over_seeds_starts_from_the_pipelines_run_and_folds_follow_time(project):
    assert "over 3 seeds" in project.run("lensfm cv --model mf --seeds 3")
    values = project.json("metrics/cv.json")["mf"]["rmse"]["seeds"]
    assert values[0] == project.json()["mf"]["rmse"] and len(set(values)) == 3
    project.set(split__method="temporal")
    assert "over 5 rolling cuts in time" in project.run("lensfm cv --model mf")
    assert "folds is 1000000000" in project.refuses("lensfm cv --folds 1000000000")
