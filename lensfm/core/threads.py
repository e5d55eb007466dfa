"""One pool of threads for code that releases the GIL: Numba kernels and NumPy.

No result depends on the number of threads. Work is cut into pieces by the data alone, unless each
value is computed in the same way whichever piece it is in.
"""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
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
def _pool(_process: int) -> Any:
    from concurrent.futures import ThreadPoolExecutor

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

    futures = []
    with suppress(RuntimeError):  # once the main thread has returned, Python's pools take no work
        for _ in range(helpers):
            futures.append(_pool(os.getpid()).submit(work))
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


class FastestThreadCount:
    """Chooses between all threads and one, by timing both on rounds of like work.

    Short steps that exchange much data are slower on cores that share no cache than on one core.
    """

    ROUNDS_BETWEEN_TRIALS = 24

    def __init__(self) -> None:
        self._seconds = {1: math.inf, thread_count(): 0.0}  # for a unit of work, when last tried
        self._rounds = 0

    @contextmanager
    def choose(self, units: int) -> Iterator[int]:
        """Yield the number of threads for a round of so many units of work."""
        # The first rounds are slow on any count, so the first trial comes after them.
        is_trial = self._rounds % self.ROUNDS_BETWEEN_TRIALS == 2
        count = (max if is_trial else min)(self._seconds, key=self._seconds.__getitem__)
        start = time.perf_counter()
        yield count
        self._seconds[count] = (time.perf_counter() - start) / units
        self._rounds += 1
