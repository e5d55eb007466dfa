"""Which lensfm code is running: results of different code must not be mixed."""

import hashlib
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).parents[1]


@cache
def code_hash() -> str:
    files = sorted([*PACKAGE.glob("*.py"), *PACKAGE.glob("*/*.py")], key=Path.as_posix)
    return hashlib.sha256("".join(path.read_text("utf-8") for path in files).encode()).hexdigest()
