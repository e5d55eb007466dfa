"""The benchmarks' data and splits, the calls to peers, and the tables that they write."""

import argparse
import json
import logging
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import log_loss

from lensfm.core.arrays import Array
from lensfm.core.formatting import as_markdown, by_column
from lensfm.core.project import SOURCES, Project
from lensfm.core.threads import thread_count
from lensfm.data.descriptor import read_descriptor
from lensfm.data.interactions import Interactions
from lensfm.data.source import read_source
from lensfm.data.splits import Partition, Split
from lensfm.evaluation.predictions import Predictions
from lensfm.evaluation.settings import Evaluation
from lensfm.evaluation.testset import TestSet
from lensfm.experiments.jobs import read_features
from lensfm.features.encoded import EncodedDataset, encode
from lensfm.features.export import export_split
from lensfm.features.holdout import Holdout
from lensfm.features.matrix import build_matrix
from lensfm.interface.trained import TrainedModel
from lensfm.interface.training_data import TrainingData
from lensfm.models.fitting.training import train
from lensfm.models.registry import parse_entry

ROOT = Path(__file__).parents[1]
SCRATCH = tempfile.TemporaryDirectory()
IDS = ["user", "item"]
ATTRIBUTES = [*IDS, "user_attributes", "item_attributes"]
MYFM_FEATURES = [*ATTRIBUTES, "history", "audience", "day"]
DEFAULTS = Project(ROOT).params["models"]
U1 = Split(method="fold", shuffle=False)
LIKED = 4.0
RANKING_PEERS = ("ease", "lightfm", "sasrec")  # which have an environment of their own

Row = dict[str, Any]


@cache
def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--peers", type=Path, help="the peers' virtual environment")
    parser.add_argument("--ml-1m", type=Path, help="a folder with ml-1m's .dat files")
    parser.add_argument("--data", type=Path, help="a folder with the other public datasets")
    parser.add_argument("--only", default="", help="a pattern for the tables to run")
    return parser.parse_args()


@cache
def dataset(name: str) -> EncodedDataset:
    if name == "ml-1m" and options().ml_1m:
        return encode(read_source(options().ml_1m, read_descriptor(ROOT / SOURCES / name)))
    return read_features(ROOT / SOURCES / name)


