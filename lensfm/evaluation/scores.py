"""One model's results on disk: all that reports and comparisons need."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lensfm.core.bundle import fields_of, read_bundle, write_bundle
from lensfm.core.errors import LensfmError
from lensfm.evaluation import diagnostics
from lensfm.evaluation.metrics import METRICS, Statistics, default_metric, value_of
from lensfm.evaluation.predictions import Predictions
from lensfm.features.holdout import Holdout
from lensfm.interface.metric import Needs

INDEX = "scores.json"


@dataclass(frozen=True)
class Scores:
    model: str
    summary: dict[str, Any]  # its entry in metrics/summary.json
    per_user: Statistics = field(default_factory=dict)
    test_rows: str = ""  # a hash: results can be paired only where it is equal
    # What else the metrics depend on: the cut-offs, the threshold and so on.
    protocol: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)
    charts: dict[str, Any] = field(default_factory=dict)
    samples: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def values_of(statistics: Statistics) -> dict[str, float]:
    """Return the rounded value of each metric that has one."""
    values = {name: value_of(name, each) for name, each in statistics.items()}
    return {name: round(value, 6) for name, value in values.items() if value is not None}


def summarise(found: Predictions, statistics: Statistics) -> dict[str, float]:
    """Return the metrics' values, and the counts of the rows and users that were special cases."""
    test = found.test
    if not test.has_lists:
        return values_of(statistics) | {"test_rows": len(test.rows)}
    new_user, new_item = (counts == 0 for counts in diagnostics.training_counts(found))
    counts = {
        "test_rows": len(test.rows),
        "new_user_rows": new_user.sum(),
        "new_item_rows": new_item.sum(),
        "new_user_or_item_rows": (new_user | new_item).sum(),
        "fallback_users": found.is_fallback.sum(),
        "fallback_rows": found.is_fallback[test.user].sum(),
        "catalog_users": len(test.catalog_users),
        "catalog_users_left_out": (test.n_relevant[test.catalog_users] == 0).sum(),
    }
    for name, metric in METRICS.items():
        if metric.needs is Needs.SCORES and name in statistics:
            counts[f"{name}_users_left_out"] = (~metric.is_counted(statistics[name])).sum()
    values = values_of(statistics) | {"catalog_coverage": round(found.catalog.coverage, 6)}
    return values | {name: int(counts[name]) for name in sorted(counts)}


def _notes(found: Predictions) -> list[str]:
    test, notes = found.test, []
    if not test.has_lists:
        return []
    if not test.has_ratings:
        reason = "the data is an event log" if test.is_log else "all training ratings are equal"
        notes.append(f"RMSE, MAE and the NDCG of each user's test items are absent: {reason}")
    if not test.n_relevant.any():
        also = "" if test.settings.repeats else ", and an item that is new to its user"
        needs = f"a rating of {test.threshold:g} or more{also}"
        notes.append(f"no test row is relevant: it needs {needs}")
    if len(test.catalog_users) < len(test.model_rows):
        notes.append(
            f"the catalogue metrics are of a sample of {len(test.catalog_users):,} "
            f"of the {len(test.model_rows):,} test users"
        )
    return notes


def score_model(name: str, found: Predictions) -> Scores:
    """Compute everything that is kept of one model's evaluation."""
    test, statistics = found.test, found.statistics()
    summary = summarise(found, statistics)
    if found.graded and (chance := values_of(found.graded.metrics({}, at_random=True))):
        summary["ndcg_random"] = chance["ndcg"]
    protocol = {
        "cutoffs": test.settings.cutoffs,
        "threshold": test.threshold,
        "repeats": test.settings.repeats,
        "recall_denominator": test.settings.recall_denominator,
        "catalog_users": len(test.catalog_users),
    }
    return Scores(
        name,
        summary,
        statistics,
        fingerprint(test.holdout),
        protocol,
        found.model.training | {"curve_metric": default_metric(found.model.likelihood)},
        diagnostics.breakdowns(found),
        diagnostics.sample_lists(found) if test.has_lists else [],
        _notes(found),
    )


def write_scores(scores: Scores, folder: Path) -> None:
    write_bundle(folder / INDEX, fields_of(scores))


def read_scores(folder: Path) -> Scores:
    saved = read_bundle(folder / INDEX)
    if not saved.keys() >= (names := Scores.__dataclass_fields__.keys()):
        raise LensfmError("its scores are those of another version of lensfm")
    return Scores(**{name: saved[name] for name in names})


def fingerprint(holdout: Holdout) -> str:
    """Hash the test rows by their ids, whatever else the tables list."""
    rows, dataset = holdout.test, holdout.dataset
    digest = hashlib.sha256(rows.value.tobytes())
    for entities, own in ((dataset.users, rows.user), (dataset.items, rows.item)):
        present = np.bincount(own) > 0
        ids = [entities.ids[row] for row in np.flatnonzero(present).tolist()]
        digest.update(json.dumps(ids).encode())
        digest.update(np.cumsum(present, dtype=np.int32)[own].tobytes())
    return digest.hexdigest()
