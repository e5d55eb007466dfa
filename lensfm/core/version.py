"""One version of the code: a project's results come from the lensfm that it pins."""

import hashlib
import os
import re
from functools import cache
from pathlib import Path

from lensfm.core.errors import LensfmError

PACKAGE = Path(__file__).parents[1]
REQUIREMENTS = Path("requirements.txt")
HASH_LINE = re.compile(r"^# lensfm code: (\w+)\s*?$", re.MULTILINE)


@cache
def code_hash(package: Path = PACKAGE) -> str:
    """Hash a package's Python files, whatever their line endings."""
    files = []
    for folder, folders, names in os.walk(package):  # every stage waits for this; rglob is slower
        folders[:] = set(folders) - {"__pycache__", "template"}
        files += [f"{folder}/{name}".replace(os.sep, "/") for name in names if name.endswith(".py")]
    sources = [Path(name).read_bytes() for name in sorted(files)]
    return hashlib.sha256(b"".join(sources).replace(b"\r\n", b"\n")).hexdigest()[:16]


def check_version(project: Path) -> None:
    """Refuse to work on a project with other code than the one that its stages depend on."""
    if (own := project / "lensfm").joinpath("__init__.py").is_file():  # a checkout of lensfm
        if own.samefile(PACKAGE) or code_hash(own) == code_hash():
            return
        raise LensfmError(
            f"this is the lensfm in {PACKAGE}, not this checkout; run `pip install -e .`"
        )
    requirements = project / REQUIREMENTS
    pinned = requirements.is_file() and HASH_LINE.search(requirements.read_text("utf-8"))
    if not pinned:
        raise LensfmError(f"{REQUIREMENTS} does not pin lensfm; run `lensfm pin`")
    if pinned[1] != code_hash():
        raise LensfmError(
            f"the installed lensfm is not the one that {REQUIREMENTS} pins; install that with "
            f"`pip install --force-reinstall -r {REQUIREMENTS}`, or pin this one: `lensfm pin`"
        )
