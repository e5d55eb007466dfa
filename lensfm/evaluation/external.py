"""Another tool's predictions or lists, judged by the same `TestSet` as the pipeline's models."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lensfm.core.arrays import UNKNOWN, Array, Csr, find, rank_in_group
from lensfm.core.errors import LensfmError
from lensfm.data.ids import in_id_order
from lensfm.data.interactions import Interactions, Scale
from lensfm.data.splits import Partition, Split
from lensfm.data.tables import Column, Table, from_frame
from lensfm.data.times import find_times, read_times
from lensfm.data.values import read_ids, read_numbers
from lensfm.evaluation.bootstrap import bootstrap
from lensfm.evaluation.metrics import Statistics, metric_of
from lensfm.evaluation.settings import Evaluation
from lensfm.evaluation.testset import TestSet
from lensfm.features.encoded import EncodedDataset
from lensfm.features.entities import Entities
from lensfm.features.holdout import Holdout
from lensfm.interface.histories import Histories
from lensfm.interface.likelihoods import likelihood_of
from lensfm.interface.recommender import Recommender
from lensfm.interface.scorer import Scorer, query_batches
from lensfm.interface.trained import TrainedModel
from lensfm.interface.training_data import TrainingData
from lensfm.topn.ranking import top_k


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
    evaluation, table = Evaluation.parse(settings), from_frame(results, "results")
    test_table = from_frame(test, "test")
    if not len(test_table):
        raise LensfmError("test has no rows")
    if evaluation.relevance_threshold != "auto" and _value_column(test_table) is None:
        raise LensfmError("relevance_threshold is set, and test has no `rating` or `weight` column")
    train_table = None if train is None else from_frame(train, "train")
    test_set = _test_set(test_table, train_table, scale, evaluation)
    if table.named("prediction"):
        statistics = _judge_predictions(table, test_set)
    else:
        statistics = _judge_lists(table, test_set)
    if train is None:
        statistics = {n: each for n, each in statistics.items() if not metric_of(n).needs_training}
    estimates = bootstrap({"": statistics})[""]
    found = {name: (e.value, *(e.interval or (np.nan, np.nan))) for name, e in estimates.items()}
    columns = ["value", "low", "high"]
    return pd.DataFrame.from_dict(found, "index", columns=columns).rename_axis("metric")


def _filled(column: Column | None) -> Column | None:
    return column if column and column.values.null_count < len(column.values) else None


def _value_column(table: Table) -> Column | None:
    return _filled(table.find("rating")) or _filled(table.named("weight"))


def _rows_in(table: Table, side: str, known: Entities) -> Array:
    codes, ids = read_ids(table.require(side))
    return known.rows_of(ids)[codes]


def _occurrences(user: Array, item: Array) -> Array:
    """Return, for each row, how many earlier rows have its pair."""
    rows = Interactions(user, item, np.zeros(len(user)))
    order = np.arange(len(rows))
    return rank_in_group(rows.last_of_pair(order), order)


def _test_set(
    test: Table, train: Table | None, scale: Scale | None, settings: Evaluation
) -> TestSet:
    """Make a dataset of both tables, with ids numbered as the pipeline numbers them."""
    tables = [test] if train is None else [test, train]
    ids = {
        side: in_id_order(each for table in tables for each in read_ids(table.require(side))[1])
        for side in ("user", "item")
    }
    users, items = (Entities(own, [None] * len(own), []) for own in ids.values())
    user = np.concatenate([_rows_in(table, "user", users) for table in tables])
    item = np.concatenate([_rows_in(table, "item", items) for table in tables])
    is_test = np.arange(len(user)) < len(test)
    values, timestamp = np.ones(len(user)), np.zeros(len(user), int)
    if column := _value_column(test):
        values[is_test] = read_numbers(column)
        own = train and _value_column(train)
        values[~is_test] = (
            read_numbers(own) if own else np.resize(values[is_test], len(train or ()))
        )
    if time := find_times(test):
        timestamp[is_test] = read_times(time).seconds
    # A pair may be tested several times, as in several contexts. Each row is then one of its own.
    context = {"occurrence": _occurrences(user, item)}
    labels = {"occurrence": list(map(str, range(context["occurrence"].max() + 1)))}
    rows = Interactions(user, item, values, timestamp, context)
    is_log = _filled(test.find("rating")) is None
    dataset = EncodedDataset(rows, users, items, scale, is_log, labels)
    if train is None:  # the test rows then give the scale and the threshold, and hide no item
        is_train, settings = is_test, settings.model_copy(update={"repeats": True})
    else:
        is_train = ~is_test
    holdout = Holdout(dataset, Split(), Partition(is_train, is_test, np.zeros(len(user), bool)))
    data = TrainingData(replace(dataset, ratings=rows.take(is_train)))
    return TestSet(holdout, TrainedModel.of(Scorer(), Recommender(solver=""), data), settings)


def _judge_predictions(table: Table, test: TestSet) -> Statistics:
    dataset, rows = test.holdout.dataset, test.holdout.test
    prediction, score = (_filled(table.named(name)) for name in ("prediction", "score"))
    ordering = score or prediction
    if dataset.is_log or ordering is None:
        raise LensfmError("predictions need values, and test rows with a rating column")
    given = pd.DataFrame(
        {
            "user": _rows_in(table, "user", dataset.users),
            "item": _rows_in(table, "item", dataset.items),
        }
    )
    wanted = pd.DataFrame({"user": rows.user, "item": rows.item})
    # The rows of a pair that is tested several times are matched in order.
    given, wanted = (
        pd.MultiIndex.from_frame(each.assign(nth=each.groupby(["user", "item"]).cumcount()))
        for each in (given, wanted)
    )
    position = given.get_indexer(wanted)
    if len(missing := np.flatnonzero(position == UNKNOWN)):
        user, item = (
            dataset.users.ids[rows.user[missing[0]]],
            dataset.items.ids[rows.item[missing[0]]],
        )
        raise LensfmError(
            f"{len(missing):,} test rows have no prediction, such as user {user!r}, item {item!r}"
        )
    found = {}
    if prediction:
        found = test.judge_predictions(
            likelihood_of(dataset), read_numbers(prediction)[position].clip(*test.scale)
        )
    return found | test.in_order_of(read_numbers(ordering)[position]).metrics(test.settings.cutoffs)


def _check_spelling(table: Table, side: str, known: Entities) -> None:
    """Refuse lists whose ids are none of those known, or differ from them by leading zeros."""
    listed = set(read_ids(table.require(side))[1])
    by_digits = {each.lstrip("0"): each for each in known.ids}
    for each in sorted(listed.difference(known.ids)):
        if other := by_digits.get(each.lstrip("0")):
            raise LensfmError(f"results has the {side} {each!r} for {other!r}; ids are text")
    if listed.isdisjoint(known.ids):
        raise LensfmError(f"results has none of the {side}s of test or train; ids are text")


def _read_lists(table: Table, test: TestSet) -> Csr:
    """Return each test user's listed items, with their scores. Other items get numbers too."""
    dataset = test.holdout.dataset
    rank, score = (_filled(table.named(name)) for name in ("rank", "score"))
    if not (column := rank or score):
        raise LensfmError("results needs a column `prediction`, or lists with `rank` or `score`")
    for side, known in (("user", dataset.users), ("item", dataset.items)):
        _check_spelling(table, side, known)
    codes, ids = read_ids(table.require("item"))
    item = dataset.items.rows_of(ids)
    item[item == UNKNOWN] = len(dataset.items) + np.arange(np.count_nonzero(item == UNKNOWN))
    # Only the order of the scores counts, and their places in it lose nothing as float32.
    places = np.unique(read_numbers(column) * (-1 if rank else 1), return_inverse=True)[1]
    scores = (places.astype(np.int32) + np.float32(1).view(np.int32)).view(np.float32)
    rows = Interactions(_rows_in(table, "user", dataset.users), item[codes], scores)
    rows = rows.take(np.isin(rows.user, test.model_rows))
    if not len(rows):
        raise LensfmError("results has no list for any test user")
    rows = rows.one_per_pair(is_log=True)
    if not test.settings.repeats:
        rows = rows.take(~test.is_seen(rows.user, rows.item))
    histories = Histories.by_user(rows, len(dataset.users)).take(test.model_rows)
    return replace(histories.items, data=histories.values)


