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
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from lensfm.evaluation.evidence import Evaluation, Evidence
from lensfm.model.fitted import Fitted
from lensfm.serving.export import export_matrices
from lensfm.solvers import parse_entry
from lensfm.solvers.training import train

from lensfm.core.arrays import Array, Ratings
from lensfm.core.formatting import by_column
from lensfm.core.project import SOURCES, Project
from lensfm.core.threads import thread_count
from lensfm.data.descriptor import read_descriptor
from lensfm.data.source import read_source
from lensfm.data.splits import Split, held_out
from lensfm.evaluation.metrics import METRICS, value_of
from lensfm.experiments.jobs import read_features
from lensfm.features.encoded import EncodedDataset, encode
from lensfm.features.matrix import build_matrix

ROOT = Path(__file__).parents[1]
SCRATCH = tempfile.TemporaryDirectory()
IDS = ["user", "item"]
ATTRIBUTES = [*IDS, "user_attributes", "item_attributes"]
MYFM_FEATURES = [*ATTRIBUTES, "history", "audience", "day"]
DEFAULTS = Project(ROOT).params["models"]
U1 = Split(method="fold", shuffle=False)
LIKED = 4.0

Row = dict[str, Any]


@cache
def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--peers", type=Path, help="the peers' virtual environment")
    parser.add_argument("--ml-1m", type=Path, help="a folder with ml-1m's .dat files")
    parser.add_argument("--only", default="", help="a pattern for the tables to run")
    return parser.parse_args()


@cache
def dataset(name: str) -> EncodedDataset:
    if name == "ml-1m" and options().ml_1m:
        return encode(read_source(options().ml_1m, read_descriptor(ROOT / SOURCES / name))).select()
    return read_features(ROOT / SOURCES / name)


@dataclass(frozen=True, eq=False)
class Task:
    features: EncodedDataset
    test: Array
    split: Split = U1

    @staticmethod
    def of(name: str, split: Split) -> "Task":
        return Task(dataset(name), held_out(dataset(name).ratings, split), split)

    @staticmethod
    def tenth(name: str) -> "Task":
        """The 90/10 split on which myFM's result on ml-1m was published."""
        order = np.arange(len(dataset(name).ratings))
        np.random.RandomState(0).shuffle(order)
        test = np.isin(np.arange(len(order)), order[: -(-len(order) // 10)])
        return Task(dataset(name), test, Split())

    @cached_property
    def training(self) -> EncodedDataset:
        return self.features.select(~self.test)

    @cached_property
    def test_rows(self) -> Ratings:
        return self.features.ratings_for(self.training.users, self.training.items, self.test)

    @property
    def validation(self) -> "Task":
        split = self.split.for_validation(0.15)
        return Task(self.training, held_out(self.training.ratings, split), split)

    def fit(self, entry: Mapping[str, Any]) -> Fitted:
        own = self.training  # copied, so that nothing computed by an earlier fit is reused
        fresh = EncodedDataset(own.ratings, own.users, own.items, own.declared_scale)
        return train(fresh, parse_entry(dict(entry)), self.split)

    def measure(self, model: Fitted, metric: str = "rmse") -> float:
        evidence = Evidence(model, self.features, self.test, Evaluation(relevance_threshold=LIKED))
        return value_of(metric, METRICS[metric].terms(evidence)) or 0.0

    def measure_peer(self, output: Array) -> float:
        """RMSE of predictions, or catalogue NDCG of each user's top 10."""
        rows = self.test_rows
        if output.ndim == 1:
            known = np.nan_to_num(output, nan=self.training.ratings.value.mean())
            return float(np.sqrt(np.mean((known.clip(*self.training.scale) - rows.value) ** 2)))
        liked = rows.take(rows.value >= LIKED)
        discounts = 1 / np.log2(np.arange(2, 12))
        _, user, counts = np.unique(liked.user, return_inverse=True, return_counts=True)
        gains = np.bincount(user, (output[liked.user] == liked.item[:, None]) @ discounts)
        return float(np.mean(gains / np.cumsum(discounts)[counts.clip(max=10) - 1]))

    @cached_property
    def for_peers(self) -> Path:
        folder = Path(tempfile.mkdtemp(dir=SCRATCH.name))
        export_matrices(self.features, self.test, [*IDS, "genres"], folder / "export")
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

    @cache  # noqa: B019
    def peer(self, name: str, threads: int = 1, **settings: Any) -> tuple[float, float] | None:
        """(seconds, accuracy), or None if the peer is missing or fails."""
        result = self.for_peers.with_name("result.npz")
        words = [name, self.for_peers, result, json.dumps(settings | {"threads": threads})]
        command = [options().peers / "bin/python", ROOT / "benchmarks/peers.py", *words]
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
    columns = by_column(rows)

    def line(cells: Any) -> str:
        shown = ("" if c is None else f"{c:.4f}" if isinstance(c, float) else str(c) for c in cells)
        return "| " + " | ".join(shown) + " |\n"

    table = line(columns) + line(["---"] * len(columns))
    table += "".join(map(line, zip(*columns.values(), strict=True)))
    print(table, flush=True)
    path, mark = ROOT / "docs" / page, f"<!-- {name} -->"
    before, _, after = path.read_text().split(mark)
    path.write_text(f"{before}{mark}\n{table}{mark}{after}")
