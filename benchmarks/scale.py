"""`make scale`: each stage's time and peak memory on generated ratings, for docs/scale.md."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.commands import call, new_project
from benchmarks.common import DEFAULTS, Row, wanted, write_table
from lensfm.core.project import SOURCES

# (ratings, users, items) of ml-1m, ml-10m and ml-32m.
SHAPES = {
    "1M": (1_000_209, 6_040, 3_706),
    "10M": (10_000_054, 69_878, 10_677),
    "32M": (32_000_204, 200_948, 87_585),
}
STAGES = ["download", "prepare", "features", "split"]
STAGES += [f"{stage} {model}" for stage in ("train", "evaluate") for model in DEFAULTS] + ["report"]
# In a process of its own, since a child's peak memory starts from its parent's.
WRITE = """
import lensfm, pyarrow, pyarrow.csv
for name, table in zip(("ratings", "items", "users"), lensfm.generate{}):
    pyarrow.csv.write_csv(pyarrow.Table.from_pandas(table), name + ".csv")
"""


def run_stage(project: Path, stage: str) -> tuple[float, float]:
    """Seconds, and gigabytes."""
    name, *model = stage.split()
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", f"stages.{name}", *model], cwd=project)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{stage} failed")
    return time.perf_counter() - start, usage.ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e9 / 1024
    )


if __name__ == "__main__":
    rows: dict[str, Row] = {stage: {"Stage": stage} for stage in STAGES}
    for size in filter(wanted, SHAPES):
        project = new_project("generated")
        (project / SOURCES / "generated").mkdir()
        call(project / SOURCES / "generated", sys.executable, "-c", WRITE.format(SHAPES[size]))
        for stage in STAGES:
            seconds, memory = run_stage(project, stage)
            rows[stage] |= {f"{size}: s": f"{seconds:.1f}", f"{size}: GB": f"{memory:.1f}"}
            print(size, stage, f"{seconds:.1f} s, {memory:.1f} GB", flush=True)
        shutil.rmtree(project)
    write_table("scale.md", "stages", list(rows.values())[1:])
