"""A project's requirements.txt, which pins the lensfm that it runs."""

import json
import re
import subprocess
from pathlib import Path

from lensfm import __version__
from lensfm.core.storage import write_text
from lensfm.core.version import HASH_LINE, PACKAGE, REQUIREMENTS, code_hash


def git(folder: Path, *words: str | Path) -> str | None:
    """Run git, and return what it printed, or None if it failed."""
    done = subprocess.run(["git", *words], cwd=folder, capture_output=True, text=True)
    return None if done.returncode else done.stdout.strip()


def _checkout_url(folder: Path) -> str | None:
    """Return the commit of a clean checkout of this very code, at its remote if that has it."""
    is_this_code = (folder / "lensfm").is_dir() and code_hash(folder / "lensfm") == code_hash()
    if (
        not (is_this_code and (folder / ".git").exists())
        or git(folder, "status", "--porcelain", "lensfm") != ""
    ):
        return None
    remote = git(folder, "branch", "--remotes", "--contains", "HEAD") and git(
        folder, "remote", "get-url", "origin"
    )
    url = re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", remote or "")  # pip needs a scheme
    return f"git+{url if '://' in url else folder.as_uri()}@{git(folder, 'rev-parse', 'HEAD')}"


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
    url = url.replace("git+file:///", "git+file://localhost/")  # pip 24.0 and older need a host
    if inside := origin.get("subdirectory"):
        url += f"#subdirectory={inside}"
    return "lensfm @ " + re.sub(r"(https?://)[^/]*@", r"\1", url)  # without any password or token


def write_pin(folder: Path) -> None:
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
