"""How a script in stages/ runs."""

import sys
from collections.abc import Callable

from lensfm.core.command import as_command
from lensfm.core.project import Project


def run(stage: Callable[..., None]) -> None:
    """Run a stage on the project in the working folder, and on the model that the command names."""
    model = [" ".join(sys.argv[1:])] if sys.argv[1:] else []  # so that a name with a space is seen
    with as_command():
        stage(Project.find(), *model)
