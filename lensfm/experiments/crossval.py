"""k-fold cross-validation."""

from collections.abc import Mapping
from statistics import mean, stdev
from typing import Any

from lensfm.evaluation.evidence import Evaluation
from lensfm.evaluation.metrics import METRICS
from lensfm.experiments.jobs import Job, Runner
from lensfm.solvers.base import Solver
from lensfm.splits import Split


def cross_validate(
    run: Runner, solvers: Mapping[str, Solver], split: Split, evaluation: Evaluation
) -> dict[str, dict[str, Any]]:
    """For each model and metric: the mean, the standard deviation and each fold's value."""
    folds = [split.model_copy(update={"method": "fold", "fold": n + 1}) for n in range(split.folds)]
    results = iter(
        run([Job(name, solvers[name], fold, evaluation) for name in solvers for fold in folds])
    )
    table: dict[str, dict[str, Any]] = {}
    for model in solvers:
        summaries = [next(results) for _ in folds]
        table[model] = {}
        for name in (*METRICS, "catalog_coverage"):
            if all(name in summary for summary in summaries):
                values = [summary[name] for summary in summaries]
                spread = {"mean": round(mean(values), 6), "std": round(stdev(values), 6)}
                table[model][name] = spread | {"folds": values}
    return table
