"""Scratch projects, in which commands are run as a user would run them."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from benchmarks.common import SCRATCH, Row, options
from lensfm.core.project import SOURCES


def call(folder: Path, *words: str | Path, **environment: str) -> str:
    """Run a command, and return what it printed."""
    done = subprocess.run(
        words, cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    if done.returncode:
        print(done.stderr)
    done.check_returncode()
    return done.stdout


def set_param(project: Path, key: str, value: object) -> None:
    params = node = yaml.safe_load((project / "params.yaml").read_text())
    *parents, last = key.split(".")
    for parent in parents:
        node = node[parent]
    node[last] = value
    (project / "params.yaml").write_text(yaml.safe_dump(params, sort_keys=False))


def new_project(name: str, **environment: str) -> Path:
    project = Path(tempfile.mkdtemp(dir=SCRATCH.name))
    call(project, "lensfm", "init", ".", **environment)
    set_param(project, "dataset", name)
    if name == "ml-1m" and options().ml_1m:
        source = project / SOURCES / name
        shutil.copytree(options().ml_1m, source, dirs_exist_ok=True)
        descriptor = yaml.safe_load((source / "dataset.yaml").read_text())
        descriptor |= {"release": None, "attributes": {"occupation": "category", "zip": "ignore"}}
        (source / "dataset.yaml").write_text(yaml.safe_dump(descriptor))
    return project


def project_on(data: str | Mapping[str, Any], keys: Row | None = None, **params: Any) -> Path:
    """Make a project on a MovieLens release, or on DataFrames with these keys of dataset.yaml."""
    project = new_project(data if isinstance(data, str) else "own")
    source = project / SOURCES / (data if isinstance(data, str) else "own")
    if not isinstance(data, str):
        source.mkdir()
        for name, table in data.items():
            table.to_csv(source / f"{name}.csv", index=False)
        (source / "dataset.yaml").write_text(yaml.safe_dump(keys or {}))
    for name, value in params.items():
        set_param(project, name, json.loads(json.dumps(value)))  # so that YAML has no anchors
    return project


def results_of(project: Path) -> dict[str, dict[str, float]]:
    """Run `dvc repro`, and return the metrics of each model and baseline."""
    call(project, "dvc", "repro")
    results = json.loads((project / "metrics/intervals.json").read_text())
    rows = results["models"] | results["baselines"]
    return {name: {metric: e["value"] for metric, e in own.items()} for name, own in rows.items()}


def reproduced(project: Path, metric: str) -> dict[str, float]:
    found = {name: own[metric] for name, own in results_of(project).items() if metric in own}
    print(found, flush=True)
    return found
