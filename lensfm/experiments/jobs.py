"""Fits that share one dataset, run on this machine's threads or on a Dask cluster."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lensfm.core.errors import DivergedError, LensfmError, blame
from lensfm.core.project import Project
from lensfm.core.threads import parallel_map
from lensfm.datasets.descriptor import read_descriptor
from lensfm.datasets.download import download
from lensfm.datasets.source import read_source
from lensfm.evaluation.evidence import Evaluation, Evidence
from lensfm.evaluation.metrics import METRICS, measure, summarise, value_of
from lensfm.features.encoded import Features, encode
from lensfm.solvers import parse_entry
from lensfm.solvers.base import Solver
from lensfm.solvers.training import train
from lensfm.splits import Split, split_ratings

# Up to here, fits run side by side. Larger ones run in turn on all threads, to spare memory.
SIDE_BY_SIDE_RATINGS = 3_000_000


@dataclass(frozen=True)
class Job:
    """Split, fit and measure. With a `metric` it is a trial, which may diverge."""

    name: str
    solver: Solver
    split: Split
    evaluation: Evaluation
    metric: str | None = None

    def run(self, features: Features) -> dict[str, float]:
        held = split_ratings(features.ratings, self.split)
        try:
            with blame(f"model {self.name}"):
                model = train(features.select(~held), self.solver, self.split)
        except DivergedError:
            if self.metric:
                return {}
            raise
        evidence = Evidence(model, features, held, self.evaluation)
        if self.metric is None:
            return summarise(evidence, measure(evidence))
        value = value_of(self.metric, METRICS[self.metric].terms(evidence))
        return {} if value is None else {self.metric: value}


Runner = Callable[[Sequence[Job]], list[dict[str, float]]]


def solver_of(project: Project, model: str) -> Solver:
    entry = project.entry(model)
    with blame(f"model {model}"):
        return parse_entry(entry)


def read_features(source: Path) -> Features:
    """What the first three stages give, but never out of date."""
    descriptor = read_descriptor(source)
    with tempfile.TemporaryDirectory() as scratch:
        download(source.name, descriptor, Path(scratch))
        return encode(
            read_source(Path(scratch) if descriptor.release else source, descriptor)
        ).select()


@contextmanager
def runner(features: Features, scheduler: str | None) -> Iterator[Runner]:
    if scheduler is None:
        mapper = parallel_map if len(features.ratings) <= SIDE_BY_SIDE_RATINGS else map
        yield lambda jobs: list(mapper(lambda job: job.run(features), jobs))
        return
    try:
        from lensfm.experiments.cluster import on_cluster
    except ImportError:
        raise LensfmError("--scheduler needs Dask: pip install 'dask[distributed]'") from None
    with on_cluster(features, scheduler) as run:
        yield run
