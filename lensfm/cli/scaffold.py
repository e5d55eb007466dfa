"""`lensfm init` and `lensfm pin`: a project's files, and the version of lensfm that it runs."""

import os
import shutil
from pathlib import Path
from typing import Annotated

from typer import Argument

from lensfm import __version__
from lensfm.core.errors import LensfmError
from lensfm.core.version import REQUIREMENTS


def init(
    folder: Annotated[Path, Argument(help="The project's folder; it need not exist.")],
) -> None:
    """Make a DVC project that pins this lensfm, and a git repository unless it is in one.

    It overwrites nothing.

    \b
    lensfm init my-project
    cd my-project
    dvc repro
    """
    from lensfm.core.storage import write_text
    from lensfm.pipeline.pinning import git, write_pin
    from lensfm.pipeline.template import project_files

    files = project_files()
    if taken := [name for name in [*files, REQUIREMENTS.name] if os.path.lexists(folder / name)]:
        raise LensfmError(f"{folder / taken[0]} exists already, so nothing was written")
    if not shutil.which("git"):
        raise LensfmError("git is not installed, and a project needs it")
    for name, text in files.items():
        write_text(folder / name, text)
    write_pin(folder)
    # Commit nothing to an existing repository. One that ignores the folder doesn't count.
    is_tracked = (
        git(folder, "rev-parse") is not None and git(folder, "check-ignore", "params.yaml") is None
    )
    steps: list[list[str | Path]] = [
        ["init"],
        ["add", *files, REQUIREMENTS],
        ["commit", "-m", "Start a lensfm project"],
    ]
    committed = not is_tracked and all(git(folder, *words) is not None for words in steps)
    print(f"Made a project in {folder.resolve()}. Go there and run `dvc repro`.")
    if not committed:
        print("Commit its files too: `dvc exp run` and `lensfm compare` need a first commit.")


def pin() -> None:
    """Move this project to the installed lensfm, and bring dvc.yaml and stages/ up to date.

    Your own stages and edits are kept.

    \b
    lensfm pin
    dvc repro
    """
    from lensfm.core.project import FINAL_PIPELINE, Project
    from lensfm.pipeline.final import write_final_pipeline
    from lensfm.pipeline.pinning import write_pin
    from lensfm.pipeline.template import update_project

    root = Path()
    if not (root / "params.yaml").is_file():
        raise LensfmError("no params.yaml here; go to the project's folder")
    if (root / "lensfm/__init__.py").is_file():
        raise LensfmError("this project runs its own lensfm/, so there is nothing to pin")
    conflicts = update_project(root)
    write_pin(root)
    if FINAL_PIPELINE.is_file():
        write_final_pipeline(Project(root))
    if conflicts:
        raise LensfmError(
            f"pinned, but your edits of {', '.join(conflicts)} conflict with lensfm's changes; "
            "both are there, between <<<<<<< and >>>>>>>, for you to choose"
        )
    print(f"Pinned lensfm {__version__} in {REQUIREMENTS}. Run `dvc repro`, and commit.")
