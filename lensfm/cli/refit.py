"""`lensfm refit`: a final model on all rows, as a stage of a second DVC pipeline.

It is a pipeline of its own so that `dvc repro` doesn't run it, while `dvc push` and `dvc pull`
carry its outputs. It lists only the models that were asked for, since DVC can't pull a stage that
never ran.
"""

import json
import subprocess
import sys
from typing import Annotated

from typer import Argument, Exit

PIPELINE = """\
# Written by `lensfm refit`, which adds a model to the list each time it is asked for a new one.
vars:
  - ../params.yaml
  - code: {code}

stages:
  refit:
    foreach: {models}
    do:
      wdir: ..
      cmd: python -m lensfm.stages.refit ${{item}}
      params: ["models.${{item}}", split]
      deps: [data/features, "data/checked/${{item}}.json", "${{code}}"]
      outs: ["data/final/${{item}}"]
"""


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
    from lensfm.cli.models import Serving
    from lensfm.core.project import FINAL_PIPELINE, Project
    from lensfm.core.settings import read_yaml
    from lensfm.core.storage import write_text

    project = Project.find()
    name, path = model or project.section("recommend", Serving).model, project.root / FINAL_PIPELINE
    project.entry(name)
    listed = read_yaml(path)["stages"]["refit"]["foreach"] if path.exists() else []
    names = [each for each in project.models if each in (name, *listed)]
    code = read_yaml(project.root / "dvc.yaml")["vars"][0]["code"]
    write_text(path, PIPELINE.format(code=code, models=json.dumps(names)))
    command = [sys.executable, "-m", "dvc", "repro", f"{FINAL_PIPELINE.as_posix()}:refit@{name}"]
    raise Exit(subprocess.run(command, cwd=project.root).returncode)
