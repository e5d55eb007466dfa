"""Another tool's predictions or lists, scored with lensfm's metrics."""

from typing import Any

import numpy as np
import pandas as pd

from lensfm.core.arrays import Array
from lensfm.core.errors import LensfmError, advise_settings
from lensfm.data.ids import in_id_order
from lensfm.data.interactions import Scale
from lensfm.data.relevance import relevance_threshold
from lensfm.data.tables import Column, Table, from_frame
from lensfm.data.values import read_ids, read_numbers
from lensfm.evaluation import catalog
from lensfm.evaluation.bootstrap import bootstrap
from lensfm.evaluation.graded import GradedLists
from lensfm.evaluation.metrics import PerUser, rating_errors
from lensfm.evaluation.settings import Evaluation

IDS = ["user", "item"]


def evaluate(
    results: pd.DataFrame,
    test: pd.DataFrame,
    train: pd.DataFrame | None = None,
    *,
    scale: Scale | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Score results against test rows, and return each metric's value and 95% interval.

    `results` has `user`, `item`, and either a `prediction` for every test row, or lists with a
    `rank` or a `score`. `settings` are the keys of `evaluate:` in params.yaml. `train` gives the
    scale and the `auto` threshold, which are otherwise the test rows', and the items' novelty. Its
    pairs are left out of the lists.
    """
    evaluation = Evaluation.parse(settings)
    with advise_settings(()):
        table, test_table = from_frame(results, "results"), from_frame(test, "test")
        rows = _frame(test_table, rating=test_table.find("rating"))
        seen = None
        if train is not None:
            train_table = from_frame(train, "train")
            seen = _frame(train_table, rating=train_table.find("rating"))
        if rows.empty:
            raise LensfmError("test has no rows")
        # Users are numbered as the pipeline numbers them, so that they are resampled alike.
        users = pd.Index(in_id_order(rows.user))
        rows["number"] = users.get_indexer(rows.user)
        known = (seen if seen is not None and "rating" in seen else rows).get("rating")
        values = None if known is None else known.to_numpy()
        if values is not None:
            scale = scale or (float(values.min()), float(values.max()))
        if table.named("prediction"):
            per_user = _score_predictions(table, rows, scale, evaluation)
        else:
            threshold = evaluation.relevance_threshold
            if threshold == "auto" and values is not None and scale:
                threshold = relevance_threshold(values, scale)
            relevant = rows[rows.rating >= threshold] if "rating" in rows else rows
            per_user = _score_lists(table, relevant, seen, users, evaluation)
    estimates = bootstrap({"": per_user})[""]
    found = {name: (e.value, *(e.interval or (np.nan, np.nan))) for name, e in estimates.items()}
    return pd.DataFrame.from_dict(found, "index", columns=["value", "low", "high"]).rename_axis(
        "metric"
    )


def _frame(table: Table, **numbers: Column | None) -> pd.DataFrame:
    """Read a table's ids by the rule for ids, with those of these columns that have values."""
    columns: dict[str, Array] = {}
    for side in IDS:
        codes, ids = read_ids(table.require(side))
        columns[side] = np.array(ids, object)[codes]
    for name, column in numbers.items():
        if column and column.values.null_count < max(1, len(table)):
            columns[name] = read_numbers(column)
    return pd.DataFrame(columns)


def _score_predictions(
    table: Table, rows: pd.DataFrame, scale: Scale | None, settings: Evaluation
) -> PerUser:
    given = _frame(table, prediction=table.named("prediction"), score=table.named("score"))
    if "rating" not in rows or not scale or len(given.columns) == len(IDS):
        raise LensfmError("predictions need values, and test rows with a rating column")
    # A pair that is tested in several contexts is matched in order.
    rows, given = (each.assign(nth=each.groupby(IDS).cumcount()) for each in (rows, given))
    both = rows.merge(given, "left", [*IDS, "nth"], indicator=True)
    if len(missing := both[both._merge == "left_only"]):
        user, item = missing.iloc[0][IDS]
        raise LensfmError(
            f"{len(missing):,} test rows have no prediction, such as user {user!r}, item {item!r}"
        )
    user, rating = both.number.to_numpy(), both.rating.to_numpy()
    found = {}
    if "prediction" in both:
        found = rating_errors(user, rating, both.prediction.to_numpy().clip(*scale))
    score = both["score" if "score" in both else "prediction"].to_numpy()
    return found | GradedLists(user, rating, score, scale[0]).metrics(settings.cutoffs)


def _score_lists(
    table: Table,
    relevant: pd.DataFrame,
    seen: pd.DataFrame | None,
    users: pd.Index,
    settings: Evaluation,
) -> PerUser:
    lists = _frame(table, rank=table.named("rank"), score=table.named("score"))
    if len(lists.columns) == len(IDS):
        raise LensfmError("results needs a column `prediction`, or lists with `rank` or `score`")
    by_rank = "rank" in lists
    lists = lists.sort_values("rank" if by_rank else "score", ascending=by_rank, kind="stable")
    lists, relevant = lists.drop_duplicates(IDS), relevant.drop_duplicates(IDS)
    if seen is not None and not settings.repeats:
        lists, relevant = (each[~_is_in(each, seen)] for each in (lists, relevant))
    if relevant.empty:
        raise LensfmError("test has no relevant row whose pair is not also in train")
    lists = lists[lists.user.isin(users)]
    if lists.empty:
        raise LensfmError("results has no list for any test user; ids are text, so 7 is not 007")
    length = max(settings.cutoffs.values())
    lists = lists.assign(position=lists.groupby("user").cumcount()).query(f"position < {length}")
    cells = users.get_indexer(lists.user), lists.position.to_numpy()
    hits, is_listed = np.zeros((2, len(users), length), bool)
    hits[cells], is_listed[cells] = _is_in(lists, relevant), True
    n_relevant = np.bincount(relevant.number, minlength=len(users))
    found = catalog.list_metrics(catalog.positions_of_hits(hits), n_relevant, settings)
    if seen is None:
        return found
    counts = seen.drop_duplicates(IDS).item.value_counts().reindex(lists.item, fill_value=0)
    bits = np.zeros(hits.shape)
    bits[cells] = catalog.self_information(counts.to_numpy(), seen.user.nunique())
    return found | catalog.novelty(bits, is_listed, settings)


def _is_in(rows: pd.DataFrame, others: pd.DataFrame) -> Array:
    return np.asarray(
        pd.MultiIndex.from_frame(rows[IDS]).isin(pd.MultiIndex.from_frame(others[IDS]))
    )
