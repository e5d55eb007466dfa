"""Lists from the default `blend`, and the pipelines of logs and clicks, on generated data."""

import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import lensfm
from benchmarks import clicks
from benchmarks.common import DEFAULTS, Row, best_time
from benchmarks.projects import call, project_on

# (events, users, items), and the same number of impressions as of events.
SIZES = {"small": (20_000, 1000, 500), "large": (1_000_000, 100_000, 20_000)}
WEIGHTS = {"view": 1, "cart": 3, "purchase": 5}


def numpy_top_10(n_users: int) -> float:
    """Return the seconds of NumPy's product and partition for 20,000 items, from 20,000 users."""
    users, items = np.random.default_rng(0).standard_normal((2, 20_000, 62), np.float32)

    def work() -> None:
        for batch in np.split(users, 40):
            np.argpartition(batch @ items.T, -10, axis=1)[:, -10:].copy()

    return best_time(work, 3) * n_users / len(users)


def serving_rows() -> Iterator[Row]:
    """Time single lists and many lists of the default `blend`."""
    ratings = lensfm.generate(2_000_000, 200_000, 20_000)[0][["user", "item"]]
    model = lensfm.fit(ratings, **DEFAULTS["blend"])
    user = ratings.user.iloc[0]
    basket = ratings.item[ratings.user == user].tolist()
    requests = partial(model.recommend, user), partial(model.recommend, history=basket)
    # In turns, since times as short as these drift.
    known, visitor = np.min([[best_time(each, 50) for each in requests] for _ in range(10)], axis=0)
    for job, seconds in (
        ("One known user", known),
        ("A visitor with the same items", visitor),
        ("20,000 users", best_time(lambda: model.recommend(model.users[:20_000]), 3)),
        ("NumPy's product and partition for 20,000 users, at rank 62", numpy_top_10(20_000)),
    ):
        yield {"Top 10 for": job, "Time": f"{1000 * seconds:,.2f} ms"}


@cache
def _shop(size: str) -> tuple[Path, float]:
    """Reproduce a shop's project, and return it with the seconds that this took."""
    events, items = lensfm.generate_log(*SIZES[size])
    project = project_on(
        {"events": events, "items": items},
        {"weights": WEIGHTS, "skip_incomplete_rows": True},
        split={"method": "temporal"},
        evaluate={"repeats": True},
        models={name: DEFAULTS[name] for name in ("rank_fm", "ials", "blend")},
    )
    return project, best_time(lambda: call(project, "dvc", "repro"), 1)


def _requests(model: lensfm.Model) -> dict[str, tuple[str, Callable[[], Any] | None]]:
    """Return each request as a command and as a call from Python."""
    for_all, to_file = partial(model.recommend, model.users), "--output out.parquet"
    limits = "--where price<40 --max-repeats 3 --max-per category=4"
    return {
        "One user's list": ("recommend --user c7", lambda: model.recommend("c7")),
        "A basket's list": (
            "recommend --basket sku12 --basket sku40",
            lambda: model.recommend(history=["sku12", "sku40"]),
        ),
        "One user's list, explained": (
            "recommend --user c7 --explain",
            lambda: [model.explain("c7", item) for item in model.recommend("c7").item],
        ),
        "All users' lists": (f"recommend --all-users {to_file}", for_all),
        "The same with a filter and two caps": (
            f"recommend --all-users {limits} {to_file}",
            partial(for_all, where="price<40", max_repeats=3, max_per={"category": 4}),
        ),
        "All items' similar items": (f"similar --all-items {to_file}", model.similar),
        "An item's best users": ("audience sku12", lambda: model.audience("sku12")),
        "The vectors of `ials`": ("vectors vectors --model ials", None),
        "`compare` of three models": ("compare --model blend --model rank_fm --model ials", None),
        "`table`": ("table workspace --format latex", None),
    }


def request_rows() -> Iterator[Row]:
    """Time each of a shop's requests from the command line and from Python."""
    warnings.simplefilter("ignore")
    rows: dict[str, Row] = {}
    for size in SIZES:
        project = _shop(size)[0]
        for job, (command, work) in _requests(lensfm.load(project / "data/models/blend")).items():
            seconds = best_time(partial(call, project, "lensfm", *command.split()), 2)
            rows.setdefault(job, {"Request": job})[f"Command, {size}"] = f"{seconds:.2f} s"
            rows[job][f"Python, {size}"] = work and f"{1000 * best_time(work, 2):,.1f} ms"
    yield from rows.values()


def pipeline_rows() -> Iterator[Row]:
    """Time `dvc repro` from the files to the report, on a log and on impressions."""
    yield {"Data and models": "A log, by time with repeats: `rank_fm`, `ials`, `blend`"} | {
        size: f"{_shop(size)[1]:.0f} s" for size in SIZES
    }
    models = {name: clicks.MODELS[name] for name in ("baseline", "fm", "fwfm")}
    row = {"Data and models": "Impressions of six fields: `baseline`, `fm`, `fwfm`"}
    for size, (n_rows, _, _) in SIZES.items():
        tables = {"clicks": lensfm.generate_clicks(n_rows).drop(columns="probability")}
        project = project_on(tables, clicks.KEYS, models=models)
        row[size] = f"{best_time(partial(call, project, 'dvc', 'repro'), 1):.0f} s"
    yield row
