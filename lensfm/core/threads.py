"""One pool of threads for code that releases the GIL: Numba kernels and NumPy.

Work is always cut into pieces by the data, never by the number of threads, so results do not
depend on that number.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

from lensfm.core.machine import usable_cores

Piece = TypeVar("Piece")
Result = TypeVar("Result")

_local = threading.local()
_blas_lock = threading.Lock()
_blas_limit = ExitStack()
_blas_users = 0


def thread_count() -> int:
    """Return the number of threads that work started here may use."""
    if getattr(_local, "alone", False):
        return 1
    asked = os.environ.get("NUMBA_NUM_THREADS", "")
    if asked.isdigit():
        return max(1, int(asked))
    return usable_cores()


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep all work inside on the calling thread."""
    before = getattr(_local, "alone", False)
    _local.alone = True
    try:
        yield
    finally:
        _local.alone = before


@cache
def _pool(_process: int) -> ThreadPoolExecutor:
    # Keyed on the process, since a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(max_workers=256, thread_name_prefix="lensfm")


def parallel_map(function: Callable[[Piece], Result], pieces: Sequence[Piece]) -> list[Result]:
    """Map a function over pieces on the pool and the calling thread. Nested calls run serially."""
    helpers = min(thread_count(), len(pieces)) - 1
    if helpers < 1:
        return [function(piece) for piece in pieces]
    results: list[Any] = [None] * len(pieces)
    waiting = iter(range(len(pieces)))

    def work() -> None:
        try:
            with one_thread():
                for position in waiting:
                    results[position] = function(pieces[position])
        finally:
            list(waiting)  # after a failure, the others take nothing more

    futures = [_pool(os.getpid()).submit(work) for _ in range(helpers)]
    work()
    for future in futures:
        if not future.cancel():
            future.result()
    return results


def ordered_map(
    function: Callable[[Piece], Result], pieces: Sequence[Piece], uses: Sequence[Sequence[int]]
) -> list[Result]:
    """Run `parallel_map`, but keep the order of any two pieces that use the same resource.

    That gives the result of a plain loop, with no barrier at which all threads fall asleep.
    """
    unfinished = [threading.Lock() for _ in pieces]
    latest_user: dict[int, threading.Lock] = {}
    predecessors = []
    for lock, resources in zip(unfinished, uses, strict=True):
        lock.acquire()
        predecessors.append([latest_user[each] for each in resources if each in latest_user])
        latest_user.update(dict.fromkeys(resources, lock))

    def work(position: int) -> Result:
        try:
            for lock in predecessors[position]:
                with lock:
                    pass
            return function(pieces[position])
        finally:
            unfinished[position].release()

    return parallel_map(work, range(len(pieces)))


def slices(length: int, size: int) -> list[slice]:
    """Cut range(length) into consecutive slices of at most this size."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS from starting threads under ours. Its limit is global, so users are counted."""
    global _blas_users
    with _blas_lock:
        if not _blas_users:
            _blas_limit.enter_context(_blas().limit(limits=1, user_api="blas"))
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if not _blas_users:
                _blas_limit.close()
