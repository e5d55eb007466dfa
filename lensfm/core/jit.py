"""How kernels are compiled, and where the machine code is kept."""

import hashlib
import os
import pickle
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar, cast

import numba
import numpy as np
from llvmlite import binding
from numba import extending
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.codegen import get_host_cpu_features
from numba.core.runtime.nrt import rtsys

from lensfm.core.arrays import Array
from lensfm.core.errors import LensfmError
from lensfm.core.storage import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])
intrinsic: Callable[[Any], Any] = extending.intrinsic  # callers leave its first argument out

_config: Any = numba.config
if _config.DISABLE_JIT:
    raise LensfmError("NUMBA_DISABLE_JIT is set, and lensfm's kernels run only compiled; unset it")

# The processor that Numba compiles for. Under NUMBA_CPU_NAME=generic the features are empty.
_CPU_NAME = _config.CPU_NAME or binding.get_host_cpu_name()
_CPU_FEATURES = get_host_cpu_features() if _config.CPU_FEATURES is None else _config.CPU_FEATURES
# Floats in a vector. With AVX2's 16 registers, eight sums of 16 lanes would spill to memory.
LANES = 16 if "+avx512f" in _CPU_FEATURES else 8

_OPTIONS: Any = {
    "nogil": True,
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
    "fastmath": {"contract"},
}


class SparseRows(NamedTuple):
    """A CSR matrix as kernels take it. Its indices are unsigned, so Numba need not wrap them."""

    indptr: Array
    indices: Array
    data: Array


def sparse_rows(matrix: Any, first_column: int = 0) -> SparseRows:
    """Convert a SciPy CSR matrix for a kernel, with its columns counted from `first_column`."""
    indices = matrix.indices + first_column if first_column else matrix.indices
    return SparseRows(
        matrix.indptr.astype(np.uint32),
        indices.astype(np.int32, copy=False).view(np.uint32),
        matrix.data.astype(np.float32, copy=False),
    )


@cache
def _cache_key(file: str) -> str:
    """Hash all that a kernel's machine code depends on: the sources, Numba and the processor."""
    own, shared = Path(file), [Path(__file__), Path(__file__).with_name("simd.py")]
    sources = [
        own,
        *shared,
        *sorted(own.parent.glob("*.py") if own.parent.name == "kernels" else ()),
    ]
    target = f"{numba.__version__} {LANES} {_CPU_NAME} {_CPU_FEATURES}"
    content = b"".join(source.read_bytes() for source in sources) + target.encode()
    return hashlib.sha256(content).hexdigest()[:20]


class SourceHashLocator:
    """Tells Numba to cache a kernel by `_cache_key`, and not by the folder of its source.

    Numba alone would not notice a change in a file that a kernel calls into.
    """

    def __init__(self, function: Callable[..., Any], file: str) -> None:
        self._hash = _cache_key(file)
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


class _CacheBySourceHash(CompileResultCacheImpl):
    _locator_classes: Any = [SourceHashLocator]


class _RecoveringCache(FunctionCache):
    """Treats a damaged cache file as a miss, so that the kernel is compiled and saved again."""

    _impl_class = _CacheBySourceHash

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba's own method first imports all of its compiler, which takes longer than a small
        # fit. Machine code that is already compiled needs only the runtime.
        rtsys.initialize(target_context)
        try:
            return self._load_overload(sig, target_context)
        except (EOFError, pickle.UnpicklingError):
            self.flush()
            return None


def kernel(function: Function) -> Function:
    """Compile a function on first use, without the GIL.

    It may call into its own file, this one and simd.py, and the rest of a folder named `kernels`.
    """
    compiled: Any = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # nowhere to write: compile in each process
        compiled._cache = _RecoveringCache(function)
    return cast(Function, compiled)


def subroutine(function: Function) -> Function:
    """Compile a function that only kernels call, which spares the code for a call from Python."""
    return cast(Function, numba.njit(**_OPTIONS | {"no_cpython_wrapper": True})(function))


def expanded(function: Function) -> Function:
    """Copy a function's source into its caller, so that what it calls is not optimized twice."""
    return cast(Function, numba.njit(**_OPTIONS | {"inline": "always"})(function))


def inline(function: Function) -> Function:
    """Compile a function into the kernels that call it. It may not allocate memory."""
    options = {"forceinline": True, "_nrt": False, "no_cpython_wrapper": True}
    return cast(Function, numba.njit(**_OPTIONS | options)(function))


@inline
def entries(indptr: Any, row: Any) -> range:
    """Return the positions of the entries of one row of a CSR matrix, as unsigned integers."""
    return range(
        np.uint64(indptr[np.uint64(row)]), np.uint64(indptr[np.uint64(row) + np.uint64(1)])
    )


@inline
def random_below(state: Any, bound: Any) -> tuple[Any, Any]:
    """Advance Knuth's linear congruential generator, and return its state and a draw < `bound`."""
    state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return state, (state >> np.uint64(32)) * np.uint64(bound) >> np.uint64(32)


@intrinsic
def atomic_add(_typing: Any, counters: Any, position: Any, amount: Any) -> Any:
    """Add to one of some int64 counters that threads share, and return its value before."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", builder.gep(data, [arguments[1]]), arguments[2], "seq_cst")

    return numba.int64(counters, numba.int64, numba.int64), generate


@intrinsic
def atomic_read(_typing: Any, counters: Any, position: Any) -> Any:
    """Read such a counter. What a thread wrote before it added to the counter is then visible."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        return builder.load_atomic(builder.gep(data, [arguments[1]]), "acquire", 8)

    return numba.int64(counters, numba.int64), generate
