"""Fits that share one dataset, run on this machine's threads or on a Dask cluster."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lensfm.core.errors import DivergedError, LensfmError, error_context
from lensfm.core.threads import parallel_map
from lensfm.data.descriptor import read_descriptor
from lensfm.data.download import download
from lensfm.data.source import read_source
from lensfm.data.splits import Split
from lensfm.evaluation.predictions import Predictions
from lensfm.evaluation.scores import summarise
from lensfm.evaluation.settings import Evaluation
from lensfm.evaluation.testset import TestSet
from lensfm.features.encoded import EncodedDataset, encode
from lensfm.features.holdout import Holdout
from lensfm.interface.training_data import TrainingData
from lensfm.models.fitting.training import train
from lensfm.models.registry import parse_entry

# Up to here, fits run side by side. Larger ones run in turn on all threads, to spare memory.
SIDE_BY_SIDE_RATINGS = 3_000_000


@dataclass(frozen=True)
class Job:
    """Splits, fits and measures. With a `metric` it is a trial of a search, and may diverge."""

    name: str
    entry: dict[str, Any]  # and not its recommender, whose class a worker may have yet to import
    split: Split
    evaluation: Evaluation
    cv_fold: int | None = None
    metric: str | None = None
    validation_fraction: float | None = None  # judge on this part of the training rows

    def run(self, dataset: EncodedDataset) -> dict[str, Any]:
        split = self.split
        if self.validation_fraction:
            holdout = Holdout.for_validation(dataset, split, self.validation_fraction)
        else:
            holdout = Holdout.of(dataset, split, self.cv_fold)
        if self.validation_fraction or self.cv_fold is not None:
            split = split.model_copy(update={"train_on_validation": True})
        recommender = parse_entry(self.entry)
        data = TrainingData(holdout.training(), split, self.evaluation.repeats)
        if reason := recommender.why_not(data.dataset):
            return {"not_applicable": reason}
        with error_context(f"model {self.name}"):
            try:
                model = train(recommender, data)
            except DivergedError:
                if self.metric:
                    return {}
                raise
            found = Predictions(model, TestSet(holdout, model, self.evaluation))
            if self.metric is None:
                return summarise(found, found.statistics())
            value = found.value(self.metric)
        return {} if value is None else {self.metric: value}


Runner = Callable[[Sequence[Job]], list[dict[str, Any]]]


def read_features(source: Path) -> EncodedDataset:
    """Return what the first three stages would write, so that it is never out of date."""
    descriptor = read_descriptor(source)
    with tempfile.TemporaryDirectory() as scratch:
        download(source.name, descriptor, Path(scratch))
        return encode(read_source(Path(scratch) if descriptor.release else source, descriptor))


@contextmanager
def runner(dataset: EncodedDataset, scheduler: str | None, plugins: Path) -> Iterator[Runner]:
    """Yield a function that runs jobs on this dataset, here or on the scheduler's workers."""
    if scheduler is None:
        mapper = parallel_map if len(dataset.ratings) <= SIDE_BY_SIDE_RATINGS else map
        yield lambda jobs: list(mapper(lambda job: job.run(dataset), jobs))
        return
    try:
        from lensfm.experiments.cluster import on_cluster
    except ImportError:
        raise LensfmError("--scheduler needs Dask: pip install 'dask[distributed]'") from None
    with on_cluster(dataset, scheduler, plugins) as run:
        yield run
