"""Whole commands, as a user waits for them, and the Python interface."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import lensfm
from benchmarks.common import DEFAULTS, SCRATCH, Row, Task, best_time, dataset, options
from benchmarks.fits import myfm_best
from benchmarks.projects import call, new_project, set_param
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
    times["ials"] = _seconds(project, "lensfm recommend --user 196 --model ials", 5)
    times["lists"] = _seconds(project, "lensfm recommend --all-users --output lists.parquet", 1)
    times["refit"] = _seconds(project, "lensfm refit", 1)
    times["imports"] = best_time(lambda: call(project, "python", "-c", "import pandas, numba"), 5)
    return times


def command_rows() -> Iterator[Row]:
    times = {name: _time_commands(name) for name in DATASETS}
    small, myfm = times["ml-100k"], myfm_best()
    small["myfm"] = myfm[0] if myfm else np.nan
    for key, label, base, beside, target in (
        ("first", "The first `dvc repro`, with compilation", "myfm", "myFM's best fit", ""),
        ("all", "`dvc repro --force --no-run-cache`", "myfm", "myFM's best fit", ""),
        ("rank", "`dvc repro` with a new rank for `mf`", "nothing", "nothing to do", 4),
        ("recommend", "`lensfm recommend --user 196`", "imports", "`import pandas, numba`", 1.5),
        ("ials", "The same with `--model ials`", "imports", "`import pandas, numba`", 1.5),
        ("lists", "`lensfm recommend --all-users --output`", None, "", ""),
        ("refit", "`lensfm refit`", None, "", ""),
    ):
        row = {"Command": label} | {name: f"{times[name][key]:.2f} s" for name in DATASETS}
        if base is None:
            yield row
            continue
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
    """Time the reading and the cross-validation of ml-1m."""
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
        entry = DEFAULTS[model] | ({"epochs": 20} if model in ("mf", "bayes_fm") else {})
        fitted = lensfm.fit(frame, **entry)
        task = Task.with_test_rows(dataset(name), np.zeros(len(frame), bool))
        one, many = frame.iloc[:1], frame.sample(10**6, replace=True, random_state=0)
        seconds = {
            "`lensfm.fit`": best_time(
                lambda: lensfm.fit(frame, **entry), 3 if model == "mf" else 1
            ),
            "`predict`, 1 row": best_time(lambda: fitted.predict(one), 50),
            "1 million rows": best_time(lambda: fitted.predict(many), 2),
            "`recommend`, 1 user": best_time(lambda: fitted.recommend(["196"]), 50),
        }
        if model == "mf":
            seconds["The fit alone"] = best_time(lambda: task.fit(entry), 3)
        return {"Model": model, "Data": name} | {
            k: f"{1000 * v:,.1f} ms" for k, v in seconds.items()
        }

    yield from (
        row(name, model) for model in ("mf", "bayes_fm", "ease", "rank_fm") for name in DATASETS
    )


# Prints the seconds of one epoch. It runs under both versions, so it keeps to the Python interface.
EPOCH = """
import lensfm, pandas, sys, time
ratings, items, users = (pandas.read_parquet(name) for name in ("ratings", "items", "users"))
def seconds(epochs):
    start = time.perf_counter()
    lensfm.fit(ratings, items, users, **{}, epochs=epochs)
    return time.perf_counter() - start
print((min(seconds(22) for _ in range(3)) - min(seconds(2) for _ in range(3))) / 20)
"""


def version_rows() -> Iterator[Row]:
    """Time this version beside 0.1, on the same inputs."""
    paths = [
        f"{options().before.absolute()}/bin{os.pathsep}{os.environ['PATH']}",
        os.environ["PATH"],
    ]

    def row(job: str, before: float, now: float, target: str) -> Row:
        times = {"0.1": f"{before:.3g} s", "Now": f"{now:.3g} s"}
        return {"Job": job} | times | {"Ratio": f"{before / now:.2f}x", "Target": target}

    folder, features = Path(tempfile.mkdtemp(dir=SCRATCH.name)), dataset("ml-1m")
    _frame("ml-1m").drop(columns="timestamp").to_parquet(folder / "ratings")
    for side, entities in (("item", features.items), ("user", features.users)):
        rows, names = range(len(entities)), [each.name for each in entities.attributes]
        columns = {name: [f"{entities.values_of(name, n)}|" for n in rows] for name in names}
        pd.DataFrame({side: entities.ids} | columns).to_parquet(folder / f"{side}s")
    for job, solver, groups in (
        ("An epoch of `fm`, rank 32, ml-1m", "sgd", DEFAULTS["fm"]["features"]),
        ("An epoch of `svdpp`, rank 32, ml-1m", "sgd", DEFAULTS["svdpp"]["features"]),
        ("A sweep of `bayes_fm`, ml-1m", "gibbs", DEFAULTS["bayes_fm"]["features"]),
    ):
        script = EPOCH.format({"solver": solver, "features": groups})
        outputs = (call(folder, "python", "-c", script, PATH=path) for path in paths)
        yield row(job, *map(float, outputs), "1.5x")

    before, now = (new_project("ml-100k", PATH=path) for path in paths)
    call(before, "python", "-m", "compileall", "-q", ".", PATH=paths[0])
    seven = new_project("ml-100k")
    set_param(seven, "models", yaml.safe_load((before / "params.yaml").read_text())["models"])
    runs = [(before, paths[0]), (seven, paths[1]), (now, paths[1])]
    for project, path in runs:  # so that each timed run has compiled kernels and a whole dvc.lock
        call(project, "dvc", "repro", PATH=path)
    old, with_seven, with_ten = (
        _seconds(project, "dvc repro --force --no-run-cache", 1, PATH=path)
        for project, path in runs
    )
    yield row(
        "`dvc repro --force --no-run-cache`, the seven models of 0.1, ml-100k",
        old,
        with_seven,
        "1.5x",
    )
    yield row("The same with all ten models, beside 0.1's seven", old, with_ten, "0.77x")
