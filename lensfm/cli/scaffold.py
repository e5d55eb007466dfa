"""`lensfm init` and `lensfm pin`: a project's files, and the version of lensfm that it runs."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Annotated

from typer import Argument

from lensfm import __version__
from lensfm.core.errors import LensfmError
from lensfm.core.storage import write_text
from lensfm.core.version import HASH_LINE, PACKAGE, REQUIREMENTS, code_hash

# In a wheel the project's files are inside the package; in a checkout they are beside it.
TEMPLATE = PACKAGE / "template" if (PACKAGE / "template").is_dir() else PACKAGE.parent
PATTERNS = [
    "dvc.yaml",
    "params.yaml",
    ".gitignore",
    ".gitattributes",
    ".dvcignore",
    ".dvc/.gitignore",
    "plots/curves.vega.json",
    "plugins/__init__.py",
    "data/sources/ml-*/dataset.yaml",
]
# Not copied: a checkout's own config may name its remotes.
DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"


def _git(folder: Path, *words: str | Path) -> str | None:
    """Run git, and return what it printed, or None if it failed."""
    done = subprocess.run(["git", *words], cwd=folder, capture_output=True, text=True)
    return None if done.returncode else done.stdout.strip()


def _project_files() -> dict[Path, str]:
    """Return the text of each of a new project's files, but for the pin."""
    paths = [path for pattern in PATTERNS for path in TEMPLATE.glob(pattern)]
    files = {path.relative_to(TEMPLATE): path.read_text("utf-8") for path in paths}
    # A checkout's stages depend on its code, and a project's on the pin.
    pipeline = files[Path("dvc.yaml")].replace("code: lensfm", f"code: {REQUIREMENTS}")
    return files | {Path("dvc.yaml"): pipeline, Path(".dvc/config"): DVC_CONFIG}


def _checkout_url(folder: Path) -> str | None:
    """Return the commit of a clean checkout of this very code, at its remote if that has it."""
    is_this_code = (folder / "lensfm").is_dir() and code_hash(folder / "lensfm") == code_hash()
    if (
        not (is_this_code and (folder / ".git").exists())
        or _git(folder, "status", "--porcelain", "lensfm") != ""
    ):
        return None
    remote = _git(folder, "branch", "--remotes", "--contains", "HEAD") and _git(
        folder, "remote", "get-url", "origin"
    )
    url = re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", remote or "")  # pip needs a scheme
    return f"git+{url if '://' in url else folder.as_uri()}@{_git(folder, 'rev-parse', 'HEAD')}"


def _requirement() -> str:
    """Return the requirement that installs this lensfm from where pip says it came (PEP 610)."""
    from importlib import metadata
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    try:
        origin = json.loads(metadata.distribution("lensfm").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        origin = {"url": PACKAGE.parent.as_uri(), "dir_info": {}}
    if not origin:
        return f"lensfm=={__version__}"
    url = origin["url"]
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    elif "dir_info" in origin:
        url = _checkout_url(Path(url2pathname(urlsplit(url).path))) or url
    return "lensfm @ " + re.sub(r"(https?://)[^/]*@", r"\1", url)  # without any password or token


def _write_pin(folder: Path) -> None:
    """Pin this lensfm in the requirements file, and keep that file's other lines."""
    path, requirement = folder / REQUIREMENTS, _requirement()
    lines = path.read_text("utf-8").splitlines() if path.exists() else []
    others = [
        line
        for line in lines
        if not (HASH_LINE.match(line) or re.match(r"lensfm\s*($|[@=<>~\[])", line))
    ]
    write_text(path, "\n".join([f"# lensfm code: {code_hash()}", requirement, *others, ""]))
    if "file://" in requirement:
        print(
            f"{REQUIREMENTS} installs lensfm from a path on this machine. For teammates elsewhere, "
            "put there a git or wheel URL of the same code."
        )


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
    files = _project_files()
    if taken := [name for name in [*files, REQUIREMENTS] if os.path.lexists(folder / name)]:
        raise LensfmError(f"{folder / taken[0]} exists already, so nothing was written")
    if not shutil.which("git"):
        raise LensfmError("git is not installed, and a project needs it")
    for name, text in files.items():
        write_text(folder / name, text)
    _write_pin(folder)
    # Commit nothing to an existing repository. One that ignores the folder doesn't count.
    is_tracked = (
        _git(folder, "rev-parse") is not None
        and _git(folder, "check-ignore", "params.yaml") is None
    )
    steps: list[list[str | Path]] = [
        ["init"],
        ["add", *files, REQUIREMENTS],
        ["commit", "-m", "Start a lensfm project"],
    ]
    committed = not is_tracked and all(_git(folder, *words) is not None for words in steps)
    print(f"Made a project in {folder.resolve()}. Go there and run `dvc repro`.")
    if not committed:
        print("Commit its files too: `dvc exp run` and `lensfm compare` need a first commit.")


def pin() -> None:
    """Move this project to the installed lensfm, and add any of a project's files that it lacks.

    \b
    lensfm pin
    dvc repro
    """
    root = Path()
    if not (root / "params.yaml").is_file():
        raise LensfmError("no params.yaml here; go to the project's folder")
    if (root / "lensfm/__init__.py").is_file():
        raise LensfmError(
            "this project runs its own lensfm/; see CHANGELOG.md for how to upgrade it"
        )
    for name, text in _project_files().items():
        if not os.path.lexists(name):
            write_text(name, text)
    _write_pin(root)
    print(f"Pinned lensfm {__version__} in {REQUIREMENTS}. Run `dvc repro`, and commit.")
