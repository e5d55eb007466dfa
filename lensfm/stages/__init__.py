"""One thin script for each stage of dvc.yaml: read params, call the library, write outputs."""

import sys
from collections.abc import Callable

from lensfm.core.command import as_command, without_pandas
from lensfm.core.project import PLUGINS, Project


def run(stage: Callable[..., None]) -> None:
    """Run a stage on the project in the working folder, and on the model that the command names."""
    model = [" ".join(sys.argv[1:])] if sys.argv[1:] else []  # so that a name with a space is seen
    with as_command(), without_pandas(PLUGINS):
        stage(Project.find(), *model)
