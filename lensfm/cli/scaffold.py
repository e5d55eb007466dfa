"""`lensfm init`: a new project, from this one's pipeline and code."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Annotated

from typer import Argument

from lensfm.core.errors import LensfmError

PACKAGE = Path(__file__).parents[1]
# In a wheel the project's files are inside the package; in a checkout they are beside it.
TEMPLATE = PACKAGE / "template" if (PACKAGE / "template").is_dir() else PACKAGE.parent
PATTERNS = [
    "dvc.yaml",
    "params.yaml",
    ".gitignore",
    ".gitattributes",
    ".dvcignore",
    ".dvc/.gitignore",
    "stages/*.py",
    "data/sources/ml-*/dataset.yaml",
]
# Not copied: a checkout's own config may name its remotes.
DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"


def _files() -> dict[Path, Path]:
    """The source of each of the new project's files."""
    files = {path.relative_to(TEMPLATE): path for each in PATTERNS for path in TEMPLATE.glob(each)}
    for path in PACKAGE.rglob("*"):
        inside = path.relative_to(PACKAGE)
        if path.suffix in (".py", ".html", ".json", ".typed") and inside.parts[0] != "template":
            files["lensfm" / inside] = path
    return files


def init(
    folder: Annotated[Path, Argument(help="The project's folder; it need not exist.")],
) -> None:
    """Make a git and DVC project, with its own copy of the code. It overwrites nothing.

    \b
    lensfm init my-project
    cd my-project
    dvc repro
    """
    files, config = _files(), Path(".dvc/config")
    if taken := [name for name in [*files, config] if os.path.lexists(folder / name)]:
        raise LensfmError(f"{folder / taken[0]} exists already, so nothing was written")
    if not shutil.which("git"):
        raise LensfmError("git is not installed, and a project needs it")
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / name)
    (folder / config).write_text(DVC_CONFIG, newline="\n")

    def git(*words: str | Path) -> bool:
        return not subprocess.run(["git", *words], cwd=folder, capture_output=True).returncode

    # An existing repository's index and history are its owner's.
    is_new = not (folder / ".git").exists() and git("init")
    committed = (
        is_new and git("add", *files, config) and git("commit", "-m", "Start a lensfm project")
    )
    print(f"Made a project in {folder.resolve()}. Go there and run `dvc repro`.")
    if not committed:
        print("Commit its files too: `dvc exp run` and `lensfm compare` need a first commit.")
