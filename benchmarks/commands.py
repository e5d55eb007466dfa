"""Whole commands, as a user waits for them, and the Python interface."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import lensfm
from benchmarks.common import DEFAULTS, ROOT, SCRATCH, Row, Task, best_time, dataset, options
from benchmarks.fits import myfm_best
from lensfm.core.project import SOURCES
from lensfm.data.descriptor import Descriptor
from lensfm.data.source import read_source

DATASETS = ("ml-100k", "ml-latest-small", "ml-1m")
SURPRISE_CV = """
import surprise, surprise.model_selection as selection
reader = surprise.Reader(line_format="user item rating timestamp", sep="::")
data = surprise.Dataset.load_from_file("ratings.dat", reader)
selection.cross_validate(surprise.SVD(n_factors=32), data, cv=5, n_jobs={})
"""


def call(folder: Path, *words: str | Path, **environment: str) -> None:
    subprocess.run(words, cwd=folder, env=os.environ | environment, check=True, capture_output=True)


def set_param(project: Path, key: str, value: object) -> None:
    params = node = yaml.safe_load((project / "params.yaml").read_text())
    *parents, last = key.split(".")
    for parent in parents:
        node = node[parent]
    node[last] = value
    (project / "params.yaml").write_text(yaml.safe_dump(params, sort_keys=False))


def new_project(name: str) -> Path:
    project = Path(tempfile.mkdtemp(dir=SCRATCH.name))
    call(ROOT, "lensfm", "init", project)
    call(project, sys.executable, "-m", "compileall", "-q", "lensfm", "stages")
    set_param(project, "dataset", name)
    if name == "ml-1m" and options().ml_1m:
        source = project / SOURCES / name
        shutil.copytree(options().ml_1m, source, dirs_exist_ok=True)
        descriptor = yaml.safe_load((source / "dataset.yaml").read_text())
        descriptor |= {"release": None, "attributes": {"occupation": "category", "zip": "ignore"}}
        (source / "dataset.yaml").write_text(yaml.safe_dump(descriptor))
    return project


def _seconds(project: Path, command: str, repeats: int = 3, **environment: str) -> float:
    return best_time(lambda: call(project, *command.split(), **environment), repeats)


def _time_commands(name: str) -> dict[str, float]:
    project, ranks = new_project(name), count(33)
    with tempfile.TemporaryDirectory() as cache:  # which has the download, and no kernels
        call(project, "dvc", "repro", "download", LENSFM_CACHE=cache)
        first = _seconds(project, "dvc repro --force", 1, LENSFM_CACHE=cache)
    times = {"first": first, "all": _seconds(project, "dvc repro --force --no-run-cache", 1)}
    times["nothing"] = _seconds(project, "dvc repro")

    def another_rank() -> None:
        set_param(project, "models.mf.rank", next(ranks))
        call(project, "dvc", "repro")

    times["rank"] = best_time(another_rank, 3)
    times["recommend"] = _seconds(project, "lensfm recommend --user 196", 5)
    times["imports"] = best_time(lambda: call(project, "python", "-c", "import pandas, numba"), 5)
    return times


def command_rows() -> Iterator[Row]:
    times = {name: _time_commands(name) for name in DATASETS}
    small, myfm = times["ml-100k"], myfm_best()
    small["myfm"] = myfm[0] if myfm else np.nan
    for key, label, base, beside, target in (
        ("first", "The first `dvc repro`, with compilation", "myfm", "myFM's best fit", 1.2),
        ("all", "`dvc repro --force --no-run-cache`", "myfm", "myFM's best fit", 0.6),
        ("rank", "`dvc repro` with a new rank for `mf`", "nothing", "nothing to do", 4),
        ("recommend", "`lensfm recommend --user 196`", "imports", "`import pandas, numba`", 1.5),
    ):
        row = {"Command": label} | {name: f"{times[name][key]:.2f} s" for name in DATASETS}
        ratio = "missing" if np.isnan(small[base]) else f"{small[key] / small[base]:.2f}"
        beside = f"{beside}: {small[base]:.2f} s"
        yield row | {"Beside, on ml-100k": beside, "Ratio": ratio, "At most": str(target)}


def _frame(name: str) -> pd.DataFrame:
    features = dataset(name)
    ratings = features.ratings
    times = 10**9 + np.arange(len(ratings)) if ratings.timestamp is None else ratings.timestamp
    return pd.DataFrame(
        {
            "user": np.array(features.users.ids)[ratings.user],
            "item": np.array(features.items.ids)[ratings.item],
            "rating": ratings.value,
            "timestamp": times,
        }
    )


def versus_rows() -> Iterator[Row]:
    """Reading and cross-validating ml-1m."""
    project = new_project("colons")
    source = project / SOURCES / "colons"
    source.mkdir()
    text = _frame("ml-1m").to_csv(sep=":", header=False, index=False, float_format="%g")
    (source / "ratings.dat").write_text(text.replace(":", "::"))

    def row(job: str, ours: float, peer: str, theirs: float | None, target: str) -> Row:
        ratio = (
            {"Peer's time": f"{theirs:.2f} s", "Ratio": f"{theirs / ours:.1f}x"} if theirs else {}
        )
        found = {"Job": job, "lensfm": f"{ours:.2f} s", "Peer": peer, "Peer's time": "missing"}
        return found | ratio | {"Target": target}

    ours = best_time(lambda: read_source(source, Descriptor()), 5)
    theirs = best_time(lambda: pd.read_csv(source / "ratings.dat", sep="::", engine="python"), 3)
    yield row("Read and check ml-1m's `::` format", ours, "pandas' `read_csv`", theirs, "5x")
    python = options().peers.absolute() / "bin/python"
    try:
        scripts = [SURPRISE_CV.format(jobs) for jobs in (1, -1)]
        peer = min(best_time(lambda s=each: call(source, python, "-c", s), 1) for each in scripts)
    except subprocess.CalledProcessError:
        peer = None
    ours = _seconds(project, "lensfm cv --model mf")
    yield row("`lensfm cv --model mf` on ml-1m", ours, "Surprise's `cross_validate`", peer, "10x")


def python_rows() -> Iterator[Row]:
    def row(name: str, model: str) -> Row:
        frame = _frame(name)
        entry = DEFAULTS[model] | {"epochs": 20}
        fitted, task = lensfm.fit(frame, **entry), Task(dataset(name), np.zeros(len(frame), bool))
        one, many = frame.iloc[:1], frame.sample(10**6, replace=True, random_state=0)
        seconds = {
            "`lensfm.fit`": best_time(lambda: lensfm.fit(frame, **entry), 3),
            "`predict`, 1 row": best_time(lambda: fitted.predict(one), 50),
            "1 million rows": best_time(lambda: fitted.predict(many), 3),
            "`recommend`, 1 user": best_time(lambda: fitted.recommend(["196"]), 50),
        }
        if model == "mf":
            seconds["The fit alone"] = best_time(lambda: task.fit(entry), 3)
        return {"Model": model, "Data": name} | {
            k: f"{1000 * v:,.1f} ms" for k, v in seconds.items()
        }

    yield from (row(name, model) for model in ("mf", "bayes_fm") for name in DATASETS)
