"""The commands that measure and compare models."""

import json
from typing import Annotated

from typer import Argument, Option

from lensfm.core.command import without_pandas
from lensfm.core.errors import LensfmError
from lensfm.core.text import as_table, by_column

SchedulerOption = Annotated[
    str | None, Option(help="A Dask scheduler, such as tcp://10.0.0.5:8786. Default: this machine.")
]


def metrics() -> None:
    """Print the metrics of the last `dvc repro` as a table."""
    from lensfm.core.project import METRICS, Project
    from lensfm.report.summary import metrics_table

    path = Project.find().root / METRICS / "summary.json"
    if not path.exists():
        raise LensfmError(f"{path} is missing; run `dvc repro`")
    print(metrics_table(json.loads(path.read_bytes())), end="")


def compare(
    rev_a: Annotated[
        str, Argument(help="A git revision, a DVC experiment or `workspace`.")
    ] = "HEAD",
    rev_b: Annotated[str, Argument(help="The same.")] = "workspace",
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Tell whether a change of params made a real difference.

    \b
    dvc exp run -S models.mf.rank=8
    lensfm compare
    """
    from lensfm.cli.revisions import read_results
    from lensfm.core.project import Project
    from lensfm.experiments import comparison

    project = Project.find()
    found = comparison.compare(read_results(project, rev_a), read_results(project, rev_b))
    print(json.dumps(found) if as_json else comparison.describe(found))


def cv(
    model: Annotated[list[str] | None, Option(help="Repeat it for several. Default: all.")] = None,
    folds: Annotated[int | None, Option(help="Default: split.folds in params.yaml.")] = None,
    shuffle: Annotated[bool | None, Option(help="Default: split.shuffle in params.yaml.")] = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Cross-validate the models of params.yaml, and write metrics/cv.json.

    \b
    lensfm cv --model mf --model fm --folds 10
    """
    from lensfm.core.project import METRICS, Project
    from lensfm.core.storage import write_json
    from lensfm.evaluation.evidence import Evaluation
    from lensfm.experiments.crossval import cross_validate
    from lensfm.experiments.jobs import read_features, runner, solver_of
    from lensfm.splits import Split

    project = Project.find()
    solvers = {name: solver_of(project, name) for name in model or project.models}
    given = {
        key: value for key, value in (("folds", folds), ("shuffle", shuffle)) if value is not None
    }
    split = Split.parse(project.section("split", Split).model_dump() | given | {"fold": 1})
    evaluation = project.section("evaluate", Evaluation)
    with without_pandas():
        features = read_features(project.source)
    with runner(features, scheduler) as run:
        table = cross_validate(run, solvers, split, evaluation)
    write_json(project.root / METRICS / "cv.json", table)
    rows = [
        {"model": name}
        | {key: f"{each['mean']:.4f} ({each['std']:.4f})" for key, each in own.items()}
        for name, own in table.items()
    ]
    print(f"{as_table(by_column(rows))}mean (standard deviation) over {split.folds} folds")


def tune(
    model: Annotated[str, Argument(help="A model with a space under tune.space in params.yaml.")],
    trials: Annotated[int | None, Option(min=1, help="Default: tune.trials there.")] = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Search for a model's best params, on validation rows. Run it again to resume.

    \b
    lensfm tune mf --trials 100
    """
    from lensfm.core.project import Project
    from lensfm.experiments import tuning

    project = Project.find()
    metric, own, best = tuning.tune(project, model, trials, scheduler)
    before = "diverged" if own.value is None else f"{own.value:.4f}"
    print(f"validation {metric}: {best.value:.4f} at best, {before} with params.yaml")
    if best.params:
        print(tuning.command_for(best, model, project.entry(model)))
    else:
        print("no trial beat params.yaml, so keep it as it is")
