"""The ranking models on the literature's protocols, through `dvc repro`, for docs/results.md."""

import json
import shutil
from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

import lensfm
from benchmarks.common import DEFAULTS, IDS, Row, Task, dataset, options
from benchmarks.projects import call, new_project, set_param
from lensfm.core.project import SOURCES

RANKERS = ("popular", "ials", "ease", "rank_fm", "blend")
RANK_FM = DEFAULTS["rank_fm"]
ABLATIONS = {
    "no_attributes": RANK_FM | {"features": ["item", "history", "recent"]},
    "no_order": RANK_FM | {"features": [name for name in RANK_FM["features"] if name != "recent"]},
}
NDCG = "catalog_ndcg_at_k"
Tables = dict[str, pd.DataFrame]


def _read(name: str, **options_: Any) -> pd.DataFrame:
    return pd.read_csv(options().data / name, **options_).rename(columns={"movie": "item"})


def _ml_1m_attributes() -> Tables:
    keys = {"sep": "::", "engine": "python", "encoding": "latin-1"}
    items = _read("ml-1m/movies.dat", names=["item", "title", "genres"], **keys)
    users = _read(
        "ml-1m/users.dat", names=["user", "gender", "age", "occupation_id", "zip"], **keys
    )
    items["year"], users["zip"] = items.title.str[-5:-1].astype(int), users.zip.str[0]
    return {"items": items, "users": users}


def ordered_events(name: str) -> Tables:
    """Return ml-1m or Amazon Beauty as a log whose times give each user's order alone."""
    events = _read(
        "ml-1m/ratings-ordered.csv.gz" if name == "ml-1m" else "amazon-beauty/events.csv.gz"
    )
    tables = {"ratings": events[IDS].assign(timestamp=10**9 + events.position)}
    if name == "ml-1m":
        tables |= _ml_1m_attributes()
        tables["items"] = tables["items"][tables["items"].item.isin(events.item)]
    return tables


def _anelli(number: int) -> Tables:
    rows = _read("ml-1m/ratings-untimed.csv.gz").query("rating >= 4")[IDS]
    while not (
        kept := np.all([rows.groupby(s).user.transform("size") >= 10 for s in IDS], 0)
    ).all():
        rows = rows[kept]
    test = _read("ml-1m/anelli-test-pairs.csv.gz").query(f"split == {number}")[IDS]
    is_test = pd.MultiIndex.from_frame(rows).isin(pd.MultiIndex.from_frame(test))
    tables = {"ratings": rows[~is_test], "test": rows[is_test]} | _ml_1m_attributes()
    return tables | {"items": tables["items"][tables["items"].item.isin(rows.item)]}


def _timed_users() -> Tables:
    names = [*IDS, "rating", "timestamp"]
    ratings = _read("ml-1m/ratings-first-2999-users.dat.gz", sep="::", engine="python", names=names)
    return {"ratings": ratings} | _ml_1m_attributes()


def _repro(data: str | Tables, method: str, ablations: tuple[str, ...] = ()) -> dict[str, float]:
    """Run the ranking models in a new project, on a MovieLens release or on these tables."""
    project = new_project(data if isinstance(data, str) else "own")
    if not isinstance(data, str):
        (project / SOURCES / "own").mkdir()
        for name, table in data.items():
            table.to_csv(project / SOURCES / "own" / f"{name}.csv", index=False)
    models = {name: DEFAULTS[name] for name in RANKERS} | {
        name: ABLATIONS[name] for name in ablations
    }
    set_param(project, "models", json.loads(json.dumps(models)))
    set_param(project, "split.method", method)
    call(project, "dvc", "repro")
    summary = json.loads((project / "metrics/summary.json").read_text())
    shutil.rmtree(project)
    print(method, {name: own[NDCG] for name, own in summary.items()}, flush=True)
    return {name: own[NDCG] for name, own in summary.items()}


