"""Whole commands, as a user waits for them, and the Python interface."""

import subprocess
import tempfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd

import lensfm
from benchmarks.common import DEFAULTS, Row, Task, best_time, dataset, options
from benchmarks.datasets import frame_of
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
    for key, label, base, beside in (
        ("first", "The first `dvc repro`, with compilation", "myfm", "myFM's best fit"),
        ("all", "`dvc repro --force --no-run-cache`", "myfm", "myFM's best fit"),
        ("rank", "`dvc repro` with a new rank for `mf`", "nothing", "nothing to do"),
        ("recommend", "`lensfm recommend --user 196`", "imports", "`import pandas, numba`"),
        ("ials", "The same with `--model ials`", "imports", "`import pandas, numba`"),
        ("lists", "`lensfm recommend --all-users --output`", None, ""),
        ("refit", "`lensfm refit`", None, ""),
    ):
        row = {"Command": label} | {name: f"{times[name][key]:.2f} s" for name in DATASETS}
        if base is None:
            yield row
            continue
        ratio = "missing" if np.isnan(small[base]) else f"{small[key] / small[base]:.2f}"
        beside = f"{beside}: {small[base]:.2f} s"
        yield row | {"Beside, on ml-100k": beside, "Ratio": ratio}


def versus_rows() -> Iterator[Row]:
    """Time the reading and the cross-validation of ml-1m."""
    project = new_project("colons")
    source = project / SOURCES / "colons"
    source.mkdir()
    text = frame_of("ml-1m").to_csv(sep=":", header=False, index=False, float_format="%g")
    (source / "ratings.dat").write_text(text.replace(":", "::"))

    def row(job: str, ours: float, peer: str, theirs: float | None) -> Row:
        ratio = (
            {"Peer's time": f"{theirs:.2f} s", "Ratio": f"{theirs / ours:.1f}x"} if theirs else {}
        )
        found = {"Job": job, "lensfm": f"{ours:.2f} s", "Peer": peer, "Peer's time": "missing"}
        return found | ratio

    ours = best_time(lambda: read_source(source, Descriptor()), 5)
    theirs = best_time(lambda: pd.read_csv(source / "ratings.dat", sep="::", engine="python"), 3)
    yield row("Read and check ml-1m's `::` format", ours, "pandas' `read_csv`", theirs)
    python = options().peers.absolute() / "bin/python"
    try:
        scripts = [SURPRISE_CV.format(jobs) for jobs in (1, -1)]
        peer = min(best_time(lambda s=each: call(source, python, "-c", s), 1) for each in scripts)
    except subprocess.CalledProcessError:
        peer = None
    ours = _seconds(project, "lensfm cv --model mf")
    yield row("`lensfm cv --model mf` on ml-1m", ours, "Surprise's `cross_validate`", peer)


def python_rows() -> Iterator[Row]:
    def row(name: str, model: str) -> Row:
        frame = frame_of(name)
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
