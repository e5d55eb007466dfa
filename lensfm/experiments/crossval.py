"""Repeated fits, over the folds of a cross-validation or over seeds."""

from collections.abc import Mapping, Sequence
from statistics import mean, stdev
from typing import Any

from lensfm.data.splits import Split
from lensfm.evaluation.metrics import names_at
from lensfm.evaluation.settings import Evaluation
from lensfm.experiments.jobs import Job, Runner

# What the folds are for each kind of split.
FOLDS = {
    "random": "random folds",
    "fold": "folds",
    "user_random": "folds of each user's rows",
    "users": "folds of held-out users",
    "temporal": "rolling cuts in time",
    "user_temporal": "rolling cuts in each user's time",
    "last": "of each user's last events",
}


def fold_jobs(name: str, entry: dict[str, Any], split: Split, evaluation: Evaluation) -> list[Job]:
    """Return a job for each fold. Random folds are those of the pipeline's method `fold`."""
    if split.method == "random":
        split = split.model_copy(update={"method": "fold"})
    return [Job(name, entry, split, evaluation, fold) for fold in range(split.folds)]


def seed_jobs(
    name: str, entry: dict[str, Any], split: Split, evaluation: Evaluation, n_seeds: int
) -> list[Job]:
    """Return jobs on the pipeline's own split, with the entry's seed and those that follow it."""
    seeds = (entry.get("seed", 0) + step for step in range(n_seeds))
    return [Job(name, entry | {"seed": seed}, split, evaluation) for seed in seeds]


def mean_and_spread(
    run: Runner, jobs: Mapping[str, Sequence[Job]], over: str
) -> dict[str, dict[str, Any]]:
    """Return each metric's mean, standard deviation and values, the last under the key `over`."""
    results = iter(run([job for own in jobs.values() for job in own]))
    table: dict[str, dict[str, Any]] = {}
    for model, own in jobs.items():
        summaries = [next(results) for _ in own]
        table[model] = {}
        for name in (*names_at(own[0].evaluation.cutoffs), "catalog_coverage"):
            if all(name in summary for summary in summaries):
                values = [summary[name] for summary in summaries]
                spread = {"mean": round(mean(values), 6), "std": round(stdev(values), 6)}
                table[model][name] = spread | {over: values}
    return table
