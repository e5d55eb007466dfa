"""The benchmarks' public datasets as tables, mostly from the folder of `--data`."""

from typing import Any

import numpy as np
import pandas as pd

from benchmarks.common import IDS, dataset, options

Tables = dict[str, pd.DataFrame]


def read(name: str, **options_: Any) -> pd.DataFrame:
    return pd.read_csv(options().data / name, **options_).rename(columns={"movie": "item"})


def _ml_1m_attributes() -> Tables:
    keys = {"sep": "::", "engine": "python", "encoding": "latin-1"}
    items = read("ml-1m/movies.dat", names=["item", "title", "genres"], **keys)
    users = read("ml-1m/users.dat", names=["user", "gender", "age", "occupation_id", "zip"], **keys)
    items["year"], users["zip"] = items.title.str[-5:-1].astype(int), users.zip.str[0]
    return {"items": items, "users": users}


def ordered_events(name: str) -> Tables:
    """Return ml-1m or Amazon Beauty as a log whose times give each user's order alone."""
    events = read(
        "ml-1m/ratings-ordered.csv.gz" if name == "ml-1m" else "amazon-beauty/events.csv.gz"
    )
    tables = {"ratings": events[IDS].assign(timestamp=10**9 + events.position)}
    if name == "ml-1m":
        tables |= _ml_1m_attributes()
        tables["items"] = tables["items"][tables["items"].item.isin(events.item)]
    return tables


def anelli(number: int) -> Tables:
    rows = read("ml-1m/ratings-untimed.csv.gz").query("rating >= 4")[IDS]
    while not (
        kept := np.all([rows.groupby(s).user.transform("size") >= 10 for s in IDS], 0)
    ).all():
        rows = rows[kept]
    test = read("ml-1m/anelli-test-pairs.csv.gz").query(f"split == {number}")[IDS]
    is_test = pd.MultiIndex.from_frame(rows).isin(pd.MultiIndex.from_frame(test))
    tables = {"ratings": rows[~is_test], "test": rows[is_test]} | _ml_1m_attributes()
    return tables | {"items": tables["items"][tables["items"].item.isin(rows.item)]}


def timed_users() -> Tables:
    names = [*IDS, "rating", "timestamp"]
    ratings = read("ml-1m/ratings-first-2999-users.dat.gz", sep="::", engine="python", names=names)
    return {"ratings": ratings} | _ml_1m_attributes()


def beauty_with_titles() -> Tables:
    return ordered_events("beauty") | {"items": read("amazon-beauty/items.csv.gz")}


def given(name: str, *parts: str) -> Tables:
    return {part: read(f"{name}/{part}.csv.gz") for part in parts}


def ml_1m_labels() -> Tables:
    """Return ml-1m without its 3s, labelled by rating > 3, in a random 80/10/10 split."""
    rows = read("ml-1m/ratings-untimed.csv.gz").query("rating != 3")
    rows = rows[IDS].assign(click=(rows.rating > 3).astype(int))
    tenth = np.random.default_rng(0).permutation(len(rows)) % 10
    parts = {"train": rows[tenth > 1], "valid": rows[tenth == 1], "test": rows[tenth == 0]}
    return parts | _ml_1m_attributes()


def frame_of(name: str) -> pd.DataFrame:
    """Return a MovieLens release's ratings, with text ids."""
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
