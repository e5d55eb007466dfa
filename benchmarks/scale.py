"""`make scale`: time and peak memory on generated ratings, for docs/scale.md."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import DEFAULTS, Row, write_tables
from benchmarks.projects import call, new_project, set_param
from benchmarks.serving import numpy_top_10
from lensfm.core.project import SOURCES

# (ratings, users, items) of ml-1m and ml-32m.
SHAPES = {"1M": (1_000_209, 6_040, 3_706), "32M": (32_000_204, 200_948, 87_585)}
SPARSE_JOBS = {
    (1_500_000, 4_000_000, 20_000): ["bayes_fm", "ials", "blend"],
    (1_000_000, 100_000, 500_000): ["rank_fm", "ease"],
}
GROWTH_EVENTS = (500_000, 1_000_000, 2_000_000, 4_000_000)
FIRST_STAGES = ["download", "prepare", "features", "split", "check"]
STAGES = [
    *FIRST_STAGES,
    *(f"{stage} {model}" for stage in ("train", "evaluate") for model in DEFAULTS),
    "baselines",
    "report",
]
# In a process of its own, since a child's peak memory starts from its parent's.
WRITE = """
import lensfm, pyarrow, pyarrow.csv
for name, table in zip(("ratings", "items", "users"), lensfm.generate{}):
    pyarrow.csv.write_csv(pyarrow.Table.from_pandas(table), name + ".csv")
"""


def measure(project: Path, *words: str) -> tuple[float, float]:
    """Run a module, and return its seconds and its peak gigabytes."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", *words], cwd=project)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(words)} failed")
    seconds = time.perf_counter() - start
    memory = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    print(*words, f"{seconds:.1f} s, {memory:.1f} GB", flush=True)
    return seconds, memory


def run_stage(project: Path, stage: str) -> tuple[float, float]:
    name, *model = stage.split()
    return measure(project, f"stages.{name}", *model)


def generated(shape: tuple[int, int, int]) -> Path:
    project = new_project("generated")
    (project / SOURCES / "generated").mkdir()
    call(project / SOURCES / "generated", sys.executable, "-c", WRITE.format(shape))
    return project


def stage_rows() -> Iterator[Row]:
    rows: dict[str, Row] = {stage: {"Stage": stage} for stage in [*STAGES, "All"]}
    for size, shape in SHAPES.items():
        project = generated(shape)
        figures = {stage: run_stage(project, stage) for stage in STAGES}
        times, peaks = zip(*figures.values(), strict=True)
        for stage, (seconds, memory) in (figures | {"All": (sum(times), max(peaks))}).items():
            rows[stage] |= {f"{size}: s": f"{seconds:.1f}", f"{size}: GB": f"{memory:.1f}"}
        shutil.rmtree(project)
    yield from list(rows.values())[1:]


def sparse_rows() -> Iterator[Row]:
    """Fit on many users or items with few ratings each, and list for a million users."""
    for shape, models in SPARSE_JOBS.items():
        project = generated(shape)
        (project / SOURCES / "generated/users.csv").unlink()
        set_param(project, "split.test_fraction", 0.001)
        set_param(project, "models.ials.regularization", 1.0)
        for stage in FIRST_STAGES:
            run_stage(project, stage)
        summary = json.loads((project / "data/prepared/summary.json").read_text())
        data = {
            "Ratings": f"{shape[0]:,}",
            "Users": f"{summary['users']:,}",
            "Items": f"{shape[2]:,}",
        }

        def row(job: str, seconds: float, memory: float | None, data: Row = data) -> Row:
            return (
                {"Job": job}
                | data
                | {"Seconds": f"{seconds:.0f}", "Peak GB": memory and f"{memory:.1f}"}
            )

        for model in models:
            figures = run_stage(project, f"train {model}")
            saved = sum(path.stat().st_size for path in (project / "data/models" / model).iterdir())
            yield row(f"Fit `{model}`", *figures) | {"Saved MB": f"{saved / 1e6:.0f}"}
        if "blend" in models:
            for model in ("ials", "blend"):
                command = f"recommend --all-users --model data/models/{model} --output top.parquet"
                figures = measure(project, "lensfm", *command.split())
                yield row(f"Top 10 for all users from `{model}`, to Parquet", *figures)
            job = "NumPy's product and partition at rank 62, scaled up from 20,000 users"
            yield row(job, numpy_top_10(summary["users"]), None)
        shutil.rmtree(project)


def growth_rows() -> Iterator[Row]:
    """Fit the next-item models on ever more users of one catalogue, with the epochs fixed."""
    for events in GROWTH_EVENTS:
        project, row = generated((events, events // 50, 3000)), {"Events": f"{events:,}"}
        set_param(project, "split.method", "last")
        set_param(project, "models.rank_fm.epochs", 2)
        for stage in FIRST_STAGES:
            run_stage(project, stage)
        for model in ("rank_fm", "ease"):
            seconds, memory = run_stage(project, f"train {model}")
            row |= {f"`{model}`: s": f"{seconds:.1f}", f"`{model}`: GB": f"{memory:.2f}"}
        shutil.rmtree(project)
        yield row


if __name__ == "__main__":
    write_tables("scale.md", {"stages": stage_rows, "sparse": sparse_rows, "growth": growth_rows})