@cache
def _results() -> dict[str, dict[str, float]]:
    found = {
        "ml-100k, random": _repro("ml-100k", "random", ("no_attributes",)),
        "ml-100k, user_temporal": _repro("ml-100k", "user_temporal", tuple(ABLATIONS)),
        "ml-100k, temporal": _repro("ml-100k", "temporal"),
        "ml-latest-small, random": _repro("ml-latest-small", "random", ("no_attributes",)),
        "ml-latest-small, user_temporal": _repro("ml-latest-small", "user_temporal"),
    }
    if options().data:
        splits = pd.DataFrame([_repro(_anelli(number), "given") for number in range(1, 6)])
        found |= {
            "ml-1m, Anelli's five splits": splits.mean().to_dict(),
            "ml-1m's first 2,999 users, user_temporal": _repro(
                _timed_users(), "user_temporal", tuple(ABLATIONS)
            ),
            "Amazon Beauty, next item": _repro(ordered_events("beauty"), "last", ("no_order",)),
            "ml-1m, next item": _repro(ordered_events("ml-1m"), "last"),
        }
    return found


def protocol_rows() -> Iterator[Row]:
    for label, ndcg in _results().items():
        yield {"Data and protocol": label} | {f"`{name}`": ndcg[name] for name in RANKERS}


def ablation_rows() -> Iterator[Row]:
    for label, ndcg in _results().items():
        if ndcg.keys() & ABLATIONS.keys():
            gains = {
                name: f"{ndcg['rank_fm'] - ndcg[name]:+.4f}" if name in ndcg else None
                for name in ABLATIONS
            }
            best_member = max(ndcg[name] for name in RANKERS[1:-1])
            yield {
                "Data and protocol": label,
                "Attributes": gains["no_attributes"],
                "Order": gains["no_order"],
                "The blend": f"{ndcg['blend'] - best_member:+.4f}",
            }


def strict_rows() -> Iterator[Row]:
    """Score `rank_fm` on the next item with second-last events as inputs, never as targets."""
    for label, name in (("Amazon Beauty", "beauty"), ("ml-1m", "ml-1m")) if options().data else ():
        tables = ordered_events(name)
        events = tables.pop("ratings")
        from_end = events.groupby("user").cumcount(ascending=False)
        model = lensfm.fit(events[from_end > 1], **tables, **RANK_FM, split={"method": "last"})
        lists = model.fold_in(events[from_end > 0]).recommend(events.user.unique())
        ndcg = lensfm.evaluate(lists, events[from_end == 0]).value[NDCG]
        yield {"Data": label, "`rank_fm`, not fitted on the second-last events": ndcg}


def _new_item_ndcg(name: str, seed: int) -> dict[str, float]:
    """Keep a tenth of the items out of training, and judge each user's list of those alone."""
    features, rng = dataset(name), np.random.default_rng(seed)
    is_held_out = rng.random(len(features.items)) < 0.1
    task = Task.with_test_rows(features, is_held_out[features.ratings.item])
    model = task.fit(RANK_FM)
    scores = model.scorer.score_items(model.queries(np.arange(len(model.users))))
    found = {}
    for label, own in (("`rank_fm`", scores), ("A random order", rng.random(scores.shape))):
        of_new = np.where(model.item_counts == 0, own, -np.inf)
        found[label] = task.measure_peer(np.argsort(-of_new, axis=1)[:, :10])
    for epochs, alpha in product((10, 40), (0.0, 1e-4)):
        settings = {"no_components": 64, "epochs": epochs, "item_alpha": alpha}
        if run := task.peer("lightfm", 2, new_items=True, **settings):
            found[f"LightFM {settings}"] = run[1]
    return found


def new_item_rows() -> Iterator[Row]:
    """Average over several draws, since a few popular items decide the figure of one."""
    for name in ("ml-100k", "ml-latest-small"):
        draws = pd.DataFrame([_new_item_ndcg(name, seed) for seed in range(5)])
        row: Row = {"Data": name} | draws.iloc[:, :2].mean().to_dict()
        if (peers := draws.filter(like="LightFM")).empty:
            yield row | {"LightFM, measured": "missing"}
            continue
        best = peers[peers.mean().idxmax()]
        wins = f"{(draws['`rank_fm`'] > best).sum()} of {len(draws)}"
        yield row | {"LightFM, measured": best.mean(), "Draws in which `rank_fm` is ahead": wins}
