"""A project's results at a git revision, a DVC experiment or in the workspace."""

import logging
import tempfile
from pathlib import Path
from typing import Any

import yaml

from lensfm.core.errors import LensfmError
from lensfm.core.project import PARAMS, SCORES, Project
from lensfm.core.settings import as_numbers
from lensfm.core.storage import ARRAYS
from lensfm.evaluation.scores import INDEX, Scores, read_scores
from lensfm.experiments.comparison import Results

log = logging.getLogger(__name__)

WORKSPACE = "workspace"


def _differ_from_lock(repo: Any) -> bool:
    """As when git has moved on, and DVC's files have not."""
    changes = [change for stage in repo.status(["evaluate"]).values() for change in stage]
    return any(
        "modified" in each.get("changed outs", {}).values()
        for each in changes
        if isinstance(each, dict)
    )


def read_results(project: Project, revision: str) -> Results:
    """With the params that dvc.lock says they came from, whatever params.yaml says by now."""
    from dvc.api import DVCFileSystem
    from dvc.exceptions import DvcException

    logging.getLogger("dvc").setLevel(logging.CRITICAL)
    try:
        files = DVCFileSystem(
            str(project.root.resolve()), rev=None if revision == WORKSPACE else revision
        )
        lock = yaml.safe_load(files.read_bytes("/dvc.lock"))
        params = lock["stages"]["report"]["params"][PARAMS.name]
        edited = yaml.safe_load(files.read_bytes(f"/{PARAMS}"))
    except (FileNotFoundError, KeyError):
        raise LensfmError(
            f"{revision} has no results; run `dvc repro` and commit dvc.lock"
        ) from None
    except DvcException as error:
        raise LensfmError(f"can't open {revision!r}: {error}") from None
    if as_numbers({key: edited.get(key) for key in params}) != as_numbers(params):
        log.warning("params.yaml in %s was changed after its last `dvc repro`", revision)
    if revision == WORKSPACE and _differ_from_lock(files.repo):
        raise LensfmError(
            f"{SCORES.as_posix()} is not what dvc.lock names; run `dvc checkout` or `dvc repro`"
        )

    def scores(model: str) -> Scores:
        with tempfile.TemporaryDirectory() as scratch:
            for name in (INDEX, ARRAYS):
                try:
                    content = files.read_bytes(f"/{SCORES.as_posix()}/{model}/{name}")
                except Exception:  # DVC has many ways to say that no cache or remote has it
                    raise LensfmError(
                        f"the scores of {model} in {revision} are not in DVC's cache; "
                        "run `dvc repro` there, or `dvc fetch --all-commits`"
                    ) from None
                Path(scratch, name).write_bytes(content)
            return read_scores(Path(scratch))

    return Results(
        revision, as_numbers(params), {model: scores(model) for model in params["models"]}
    )
