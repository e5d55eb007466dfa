"""`lensfm refit`: a final model on all rows."""

import subprocess
import sys
from typing import Annotated

from typer import Argument, Exit


def refit(
    model: Annotated[
        str | None, Argument(help="A model in params.yaml. Default: recommend.model there.")
    ] = None,
) -> None:
    """Fit a model on all rows, test rows included, for the serving commands to use.

    \b
    lensfm refit
    git add final && dvc push
    """
    from lensfm.cli.answers import printing_notes
    from lensfm.core.project import FINAL_PIPELINE, Project
    from lensfm.pipeline.final import write_final_pipeline
    from lensfm.serving.current import default_model

    project = Project.find()
    with printing_notes() as notes:
        name = model or default_model(project, "recommend", notes)
    project.entry(name)
    write_final_pipeline(project, name)
    command = [sys.executable, "-m", "dvc", "repro", f"{FINAL_PIPELINE.as_posix()}:refit@{name}"]
    raise Exit(subprocess.run(command, cwd=project.root).returncode)
