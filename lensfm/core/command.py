"""How a stage or a command runs as a process. Starting and ending is most of a short one's time."""

import gc
import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lensfm.core.errors import LensfmError


@contextmanager
def as_command() -> Iterator[None]:
    """Show the library's notes, and end on an expected failure with one line and no traceback."""
    log = logging.getLogger("lensfm")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a title may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    log.setLevel(logging.INFO)
    log.addHandler(logging.StreamHandler())
    warnings.showwarning = lambda message, *_, **__: log.warning("%s", message)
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
def without_pandas(plugins: Path | None = None) -> Iterator[None]:
    """Keep pyarrow from importing pandas, which would add a third to the time of a short stage.

    pyarrow imports it whenever it can, has no switch for that, and remembers if it could not. So
    this does nothing in a project whose `plugins` folder has code, which may need both.
    """
    if plugins and any(path.name != "__init__.py" for path in plugins.rglob("*.py")):
        yield
        return
    sys.meta_path.insert(0, _NoPandas)
    try:
        yield
    finally:
        sys.meta_path.remove(_NoPandas)
