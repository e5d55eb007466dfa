"""Lists for the time after a cut, beside the baselines that know what time it is."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from benchmarks.common import DEFAULTS, Row, options
from benchmarks.datasets import frame_of, read, timed_users
from benchmarks.projects import call, project_on, reproduced, set_param
from benchmarks.ranking import NDCG

MODELS = {name: DEFAULTS[name] for name in ("ials", "ease", "rank_fm", "blend")}
BASELINES = {"trending": "(trending)", "repeat": "(buy it again)"}


@cache
def _projects() -> dict[str, Path]:
    """Make a project for each dataset, with its ratings alone."""
    params = {"split": {"method": "temporal", "test_fraction": 0.1}, "models": MODELS}
    tables = {name: frame_of(name) for name in ("ml-100k", "ml-latest-small")}
    if options().data:
        tables["ml-1m's first 2,999 users"] = timed_users()["ratings"]
    found = {name: project_on({"ratings": each}, **params) for name, each in tables.items()}
    if options().data:
        tweets, retail = read("movietweetings/ratings.csv.gz"), read("online-retail/events.csv.gz")
        found["MovieTweetings"] = project_on({"ratings": tweets}, {"scale": [0, 10]}, **params)
        keys = {"where": ["Quantity>0"], "skip_incomplete_rows": True}
        found["Online Retail, with `repeats`"] = project_on(
            {"events": retail}, keys, evaluate={"repeats": True}, **params
        )
    return found


def _row(label: str, ndcg: dict[str, float]) -> Row:
    baselines = {name: ndcg.get(name) for name in BASELINES.values()}
    return {"Data": label} | baselines | {f"`{name}`": ndcg[name] for name in MODELS}


def future_rows() -> Iterator[Row]:
    for label, project in _projects().items():
        yield _row(label, reproduced(project, NDCG))


def rolling_rows() -> Iterator[Row]:
    for label, project in _projects().items():
        solvers = ["trending", "repeat"] if "repeats" in label else ["trending"]
        set_param(project, "models", json.loads(json.dumps(MODELS)))
        for solver in solvers:
            set_param(project, f"models.{solver}", {"solver": solver})
        call(project, "lensfm", "cv")
        table = json.loads((project / "metrics/cv.json").read_text())
        ndcg = {
            BASELINES.get(name, name): table[name][NDCG]["mean"] for name in [*solvers, *MODELS]
        }
        print(ndcg, flush=True)
        yield _row(label, ndcg)
