"""The ranking models on the literature's protocols, through `dvc repro`, for docs/results.md."""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

import lensfm
from benchmarks.common import DEFAULTS, IDS, Row, Task, dataset, options
from benchmarks.datasets import (
    Tables,
    anelli,
    beauty_with_titles,
    given,
    ordered_events,
    timed_users,
)
from benchmarks.projects import project_on, reproduced

RANKERS = ("popular", "ials", "ease", "rank_fm", "blend")
RANK_FM = DEFAULTS["rank_fm"]
ABLATIONS = {
    "no_attributes": RANK_FM | {"features": ["item", "history", "recent"]},
    "no_order": RANK_FM | {"features": [name for name in RANK_FM["features"] if name != "recent"]},
}
NDCG = "catalog_ndcg_at_k"
TEXT = {"attributes": {"title": "text"}}


def _repro(
    data: str | Tables, split: str | Row, ablations: tuple[str, ...] = (), **more: Any
) -> dict[str, float]:
    """Return the NDCG of the ranking models in a new project."""
    models = {name: DEFAULTS[name] for name in RANKERS} | {n: ABLATIONS[n] for n in ablations}
    split = {"method": split} if isinstance(split, str) else split
    return reproduced(project_on(data, split=split, models=models, **more), NDCG)


@cache
def _results() -> dict[str, dict[str, float]]:
    found = {
        "ml-100k, random": _repro("ml-100k", "random", ("no_attributes",)),
        "ml-100k, user_temporal": _repro("ml-100k", "user_temporal", tuple(ABLATIONS)),
        "ml-latest-small, random": _repro("ml-latest-small", "random", ("no_attributes",)),
        "ml-latest-small, user_temporal": _repro("ml-latest-small", "user_temporal"),
    }
    if options().data:
        splits = pd.DataFrame([_repro(anelli(number), "given") for number in range(1, 6)])
        found |= {
            "ml-1m, Anelli's five splits": splits.mean().to_dict(),
            "ml-1m's first 2,999 users, user_temporal": _repro(
                timed_users(), "user_temporal", tuple(ABLATIONS)
            ),
            "Amazon Beauty, next item": _repro(ordered_events("beauty"), "last", ("no_order",)),
            "Amazon Beauty with titles, next item": _repro(beauty_with_titles(), "last", keys=TEXT),
            "ml-1m, next item": _repro(ordered_events("ml-1m"), "last"),
            "Gowalla, its published split (NDCG@20)": _repro(
                given("gowalla", "train", "test"), "given", evaluate={"k": 20}
            ),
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
    """Follow the papers: each second-last event is an input and validates, and is no target."""
    split, models = {"method": "last", "train_on_validation": False}, {"rank_fm": RANK_FM}
    for label, name in (("Amazon Beauty", "beauty"), ("ml-1m", "ml-1m")) if options().data else ():
        tables = {"ratings": ordered_events(name)["ratings"]}
        ndcg = reproduced(project_on(tables, split=split, models=models), NDCG)
        yield {"Data": label, "`rank_fm`": ndcg["rank_fm"]}


def text_rows() -> Iterator[Row]:
    """Keep a tenth of Amazon Beauty's items out of training, and rank those by their titles."""
    tables = beauty_with_titles()
    events, items = tables["ratings"][IDS], tables["items"]
    new = items.item.sample(frac=0.1, random_state=0)
    train, test = events[~events.item.isin(new)], events[events.item.isin(new)]
    test = test[test.user.isin(train.user)]
    users, row = test.user.unique(), pd.Index(items.item).get_indexer

    vectors = TfidfVectorizer().fit_transform(items.title.fillna(""))
    own = train[train.user.isin(users)]
    places = pd.Index(users).get_indexer(own.user), row(own.item)
    profiles = sparse.csr_array((np.ones(len(own)), places), (len(users), len(items))) @ vectors
    top = np.argsort(-(profiles @ vectors[row(new)].T).toarray(), axis=1)[:, :10]
    plain = {"user": users.repeat(10), "item": new.to_numpy()[top].ravel()}
    lists = {"TF-IDF profile": pd.DataFrame(plain | {"rank": np.tile(range(1, 11), len(users))})}
    entries = {"content": {"solver": "content"}, "rank_fm": RANK_FM, "blend": DEFAULTS["blend"]}
    for name, entry in entries.items():
        lists[f"`{name}`"] = lensfm.fit(train, items, **TEXT, **entry).recommend(users, items=new)
    yield {label: lensfm.evaluate(each, test).value[NDCG] for label, each in lists.items()}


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
