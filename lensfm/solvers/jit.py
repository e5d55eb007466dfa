"""How kernels are compiled, and where the machine code is kept."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar, cast

import numba
import numpy as np

from lensfm.core.storage import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: Any = {
    "nogil": True,
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
    "fastmath": {"contract"},
}


class SourceHashLocator:
    """Numba's cache, keyed on the source's content and not on its folder.

    So each `dvc exp run --temp` finds the kernels compiled. The key covers simd.py too: Numba
    alone would not notice a change in a file that a kernel calls into.
    """

    def __init__(self, function: Callable[..., Any], file: str) -> None:
        sources = [Path(file), Path(__file__), Path(__file__).with_name("simd.py")]
        content = b"".join(source.read_bytes() for source in sources)
        self._hash = hashlib.sha256(content + numba.__version__.encode()).hexdigest()[:20]
        self._line = function.__code__.co_firstlineno
        self._py_file = file

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> Self | None:
        locator = cls(function, file)
        with suppress(OSError):
            locator.ensure_cache_path()
            return locator
        return None

    def get_cache_path(self) -> str:
        return str(cache_folder() / "kernels" / self._hash)

    def ensure_cache_path(self) -> None:
        os.makedirs(self.get_cache_path(), exist_ok=True)
        tempfile.TemporaryFile(dir=self.get_cache_path()).close()

    def get_source_stamp(self) -> str:
        return self._hash

    def get_disambiguator(self) -> str:
        return str(self._line)


def kernel(function: Function) -> Function:
    """Compile on first use, without the GIL. It may call its own file, this and simd.py."""
    compiled = numba.njit(**_OPTIONS)(function)
    config: Any = numba.config
    others = config.CACHE_LOCATOR_CLASSES
    config.CACHE_LOCATOR_CLASSES = f"{__name__}.{SourceHashLocator.__name__}"
    try:
        with suppress(RuntimeError):  # nowhere to write: compile in each process
            compiled.enable_caching()
    finally:
        config.CACHE_LOCATOR_CLASSES = others
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """A part of a kernel. It may not allocate, and so counts no references."""
    options = {"forceinline": True, "_nrt": False, "no_cpython_wrapper": True}
    return cast(Function, numba.njit(**_OPTIONS | options)(function))


@inline
def entries(starts: Any, row: Any) -> range:
    """The positions of one row of a sparse table: unsigned, which Numba need not wrap around."""
    return range(
        np.uint64(starts[np.uint64(row)]), np.uint64(starts[np.uint64(row) + np.uint64(1)])
    )
