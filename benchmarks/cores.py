"""The speed-up on more cores than the machine has, by scheduling tasks that one thread timed."""

import heapq
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils

from benchmarks.common import DEFAULTS, Row, Task, best_time, options
from benchmarks.datasets import given
from benchmarks.projects import project_on
from lensfm.core import threads
from lensfm.core.jit import intrinsic
from lensfm.core.project import SOURCES
from lensfm.data.splits import Split
from lensfm.experiments.jobs import read_features
from lensfm.features.holdout import Holdout
from lensfm.models.softmax.kernels.step import STAGES, run_task
from lensfm.models.softmax.training import SoftmaxTrainer

WORKERS = (2, 8, 16)
# Fewer epochs than the defaults make the run short, and the share outside the epochs larger.
ENTRIES = {
    "rank_fm": DEFAULTS["rank_fm"] | {"epochs": 6},
    "ease": DEFAULTS["ease"],
    "ials": DEFAULTS["ials"] | {"regularization": 1},
    "bayes_fm": DEFAULTS["bayes_fm"] | {"epochs": 50},
}


@intrinsic
def _cycles(_typing: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(64), [])
        counter = cgutils.get_or_insert_function(builder.module, kind, "llvm.readcyclecounter")
        return builder.call(counter, [])

    return numba.int64(), generate


@numba.njit(error_model="numpy", fastmath={"contract"})
def _time_step(step: Any, learned: Any, space: Any, cycles: Any) -> None:
    """Take a step of the softmax FM in as many parts as `cycles` has columns, and time each."""
    for stage in range(STAGES):
        for part in range(cycles.shape[1]):
            start = _cycles()
            run_task(stage, part, cycles.shape[1], step, learned, space)
            cycles[stage, part] = _cycles() - start


def makespan(tasks: Sequence[float], workers: int) -> float:
    """Return when the last task ends, if each goes in turn to the worker that is free first."""
    ends = [0.0] * workers
    for seconds in tasks:
        heapq.heapreplace(ends, ends[0] + seconds)
    return max(ends)


def record(work: Callable[[], Any]) -> tuple[float, list[list[float]]]:
    """Run on one thread, and return the seconds outside parallel regions, and each one's tasks."""
    regions: list[list[float]] = []
    real_map, depth = threads.parallel_map, 0

    def timed_map(function: Callable[[Any], Any], pieces: Sequence[Any]) -> list[Any]:
        nonlocal depth
        if depth:  # as on the pool, a nested region is serial
            return [function(piece) for piece in pieces]
        depth, results, clock = 1, [], [time.perf_counter()]
        for piece in pieces:
            results.append(function(piece))
            clock.append(time.perf_counter())
        depth = 0
        regions.append(np.diff(clock).tolist())
        return results

    def timed_steps(trainer: SoftmaxTrainer, steps: list[Any], _: int) -> None:
        space, cycles = trainer.workspace(steps), np.zeros((STAGES, max(WORKERS)))
        for step in steps:
            start = time.perf_counter()
            _time_step(step, trainer.learned, space, cycles)
            regions.extend((cycles * (time.perf_counter() - start) / cycles.sum()).tolist())

    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, NUMBA_NUM_THREADS=str(max(WORKERS))))
        stack.enter_context(threads.serial_blas())
        stack.enter_context(patch.object(SoftmaxTrainer, "run_steps", timed_steps))
        for name, module in list(sys.modules.items()):
            if name.startswith("lensfm.") and getattr(module, "parallel_map", None) is real_map:
                stack.enter_context(patch.object(module, "parallel_map", timed_map))
        total = best_time(work, 1)
    return total - sum(map(sum, regions)), regions


def _row(job: str, work: Callable[[], Any]) -> Row:
    on_all = best_time(work, 1)
    with threads.one_thread(), threads.serial_blas():
        on_one = best_time(work, 1)
    serial, regions = record(work)
    row = {"Job": job, "One thread": f"{on_one:.2f} s", "Measured": f"{on_one / on_all:.1f}x"}
    for workers in WORKERS:
        seconds = serial + sum(makespan(tasks, workers) for tasks in regions)
        row[f"Simulated on {workers}"] = f"{on_one / seconds:.1f}x"
    print(row, f"serial {serial:.2f}", flush=True)
    return row


def core_rows() -> Iterator[Row]:
    small = Task.of("ml-100k", Split())
    for entry in ENTRIES.values():  # so that no import and no compilation is timed
        small.measure(small.fit(entry), "catalog_ndcg_at_k")
    record(lambda: small.fit(ENTRIES["rank_fm"]))
    tasks = {"ml-1m": Task.of("ml-1m", Split())}
    if options().data:
        source = project_on(given("gowalla", "train", "test")) / SOURCES / "own"
        tasks["Gowalla"] = Task(Holdout.of(read_features(source), Split(method="given")))
    for name, task in tasks.items():
        for model, entry in ENTRIES.items():
            if model != "bayes_fm" or not task.training.is_log:
                yield _row(f"Fit `{model}`, {name}", lambda t=task, e=entry: t.fit(e))
        fitted = task.fit(ENTRIES["ials"])
        yield _row(
            f"Evaluate `ials`, {name}", lambda t=task, m=fitted: t.measure(m, "catalog_ndcg_at_k")
        )
