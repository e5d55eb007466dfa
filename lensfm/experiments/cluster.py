"""Jobs on a Dask cluster."""

import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import distributed

from lensfm.core.errors import LensfmError
from lensfm.core.threads import one_thread, serial_blas
from lensfm.core.version import code_hash
from lensfm.features.encoded import EncodedDataset
from lensfm.models.registry import plugin_files, use_plugins_of

CONNECT_SECONDS = 4
WORKER_SECONDS = 20


class _SharedData(distributed.WorkerPlugin):
    """The dataset and the project's plugins, which the scheduler sends once to each worker.

    A worker that joins later gets them too. Scattered data would be thinned to one copy, and lost
    with its worker.
    """

    def __init__(self, dataset: EncodedDataset, plugins: Path) -> None:
        self.dataset = dataset
        self.files = {
            path.relative_to(plugins.parent).as_posix(): path.read_bytes()
            for path in plugin_files(plugins)
        }

    def setup(self, worker: Any) -> None:
        self.project = Path(tempfile.mkdtemp(dir=worker.local_directory))
        for name, content in self.files.items():
            (self.project / name).parent.mkdir(parents=True, exist_ok=True)
            (self.project / name).write_bytes(content)
        use_plugins_of(self.project)


def _run_on_worker(job: Any, plugin: str, expected_code: str) -> Any:
    if expected_code != code_hash():
        raise LensfmError("a Dask worker has other lensfm code than this machine; install the same")
    shared: Any = distributed.get_worker().plugins[plugin]
    with one_thread(), serial_blas():  # Dask already runs a job on each of the worker's threads
        return job.run(shared.dataset)


@contextmanager
def on_cluster(
    dataset: EncodedDataset, address: str, plugins: Path
) -> Iterator[Callable[[Sequence[Any]], list[Any]]]:
    """Yield a function that runs jobs on the workers of the scheduler at this address."""
    try:
        client: Any = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise LensfmError(f"no Dask scheduler answers at {address}") from None
    plugin = f"lensfm-{uuid.uuid4()}"

    def need_workers() -> None:
        try:
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except TimeoutError:
            raise LensfmError(f"the Dask scheduler at {address} has no workers") from None

    def run(jobs: Sequence[Any]) -> list[Any]:
        futures = [
            client.submit(_run_on_worker, job, plugin, code_hash(), pure=False) for job in jobs
        ]
        for future in futures:
            while not future.done():
                with suppress(TimeoutError):
                    future.exception(timeout=2)
                need_workers()
        return [future.result() for future in futures]

    with client:
        try:
            need_workers()
            client.register_plugin(_SharedData(dataset, plugins), name=plugin)
            yield run
        except distributed.KilledWorker:
            raise LensfmError(
                "a fit keeps killing its Dask worker; give the workers more memory"
            ) from None
        except (distributed.CancelledError, OSError):
            raise LensfmError(f"lost the Dask scheduler at {address}") from None
        except ImportError as error:
            raise LensfmError(
                f"install lensfm on the Dask scheduler and workers ({error})"
            ) from None
        finally:
            with suppress(Exception):
                client.unregister_worker_plugin(plugin)
