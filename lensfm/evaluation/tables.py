"""One model's results as plain tables: its predictions, its lists and each user's metrics."""

from pathlib import Path
from typing import Any

import numpy as np

from lensfm.core.arrays import UNKNOWN, find
from lensfm.core.parquet import Labelled, write_parquet
from lensfm.evaluation.metrics import Statistics, metric_of
from lensfm.evaluation.predictions import Predictions


def write_tables(found: Predictions, statistics: Statistics, folder: Path) -> None:
    """Write predictions.parquet, and where there are lists, lists.parquet and users.parquet."""
    tables = {"predictions": _predictions(found)}
    if found.test.has_lists:
        holdout = found.test.holdout
        users = Labelled(np.flatnonzero(np.bincount(holdout.test.user)), holdout.dataset.users.ids)
        by_user = {name: metric_of(name).by_user(own) for name, own in statistics.items()}
        tables["users"] = {"user": users} | {n: v for n, v in by_user.items() if v is not None}
        tables["lists"] = _lists(found, users)
    for name, columns in tables.items():
        write_parquet([columns], folder / f"{name}.parquet")


def _lists(found: Predictions, users: Labelled) -> dict[str, Any]:
    catalog, relevant = found.catalog, found.test.relevant
    row, place = np.nonzero(catalog.top_scores > -np.inf)
    user, item = found.test.catalog_users[row], catalog.top[row, place]
    relevant_pairs = (relevant.entry_rows.astype(np.int64) << 32) + relevant.indices
    return {
        "user": Labelled(users.codes[user], users.labels),
        "item": Labelled(item, found.model.items.ids),
        "score": catalog.top_scores[row, place],
        "rank": place + 1,
        "hit": (find(relevant_pairs, (user << 32) + item) != UNKNOWN).astype(np.int8),
    }


def _predictions(found: Predictions) -> dict[str, Any]:
    rows, dataset = found.test.holdout.test, found.test.holdout.dataset
    columns: dict[str, Any] = {
        "user": Labelled(rows.user, dataset.users.ids),
        "item": Labelled(rows.item, dataset.items.ids),
        "label" if dataset.has_labels else "rating": rows.value,
        "score": found.score,
        "prediction": found.prediction if found.errors else None,
    }
    for side in dataset.reading.absent:
        del columns[side]
    return columns
