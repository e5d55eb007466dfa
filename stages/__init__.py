"""One thin script for each stage of dvc.yaml: read params, call the library, write outputs."""

import gc
import os
import sys
from collections.abc import Callable

from lensfm.core.errors import as_command
from lensfm.core.project import Project


class _WithoutPandas:
    """pyarrow imports pandas whenever it can. A stage that wants it imports it before `run`."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("import pandas at the top of the stage's script", name=name)


def run(stage: Callable[..., None]) -> None:
    """Starting and ending a process is most of a small stage's time, so both are kept short."""
    sys.meta_path.insert(0, _WithoutPandas)
    gc.set_threshold(200_000)
    with as_command():
        model = [" ".join(sys.argv[1:])] if sys.argv[1:] else []  # so a name with a space is seen
        stage(Project(), *model)
        sys.stdout.flush()
    os._exit(0)
