"""final/dvc.yaml: the second pipeline, whose stages fit final models on all rows.

It is a pipeline of its own so that `dvc repro` doesn't run it, while `dvc push` and `dvc pull`
carry its outputs. It lists only the models that were asked for, since DVC can't pull a stage that
never ran.
"""

import json

from lensfm.core.project import FINAL_PIPELINE, Project
from lensfm.core.settings import read_yaml
from lensfm.core.storage import write_text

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
      cmd: python -m stages.refit ${{item}}
      params: ["models.${{item}}", split]
      deps: [stages/refit.py, data/features, "data/checked/${{item}}.json", "${{code}}"]
      outs:
        - data/final/${{item}}: {{persist: true}}  # so that it is served until the new one is whole
"""


def write_final_pipeline(project: Project, *added: str) -> None:
    """List these models too, and drop any that params.yaml no longer has."""
    path = project.root / FINAL_PIPELINE
    listed = read_yaml(path)["stages"]["refit"]["foreach"] if path.exists() else []
    names = [name for name in project.models if name in (*added, *listed)]
    variables = read_yaml(project.root / "dvc.yaml")["vars"]
    code = next(each["code"] for each in variables if isinstance(each, dict) and "code" in each)
    write_text(path, PIPELINE.format(code=code, models=json.dumps(names)))
