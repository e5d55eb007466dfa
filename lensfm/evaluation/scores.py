"""One model's results on disk: its predictions, and all that reports and comparisons need."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lensfm.core.arrays import Array, Ratings
from lensfm.core.storage import read_bundle, write_bundle
from lensfm.evaluation.diagnostics import diagnose
from lensfm.evaluation.evidence import Evaluation, Evidence
from lensfm.evaluation.metrics import measure, summarise
from lensfm.features.encoded import Features
from lensfm.model.fitted import Fitted

INDEX = "scores.json"


@dataclass(frozen=True)
class Scores:
    summary: dict[str, float]
    terms: dict[str, Array]
    test_rows: str  # a hash: results can be paired only where it is equal
    k: int
    threshold: float
    training: dict[str, Any]
    diagnostics: dict[str, Any]


def write_scores(
    model: Fitted, features: Features, test: Array, settings: Evaluation, folder: Path
) -> Scores:
    evidence = Evidence(model, features, test, settings)
    terms = measure(evidence)
    rows = features.ratings.take(test)
    scores = Scores(
        summarise(evidence, terms),
        terms,
        fingerprint(features, rows),
        settings.k,
        evidence.threshold,
        model.training,
        diagnose(evidence, float(features.ratings.value.mean(where=~test))),
    )
    write_bundle(folder / INDEX, scores)
    _write_predictions(features, rows, evidence, folder / "predictions.parquet")
    return scores


def read_scores(folder: Path) -> Scores:
    return Scores(**read_bundle(folder / INDEX))


def fingerprint(features: Features, rows: Ratings) -> str:
    """Of these ratings by their ids, whatever else the tables list."""
    digest = hashlib.sha256(rows.value.tobytes())
    for entities, own in ((features.users, rows.user), (features.items, rows.item)):
        present = np.bincount(own) > 0
        digest.update(
            json.dumps([entities.ids[row] for row in np.flatnonzero(present).tolist()]).encode()
        )
        digest.update(np.cumsum(present, dtype=np.int32)[own].tobytes())
    return digest.hexdigest()


def _write_predictions(features: Features, rows: Ratings, evidence: Evidence, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def ids(names: list[str], codes: Array) -> pa.Array:
        return pa.DictionaryArray.from_arrays(codes, pa.array(names))

    ranks_only = evidence.model.ranks_only
    columns = {
        "user": ids(features.users.ids, rows.user),
        "item": ids(features.items.ids, rows.item),
        "rating": rows.value,
        "score": evidence.score,
        "prediction": pa.nulls(len(rows), pa.float64()) if ranks_only else evidence.prediction,
    }
    # Without Arrow's schema, readers see the ids as plain text and not as categories.
    pq.write_table(
        pa.table(columns), path, store_schema=False, use_dictionary=["user", "item", "rating"]
    )
