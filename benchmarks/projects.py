"""Scratch projects, in which commands are run as a user would run them."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import yaml

from benchmarks.common import SCRATCH, options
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