def _judge_lists(table: Table, test: TestSet) -> Statistics:
    """Judge each list as a catalogue of its own, whose columns are the list's positions."""
    lists, n_items = _read_lists(table, test), len(test.holdout.dataset.items)
    if not test.n_relevant.any():
        raise LensfmError("test has no relevant row whose pair is not also in train")
    length = max(test.settings.cutoffs.values())
    width, parts, is_short = max(length, int(lists.sizes.max())), [], False
    for part in query_batches(len(test.catalog_users), width):
        users = test.catalog_users[part]
        own, relevant = lists.take(users), test.relevant.take(users)
        row = own.entry_rows.astype(np.int64)
        column = np.arange(len(row)) - own.indptr[row]
        scores = np.full((len(users), width), -np.inf, np.float32)
        items = np.full((len(users), width), UNKNOWN)
        scores[row, column] = own.data
        items[row, column] = np.where(own.indices < n_items, own.indices, UNKNOWN)
        relevant_keys = (relevant.entry_rows.astype(np.int64) << 32) + relevant.indices
        is_hit = find(relevant_keys, (row << 32) + own.indices) != UNKNOWN
        top, top_scores = top_k(scores, length)
        hits, top_items = Csr(own.indptr, column).keep(is_hit), np.take_along_axis(items, top, 1)
        parts.append(test.judge_lists(users, scores, hits, top_items, top_scores))
        if test.settings.repeats:
            is_own = test.is_seen(test.model_rows[users][row], own.indices)
            repeats = Csr(own.indptr, column).keep(is_own)
            parts[-1] |= test.judge_discoveries(users, scores, hits, repeats)
            lacks_others = (own.sizes - repeats.sizes < length) & (own.sizes < n_items)
            is_short |= bool(np.any(lacks_others & (repeats.sizes > 0)))
    # Discovery is judged on k items that are new to the user, which a list of k may not hold.
    statistics = test.for_all_users(parts)
    return {name: own for name, own in statistics.items() if not (is_short and "discovery" in name)}
