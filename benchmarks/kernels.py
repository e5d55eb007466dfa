"""How near each kernel comes to the machine's limits, on one thread."""

import time
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from benchmarks.common import IDS, Row, Task, best_time
from lensfm.core.threads import one_thread, serial_blas
from lensfm.features.matrix import build_matrix
from lensfm.interface.training_data import TrainingData
from lensfm.models.registry import parse_entry
from lensfm.topn.lists import recommend
from lensfm.topn.ranking import Candidates

RANK = 32
ROW_BYTES = 4 * RANK


def kernel_rows() -> Iterator[Row]:
    task = Task.tenth("ml-1m")
    ratings = len(task.training.ratings)

    def epoch(solver: str, features: list[str]) -> float:
        entry: dict[str, Any] = {"solver": solver, "features": features, "rank": RANK, "epochs": 12}
        epochs = parse_entry(entry).run(TrainingData(task.training))
        return min(b - a for a, b in pairwise([time.perf_counter() for _ in epochs]))

    with one_thread(), serial_blas():
        square, cached = np.ones((1024, 1024), np.float32), np.ones(1 << 17, np.float32)
        limits = {
            "GFLOP/s": 2 * 1024**3 / best_time(lambda: square @ square, 20),
            "GB/s": 2 * cached.nbytes / best_time(lambda: np.negative(cached, out=cached), 2000),
        }
        model = task.fit({"solver": "ials", "features": IDS, "rank": RANK})
        users, items = len(model.users), len(model.items)
        size, genres = RANK + 1, build_matrix(task.training, [*IDS, "genres"]).nonzeros
        normal_equations = 2 * ratings * size * (size + 3) + (users + items) * size**3 / 3
        ranking = best_time(
            lambda: list(recommend(model, model.queries(np.arange(users)), 10, Candidates())), 10
        )
        for name, unit, work, seconds in (
            ("SGD, MF", "GB/s", 4 * ROW_BYTES * ratings, epoch("sgd", IDS)),
            ("SGD, FM with genres", "GB/s", 2 * ROW_BYTES * genres, epoch("sgd", [*IDS, "genres"])),
            ("SGD, SVD++", "GB/s", 9 * ROW_BYTES * ratings, epoch("sgd", [*IDS, "history"])),
            # For each side, a rating's row is read, written transposed, and read in two passes.
            ("Gibbs", "GB/s", 8 * ROW_BYTES * ratings, epoch("gibbs", IDS)),
            ("ALS", "GFLOP/s", normal_equations, epoch("als", IDS)),
            ("Top 10", "GFLOP/s", 2 * size * users * items, ranking),
        ):
            rate, limit = work / seconds, limits[unit]
            reached = {"Reached": f"{rate / 1e9:.0f} {unit}", "Limit": f"{limit / 1e9:.0f} {unit}"}
            yield (
                {"Kernel": name, "A pass": f"{seconds * 1e3:.1f} ms"}
                | reached
                | {"Share": f"{rate / limit:.0%}"}
            )
