"""A search for one model's settings, judged on validation rows."""

import hashlib
import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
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
from pydantic import Field

from lensfm.core.errors import LensfmError, blame, suggest
from lensfm.core.project import TRIALS, Project
from lensfm.core.settings import Settings
from lensfm.core.storage import write_json
from lensfm.evaluation.evidence import Evaluation
from lensfm.evaluation.metrics import METRICS
from lensfm.experiments.code import code_hash
from lensfm.experiments.jobs import Job, Runner, read_features, runner, solver_of
from lensfm.features.encoded import Features
from lensfm.solvers.base import Solver
from lensfm.splits import Split, split_ratings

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
    """The metric, the trial of the entry as it stands, and the best trial."""
    solver, tuning = solver_of(project, model), project.section("tune", Tuning)
    tuning = tuning.model_copy(update={"trials": trials or tuning.trials})
    with blame(f"tune.space.{model} in params.yaml"):
        if not tuning.space.get(model):
            raise LensfmError("missing; give a range or a list for each key to search")
        space = _space(solver, tuning.space[model])
    usable = [name for name, each in METRICS.items() if not (each.is_error and solver.ranks_only)]
    metric = tuning.metric or ("catalog_ndcg_at_k" if solver.ranks_only else "rmse")
    if metric not in usable:
        raise LensfmError(f"{model} has no metric {metric!r}; {suggest(metric, usable)}")

    split, everything = project.section("split", Split), read_features(project.source)
    training = everything.select(~split_ratings(everything.ratings, split))
    validation = split.for_validation(tuning.validation_fraction)
    job = Job(model, solver, validation, project.section("evaluate", Evaluation), metric)
    log_path = project.root / TRIALS / _log_name(job, tuning, training)
    with runner(training, scheduler) as run:
        return metric, *_search(run, job, space, tuning, log_path)


def _with_params(solver: Solver, params: Mapping[str, Any]) -> Solver:
    return type(solver).parse(solver.model_dump() | dict(params))


def _space(solver: Solver, space: Mapping[str, Any]) -> dict[str, BaseDistribution]:
    """A list is a set of choices. A range is of integers where the key is."""
    distributions: dict[str, BaseDistribution] = {}
    for key, given in space.items():
        whole = type(getattr(solver, key, None)) is int
        if isinstance(given, list) and given and key not in ("features", "solver"):
            choices = [getattr(_with_params(solver, {key: each}), key) for each in given]
            distributions[key] = CategoricalDistribution(choices)
            continue
        with blame(key):
            ends = Range.parse(given)
        for end in (ends.low, ends.high):
            _with_params(solver, {key: end})
        if ends.low > ends.high or (ends.log and ends.low <= 0):
            raise LensfmError(f"{key}: low should be at most high, and above 0 with `log: true`")
        if whole:
            distributions[key] = IntDistribution(int(ends.low), int(ends.high), ends.log)
        else:
            distributions[key] = FloatDistribution(ends.low, ends.high, ends.log)
    return distributions


def _log_name(job: Job, tuning: Tuning, features: Features) -> str:
    """Only the same search, by the same code on the same training rows, resumes."""
    search = job, tuning.space[job.name], tuning.seed, tuning.batch, code_hash()
    digest = hashlib.sha256(repr(search).encode())
    digest.update(json.dumps(features, default=_digestible).encode())
    return f"{job.name}-{digest.hexdigest()[:16]}.json"


def _digestible(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return hashlib.sha256(value.tobytes()).hexdigest()
    return [getattr(value, field.name) for field in fields(value)]


def command_for(trial: Trial, model: str, entry: Mapping[str, Any]) -> str:
    """DVC wants a + before a key that params.yaml does not have yet."""
    overrides = [
        f" -S {'' if key in entry else '+'}models.{model}.{key}={str(value).lower()}"
        for key, value in trial.params.items()
    ]
    return "dvc exp run" + "".join(overrides)


def _search(
    run: Runner, job: Job, space: dict[str, BaseDistribution], tuning: Tuning, log_path: Path
) -> tuple[Trial, Trial]:
    """The trial of the job's own settings, and the best trial."""
    assert job.metric
    sign = 1 if METRICS[job.metric].is_error else -1
    trials = []
    if log_path.exists():
        trials = [Trial(**each) for each in json.loads(log_path.read_bytes())][: tuning.trials]
        log.info("resuming after %d trials, from %s", len(trials), log_path)
    while len(trials) < tuning.trials:
        # A batch follows from the batches before it alone, so a resumed search is the same search.
        done = len(trials) - len(trials) % tuning.batch
        batch = _propose(trials[:done], space, sign, tuning)[
            len(trials) - done : tuning.trials - done
        ]
        results = run([replace(job, solver=_with_params(job.solver, params)) for params in batch])
        for params, result in zip(batch, results, strict=True):
            trials.append(Trial(params, result.get(job.metric)))
            shown = f"{job.metric} {result[job.metric]:.4f}" if result else "diverged"
            log.info(
                "trial %d of %d: %s with %s",
                len(trials),
                tuning.trials,
                shown,
                params or "params.yaml",
            )
        write_json(log_path, [vars(trial) for trial in trials])
    finished = [trial for trial in trials if trial.value is not None]
    if not finished:
        raise LensfmError(f"no trial gave a {job.metric}; lower the learning rates of the space")
    return trials[0], min(finished, key=lambda trial: sign * (trial.value or 0))


def _propose(
    done: list[Trial], space: dict[str, BaseDistribution], sign: int, tuning: Tuning
) -> list[dict[str, Any]]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=(tuning.seed * 1_000_003 + len(done)) % 2**32)
    study = optuna.create_study(sampler=sampler)
    for trial in done[1:]:
        loss = float("inf") if trial.value is None else sign * trial.value
        study.add_trial(
            optuna.trial.create_trial(params=trial.params, distributions=space, value=loss)
        )

    def short(key: str, value: Any) -> Any:
        """Three digits, so that the printed command is the very trial."""
        ends = space[key]
        if not isinstance(ends, FloatDistribution):
            return value
        return min(max(float(f"{value:.3g}"), ends.low), ends.high)

    asked = [study.ask(space).params for _ in range(tuning.batch)]
    batch = [{key: short(key, value) for key, value in params.items()} for params in asked]
    return batch if done else [{}, *batch[1:]]