@dataclass(frozen=True, eq=False)
class Task:
    """One split of one dataset, on which lensfm and its peers are fitted and measured."""

    holdout: Holdout

    @staticmethod
    def of(name: str, split: Split) -> "Task":
        return Task(Holdout.of(dataset(name), split))

    @staticmethod
    def with_test_rows(features: EncodedDataset, test: Array) -> "Task":
        return Task(Holdout(features, Split(), Partition(~test, test, np.zeros_like(test))))

    @staticmethod
    def tenth(name: str) -> "Task":
        """Return the 90/10 split on which myFM's result on ml-1m was published."""
        order = np.arange(len(dataset(name).ratings))
        np.random.RandomState(0).shuffle(order)
        return Task.with_test_rows(
            dataset(name), np.isin(np.arange(len(order)), order[: -(-len(order) // 10)])
        )

    @cached_property
    def training(self) -> EncodedDataset:
        return self.holdout.training()

    @cached_property
    def test_rows(self) -> Interactions:
        own = self.training
        return self.holdout.dataset.renumber(self.holdout.test, own.users, own.items, own.contexts)

    @property
    def validation(self) -> "Task":
        return Task(Holdout.for_validation(self.training, self.holdout.split, 0.15))

    def fit(self, entry: Mapping[str, Any]) -> TrainedModel:
        fresh = replace(self.training)  # so that nothing computed by an earlier fit is reused
        return train(parse_entry(dict(entry)), TrainingData(fresh, self.holdout.split))

    @property
    def threshold(self) -> float:
        return 0.0 if self.training.is_log else LIKED

    def measure(self, model: TrainedModel, metric: str = "rmse") -> float:
        test = TestSet(self.holdout, model, Evaluation(relevance_threshold=self.threshold))
        return Predictions(model, test).value(metric) or 0.0

    def measure_peer(self, output: Array) -> float:
        """Return the log loss or RMSE of predictions, or the NDCG of each user's top 10."""
        rows = self.test_rows
        if self.training.has_labels:
            return float(log_loss(rows.value, output))
        if output.ndim == 1:
            known = np.nan_to_num(output, nan=self.training.ratings.value.mean())
            return float(np.sqrt(np.mean((known.clip(*self.training.scale) - rows.value) ** 2)))
        liked = rows.take(rows.value >= self.threshold)
        discounts = 1 / np.log2(np.arange(2, 12))
        _, user, counts = np.unique(liked.user, return_inverse=True, return_counts=True)
        gains = np.bincount(user, (output[liked.user] == liked.item[:, None]) @ discounts)
        return float(np.mean(gains / np.cumsum(discounts)[counts.clip(max=10) - 1]))

    @cached_property
    def for_peers(self) -> Path:
        folder = Path(tempfile.mkdtemp(dir=SCRATCH.name))
        export_split(self.holdout, [*IDS, "genres"], folder / "export")
        matrix = build_matrix(self.training, MYFM_FEATURES)
        blocks = sorted(matrix.blocks.values(), key=lambda block: block.name != "day")
        arrays: dict[str, Any] = {
            "export": str(folder / "export"),
            "scale": self.training.scale,
            "threshold": LIKED,
            "shape": [matrix.blocks[side].size + 1 for side in IDS],
            "group_sizes": [len(group.labels) for block in blocks for group in block.groups],
        }
        for part, ratings in (("train", self.training.ratings), ("test", self.test_rows)):
            arrays[f"{part}_rating"] = ratings.value
            for name, block in matrix.at(ratings).blocks.items():
                arrays[f"{part}_{name}"] = block.rows % (block.size + 1)
                for each in ("data", "indices", "indptr", "shape"):
                    arrays[f"{name}_{each}"] = getattr(block.table, each)
        np.savez(folder / "data.npz", **arrays)
        return folder / "data.npz"

    @cached_property
    def for_ranking_peers(self) -> Path:
        """The training rows in each user's time order, and the items' attributes."""
        path, own = Path(tempfile.mkdtemp(dir=SCRATCH.name), "data.npz"), self.training
        rows = own.ratings.take(own.ratings.user_time_order())
        attributes = build_matrix(own, ["user", "item_attributes"]).blocks["item"].table[:-1]
        arrays = {"train_user": rows.user, "train_item": rows.item, "train_rating": rows.value}
        shape = len(own.users), len(own.items)
        np.savez(
            path, **arrays, shape=shape, threshold=self.threshold, attributes=attributes.toarray()
        )
        return path

    @cached_property
    def for_click_peers(self) -> Path:
        """The one-hot rows as CSR matrices, and in libFFM's format with a field for each group."""
        path = Path(tempfile.mkdtemp(dir=SCRATCH.name), "data.npz")
        matrix = build_matrix(self.training, [*ATTRIBUTES, "context"])
        sizes = [len(group.labels) for block in matrix.blocks.values() for group in block.groups]
        field = np.repeat(np.arange(len(sizes)), sizes)
        arrays: dict[str, Any] = {"folder": str(path.parent), "group_sizes": sizes}
        for part, rows in (("train", self.training.ratings), ("test", self.test_rows)):
            flat = matrix.at(rows).to_csr()
            arrays[f"{part}_label"] = rows.value
            for each in ("data", "indices", "indptr", "shape"):
                arrays[f"{part}_{each}"] = getattr(flat, each)
            entries = zip(flat.indices.tolist(), flat.data.tolist(), strict=True)
            words = [f"{field[column]}:{column}:{value:.3g}" for column, value in entries]
            spans = zip(rows.value, pairwise(flat.indptr), strict=True)
            lines = (f"{y:g} {' '.join(words[first:end])}\n" for y, (first, end) in spans)
            path.with_name(f"{part}.ffm").write_text("".join(lines))
        np.savez(path, **arrays)
        return path

    @cache  # noqa: B019
    def peer(self, name: str, threads: int = 1, **settings: Any) -> tuple[float, float] | None:
        """Return (seconds, accuracy), or None if the peer is missing or fails."""
        ranks = name in RANKING_PEERS
        if self.training.has_labels:
            data = self.for_click_peers
        else:
            data = self.for_ranking_peers if ranks else self.for_peers
        result = data.with_name("result.npz")
        words = [name, data, result, json.dumps(settings | {"threads": threads})]
        command = [
            f"{options().peers}{'-ranking' * ranks}/bin/python",
            ROOT / "benchmarks/peers.py",
            *words,
        ]
        environment = os.environ | {"OMP_NUM_THREADS": str(threads), "USER": "lensfm"}
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
        if done.returncode:
            print(f"{name} is missing: {done.stderr.strip().splitlines()[-1:]}", file=sys.stderr)
            return None
        with np.load(result) as saved:
            return float(saved["seconds"]), self.measure_peer(saved["output"])


def best_time(work: Callable[[], Any], repeats: int) -> float:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def machine() -> str:
    info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    name = re.search(r"model name\s*: (.*)", info)
    vectors = " with AVX-512" if "avx512f" in info else ""
    processor = name[1] if name else platform.processor()
    return f"{thread_count()} cores of {processor}{vectors}, Python {platform.python_version()}"


def wanted(name: str) -> bool:
    return bool(re.search(options().only, name))


def write_tables(page: str, tables: Mapping[str, Callable[[], Iterable[Row]]]) -> None:
    logging.disable(logging.WARNING)
    for name in filter(wanted, tables):
        write_table(page, name, list(tables[name]()))


def write_table(page: str, name: str, rows: Sequence[Row]) -> None:
    """Put the rows between the page's two `<!-- name -->` marks."""
    columns = by_column(rows).items()
    table = as_markdown(
        {key: ["" if cell is None else cell for cell in cells] for key, cells in columns}
    )
    print(table, flush=True)
    path, mark = ROOT / "docs" / page, f"<!-- {name} -->"
    before, _, after = path.read_text().split(mark)
    path.write_text(f"{before}{mark}\n{table}{mark}{after}")
