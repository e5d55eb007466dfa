"""How a stage or a command runs as a process. Starting and ending is most of a short one's time."""

import gc
import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from lensfm.core.errors import LensfmError


@contextmanager
def as_command() -> Iterator[None]:
    """Show the library's notes, and end on an expected failure with one line and no traceback."""
    log = logging.getLogger("lensfm")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a title may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    log.setLevel(logging.INFO)
    log.addHandler(logging.StreamHandler())
    gc.set_threshold(200_000)
    try:
        yield
    except (LensfmError, OSError) as error:
        sys.exit(f"error: {' '.join(str(error).splitlines())}")
    except MemoryError:
        sys.exit("error: out of memory; lower the rank or use fewer ratings")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr, flush=True)
        os._exit(130)  # a normal exit would wait for the worker threads
    finally:
        gc.freeze()  # so that the exit does not look through every module for garbage


class _NoPandas:
    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("import pandas at the top of the script", name=name)


@contextmanager
def without_pandas() -> Iterator[None]:
    """pyarrow imports pandas whenever it can, and remembers for the process if it can't."""
    sys.meta_path.insert(0, _NoPandas)
    try:
        yield
    finally:
        sys.meta_path.remove(_NoPandas)
