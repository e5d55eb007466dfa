"""A search for one model's settings, judged on validation rows."""

import hashlib
import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.study import StudyDirection
from pydantic import Field

from lensfm.core.bundle import fields_of
from lensfm.core.errors import LensfmError, error_context, suggest
from lensfm.core.project import PLUGINS, TRIALS, Project
from lensfm.core.settings import Settings
from lensfm.core.storage import hash_files
from lensfm.core.version import code_hash
from lensfm.data.splits import Split
from lensfm.evaluation.metrics import default_metric, metric_of, names_at, stored_name
from lensfm.evaluation.settings import Evaluation
from lensfm.experiments.grid import Grid
from lensfm.experiments.jobs import Job, Runner, read_features, runner
from lensfm.features.encoded import EncodedDataset
from lensfm.features.holdout import Holdout
from lensfm.interface.metric import Needs
from lensfm.interface.recommender import Recommender
from lensfm.models.registry import parse_entry, plugin_files, recommender_of

log = logging.getLogger(__name__)


class Range(Settings):
    low: float
    high: float
    log: bool = False


class Tuning(Settings):
    """`tune:` in params.yaml."""

    trials: int = Field(default=60, ge=1)
    batch: int = Field(default=4, ge=1)  # trials proposed together, so that they can run together
    seed: int = Field(default=0, ge=0)
    validation_fraction: float = Field(default=0.15, gt=0, le=0.5)
    metric: str | None = None
    space: dict[str, dict[str, Any]] = {}


@dataclass(frozen=True)
class Trial:
    params: dict[str, Any]
    value: float | None  # None if it diverged


def tune(
    project: Project, model: str, trials: int | None, scheduler: str | None
) -> tuple[str, Trial, Trial]:
    """Search, and return the metric, the trial of the entry as it stands, and the best trial."""
    recommender, tuning = recommender_of(project, model), project.section("tune", Tuning)
    tuning = tuning.model_copy(update={"trials": trials or tuning.trials})
    split, evaluation = project.section("split", Split), project.section("evaluate", Evaluation)
    with error_context(f"tune.space.{model} in params.yaml"):
        if not tuning.space.get(model):
            raise LensfmError("missing; give a range or a list for each key to search")
        space = _space(recommender, tuning.space[model])
    training = Holdout.of(read_features(project.source), split).training()
    if reason := recommender.why_not(training):
        raise LensfmError(f"{model} is not applicable, since {reason}")
    likelihood = recommender.likelihood(training)
    usable = [
        n for n in names_at(evaluation.cutoffs) if metric_of(n).needs is not Needs.PREDICTIONS
    ]
    usable += likelihood.metrics if likelihood else []
    metric = stored_name(tuning.metric or default_metric(likelihood), evaluation.cutoffs)
    if metric not in usable:
        raise LensfmError(f"{model} has no metric {metric!r}; {suggest(metric, usable)}")
    job = Job(
        model, project.entry(model), split, evaluation, None, metric, tuning.validation_fraction
    )
    plugins = project.root / PLUGINS
    study = _open_study(
        project.root / TRIALS / _journal_name(job, tuning, training, plugins), metric
    )
    with runner(training, scheduler, plugins) as run:
        return metric, *_search(run, job, space, tuning, study, recommender.model_dump())


def _with_params(recommender: Recommender, params: Mapping[str, Any]) -> Recommender:
    return parse_entry(recommender.model_dump() | dict(params))


def _space(recommender: Recommender, space: Mapping[str, Any]) -> dict[str, BaseDistribution]:
    """Read a list as a set of choices, and a range as one of integers where the key takes those."""
    distributions: dict[str, BaseDistribution] = {}
    for key, given in space.items():
        if (
            isinstance(given, list)
            and given
            and key != "solver"
            and not isinstance(getattr(recommender, key, None), list)
        ):
            choices = [getattr(_with_params(recommender, {key: each}), key) for each in given]
            distributions[key] = CategoricalDistribution(choices)
            continue
        with error_context(key):
            ends = Range.parse(given)
        low, high = (
            getattr(_with_params(recommender, {key: end}), key) for end in (ends.low, ends.high)
        )
        if low > high or (ends.log and low <= 0):
            raise LensfmError(f"{key}: low should be at most high, and above 0 with `log: true`")
        kind = IntDistribution if isinstance(low, int) else FloatDistribution
        distributions[key] = kind(low, high, ends.log)
    return distributions


