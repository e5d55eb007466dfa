"""A project's results at a git revision, a DVC experiment or in the workspace."""

import logging
import tempfile
from pathlib import Path
from typing import Any

import yaml

from lensfm.core.bundle import ARRAYS
from lensfm.core.errors import LensfmError, error_context
from lensfm.core.project import BASELINES, PARAMS, SCORES, Project
from lensfm.core.settings import as_numbers
from lensfm.evaluation.scores import INDEX, Scores, read_scores
from lensfm.experiments.comparison import Results

log = logging.getLogger(__name__)

WORKSPACE = "workspace"


class Revision:
    """The files of a project as git and DVC have them."""

    def __init__(self, project: Project, name: str) -> None:
        from dvc.api import DVCFileSystem
        from dvc.exceptions import DvcException
        from dvc.scm import SCM

        logging.getLogger("dvc").setLevel(logging.CRITICAL)
        self.name, root = name, project.root.resolve()
        try:
            if name == WORKSPACE:
                self.files, self.prefix = DVCFileSystem(str(root)), ""
            else:  # which DVC opens at the root of the git repository
                self.files = DVCFileSystem(str(root), rev=name, subrepos=True)
                inside = root.relative_to(Path(SCM(str(root)).root_dir).resolve())
                self.prefix = "".join(f"/{part}" for part in inside.parts)
            self.repo = self.files.repo  # DVC looks for the revision only here
        except DvcException as error:
            raise LensfmError(f"can't open {name!r}: {error}") from None

    def read(self, path: Path) -> bytes:
        return bytes(self.files.read_bytes(f"{self.prefix}/{path.as_posix()}"))

    def folders_in(self, path: Path) -> list[Path]:
        """Return the numbered folders in this one, which an earlier lensfm may not have written."""
        found = self.files.glob(f"{self.prefix}/{path.as_posix()}/[0-9]")
        return [path / Path(each).name for each in sorted(found)]

    def no_results(self) -> LensfmError:
        return LensfmError(
            f"{self.name} has no results; run `dvc repro` and commit dvc.lock and metrics/"
        )


def _differ_from_lock(repo: Any, stages: list[str]) -> bool:
    """Tell whether the scores are not those of dvc.lock, as after `git checkout` alone."""
    changes = [change for stage in repo.status(stages).values() for change in stage]
    return any(
        "modified" in each.get("changed outs", {}).values()
        for each in changes
        if isinstance(each, dict)
    )


def read_results(project: Project, name: str, with_baselines: bool = False) -> Results:
    """Read each model's scores, with the params that dvc.lock says they came from."""
    revision = Revision(project, name)
    try:
        lock = yaml.safe_load(revision.read(Path("dvc.lock")))
        params = lock["stages"]["report"]["params"][PARAMS.name]
        edited = yaml.safe_load(revision.read(PARAMS))
    except (FileNotFoundError, KeyError):
        raise revision.no_results() from None
    if as_numbers({key: edited.get(key) for key in params}) != as_numbers(params):
        log.warning("params.yaml in %s was changed after its last `dvc repro`", name)
    baselines = revision.folders_in(BASELINES) if with_baselines else []
    stages = ["evaluate", "baselines"] if baselines else ["evaluate"]
    if name == WORKSPACE and _differ_from_lock(revision.repo, stages):
        raise LensfmError(
            f"{SCORES.as_posix()} is not what dvc.lock names; run `dvc checkout` or `dvc repro`"
        )

    def scores(folder: Path) -> Scores:
        with tempfile.TemporaryDirectory() as scratch:
            for file in (INDEX, ARRAYS):
                try:
                    content = revision.read(folder / file)
                except Exception:  # DVC has many ways to say that no cache or remote has it
                    raise LensfmError(
                        f"{folder.as_posix()} of {name} is not in DVC's cache; "
                        "run `dvc repro` there, or `dvc fetch --all-commits`"
                    ) from None
                Path(scratch, file).write_bytes(content)
            with error_context(name):
                return read_scores(Path(scratch))

    models = {model: scores(SCORES / model) for model in params["models"]}
    return Results(
        name, as_numbers(params), models, {own.model: own for own in map(scores, baselines)}
    )