def _journal_name(job: Job, tuning: Tuning, training: EncodedDataset, plugins: Path) -> str:
    """Name the search's file by a hash of its params, code and rows, so that only it resumes."""
    code = code_hash(), hash_files(plugins, plugin_files(plugins))
    digest = hashlib.sha256(
        repr((job, tuning.space[job.name], tuning.seed, tuning.batch, code)).encode()
    )
    digest.update(json.dumps(training, default=_digestible).encode())
    return f"{job.name}-{digest.hexdigest()[:16]}.jsonl"


def _digestible(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return hashlib.sha256(value.tobytes()).hexdigest()
    return fields_of(value)


def _open_study(journal: Path, metric: str) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    journal.parent.mkdir(parents=True, exist_ok=True)
    storage = JournalStorage(JournalFileBackend(str(journal), JournalFileOpenLock(str(journal))))
    direction = (
        StudyDirection.MINIMIZE if metric_of(metric).lower_is_better else StudyDirection.MAXIMIZE
    )
    return optuna.create_study(
        storage=storage, study_name="tune", direction=direction, load_if_exists=True
    )


def command_for(trial: Trial, model: str, entry: Mapping[str, Any]) -> str:
    """Return the command that runs a trial. With ++, DVC adds a key that params.yaml lacks."""
    overrides = [
        f" -S {'' if key in entry else '++'}models.{model}.{key}={str(value).lower()}"
        for key, value in trial.params.items()
    ]
    return "dvc exp run" + "".join(overrides)


def _search(
    run: Runner,
    job: Job,
    space: dict[str, BaseDistribution],
    tuning: Tuning,
    study: optuna.Study,
    settings: dict[str, Any],
) -> tuple[Trial, Trial]:
    """Run the trials that the study lacks, and return the job's own trial and the best."""
    assert job.metric
    if grid := Grid.of(space, settings):
        tuning = tuning.model_copy(update={"trials": min(tuning.trials, grid.n_trials)})
    minimizes = metric_of(job.metric).lower_is_better
    diverged = float("inf") if minimizes else float("-inf")
    if study.trials:
        log.info("resuming after %d trials", min(len(study.trials), tuning.trials))
    while (done := len(study.trials)) < tuning.trials:
        first = done - done % tuning.batch
        batch = _propose(study, first, space, tuning)[: tuning.trials - first]
        if grid:
            batch = grid.without_repeats(batch, [trial.params for trial in study.trials[:first]])
        batch = batch[done - first :]
        results = run([replace(job, entry=job.entry | params) for params in batch])
        for number, (params, result) in enumerate(zip(batch, results, strict=True), done + 1):
            value, distributions = result.get(job.metric, diverged), space if params else {}
            study.add_trial(
                optuna.trial.create_trial(params=params, distributions=distributions, value=value)
            )
            shown = f"{job.metric} {value:.4f}" if result else "diverged"
            log.info(
                "trial %d of %d: %s with %s", number, tuning.trials, shown, params or "params.yaml"
            )
    trials = [
        Trial(t.params, None if t.value == diverged else t.value)
        for t in study.trials[: tuning.trials]
    ]
    finished = [trial for trial in trials if trial.value is not None]
    if not finished:
        raise LensfmError(f"no trial gave a {job.metric}; lower the learning rates of the space")
    return trials[0], (min if minimizes else max)(finished, key=lambda trial: trial.value or 0)


def _propose(
    study: optuna.Study, first: int, space: dict[str, BaseDistribution], tuning: Tuning
) -> list[dict[str, Any]]:
    """Return the batch that starts at trial `first`. The very first trial changes no param.

    It follows from the earlier batches and the seed alone, so a resumed search is the same search.
    """
    sampler = optuna.samplers.TPESampler(seed=(tuning.seed * 1_000_003 + first) % 2**32)
    earlier = optuna.create_study(sampler=sampler, direction=study.direction)
    earlier.add_trials(study.trials[1:first])

    def short(key: str, value: Any) -> Any:
        """Round to three digits, so that the printed command is the very trial."""
        ends = space[key]
        if not isinstance(ends, FloatDistribution):
            return value
        return min(max(float(f"{value:.3g}"), ends.low), ends.high)

    asked = [earlier.ask(space).params for _ in range(tuning.batch)]
    batch = [{key: short(key, value) for key, value in params.items()} for params in asked]
    return batch if first else [{}, *batch[1:]]
