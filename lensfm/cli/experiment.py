"""The commands that measure and compare models."""

import json
import sys
from enum import StrEnum
from functools import partial
from typing import Annotated

from typer import Argument, Option

from lensfm.core.errors import LensfmError
from lensfm.core.formatting import as_table, by_column

SchedulerOption = Annotated[
    str | None, Option(help="A Dask scheduler, such as tcp://10.0.0.5:8786. Default: this machine.")
]
MetricOption = Annotated[list[str] | None, Option(help="Show only this; repeat it for several.")]


class TableFormat(StrEnum):
    table = "table"
    markdown = "markdown"
    latex = "latex"
    csv = "csv"
    json = "json"


def metrics(
    revision: Annotated[
        str | None, Argument(help="A git revision or a DVC experiment. Default: the last run.")
    ] = None,
    style: Annotated[
        TableFormat, Option("--format", help="All but `table` have every metric, with intervals.")
    ] = TableFormat.table,
    metric: MetricOption = None,
) -> None:
    """Print the models' metrics, beside the trivial baselines.

    \b
    lensfm metrics
    lensfm metrics HEAD~1 --format latex --metric rmse --metric catalog_ndcg_at_k
    """
    from lensfm.core.project import METRICS, Project
    from lensfm.report.origin import changes_since
    from lensfm.report.tables import metrics_table

    project, path = Project.find(), METRICS / "intervals.json"
    if revision:
        from lensfm.cli.revisions import Revision

        files = Revision(project, revision)
        try:
            content = files.read(path)
        except FileNotFoundError:
            raise files.no_results() from None
    elif (project.root / path).exists():
        content = (project.root / path).read_bytes()
        origin = json.loads(content).get("origin")
        if changed := " and ".join(changes_since(origin, project)) if origin else "lensfm":
            print(f"{changed} changed since these metrics; run `dvc repro`", file=sys.stderr)
    else:
        raise LensfmError(f"{project.root / path} is missing; run `dvc repro`")
    print(metrics_table(json.loads(content), style, metric or ()), end="")


def compare(
    rev_a: Annotated[
        str | None, Argument(help="A git revision, a DVC experiment or `workspace`. Default: HEAD.")
    ] = None,
    rev_b: Annotated[str | None, Argument(help="The same. Default: workspace.")] = None,
    model: Annotated[
        list[str] | None,
        Option(help="Compare models in place of runs: repeat it, with the reference first."),
    ] = None,
    metric: MetricOption = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Tell whether a change of params, or another model, makes a real difference.

    \b
    dvc exp run -S models.mf.rank=8
    lensfm compare
    lensfm compare --model ease --model rank_fm --model blend
    """
    from lensfm.cli.revisions import WORKSPACE, read_results
    from lensfm.core.project import Project
    from lensfm.experiments import comparison, significance

    project = Project.find()
    if model:
        if rev_b:
            raise LensfmError("--model compares the models of one run, so give at most one")
        scores = read_results(project, rev_a or WORKSPACE, with_baselines=True).with_baselines
        rows = significance.compare_models(scores, model, metric or ())
        print(json.dumps(rows) if as_json else significance.describe(rows))
        return
    if metric:
        raise LensfmError("--metric goes with --model")
    a, b = read_results(project, rev_a or "HEAD"), read_results(project, rev_b or WORKSPACE)
    found = comparison.compare(a, b)
    print(json.dumps(found) if as_json else comparison.describe(found))


def table(
    revisions: Annotated[
        list[str], Argument(help="Git revisions, DVC experiments or `workspace`.")
    ],
    model: Annotated[list[str] | None, Option(help="Repeat it for several. Default: all.")] = None,
    metric: MetricOption = None,
    style: Annotated[TableFormat, Option("--format")] = TableFormat.table,
) -> None:
    """Print one table of several runs. Runs that differ only in seeds are averaged.

    \b
    lensfm table films-0 films-1 shop-0 shop-1 --metric catalog_ndcg_at_k --format latex
    """
    from lensfm.cli.revisions import read_results
    from lensfm.core.project import Project
    from lensfm.experiments.overview import lay_out, overview

    project = Project.find()
    runs = [read_results(project, name, with_baselines=True) for name in revisions]
    print(lay_out(overview(runs, model or (), metric or ()), style), end="")


def cv(
    model: Annotated[list[str] | None, Option(help="Repeat it for several. Default: all.")] = None,
    folds: Annotated[int | None, Option(help="Default: split.folds in params.yaml.")] = None,
    shuffle: Annotated[bool | None, Option(help="Default: split.shuffle in params.yaml.")] = None,
    seeds: Annotated[
        int | None,
        Option(
            min=2,
            max=1000,
            help="Fit with this many seeds on the pipeline's split, in place of folds.",
        ),
    ] = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Cross-validate the models of params.yaml, and write metrics/cv.json.

    \b
    lensfm cv --model mf --model fm --folds 10
    lensfm cv --model rank_fm --seeds 5
    """
    from lensfm.core.project import METRICS, PLUGINS, Project
    from lensfm.core.storage import write_json
    from lensfm.data.splits import Split
    from lensfm.evaluation.metrics import is_main, names_at
    from lensfm.evaluation.settings import Evaluation
    from lensfm.experiments import crossval
    from lensfm.experiments.jobs import read_features, runner
    from lensfm.models.registry import check_models

    project = Project.find()
    given = {
        key: value for key, value in (("folds", folds), ("shuffle", shuffle)) if value is not None
    }
    split, evaluation = project.section("split", Split), project.section("evaluate", Evaluation)
    if seeds and given:
        raise LensfmError("--seeds keeps the pipeline's split, so it takes no --folds or --shuffle")
    if not seeds:
        split = Split.parse(split.model_dump() | given | {"fold": 1})
    entries = {name: project.entry(name) for name in model or project.models}
    dataset = read_features(project.source)
    check_models(project, entries, dataset)
    plan = partial(crossval.seed_jobs, n_seeds=seeds) if seeds else crossval.fold_jobs
    jobs = {name: plan(name, entry, split, evaluation) for name, entry in entries.items()}
    with runner(dataset, scheduler, project.root / PLUGINS) as run:
        table = crossval.mean_and_spread(run, jobs, "seeds" if seeds else "folds")
    over = f"{seeds} seeds" if seeds else f"{split.folds} {crossval.FOLDS[split.kind]}"
    origin = {"dataset": project.source.name, "split": split.describe(), "over": over}
    write_json(project.root / METRICS / "cv.json", table | {"(origin)": origin})
    found = {key for own in table.values() for key in own}
    shown = [key for key in names_at(evaluation.cutoffs) if key in found and is_main(key)]
    rows = [
        {"model": name}
        | {
            key: "{mean:.4f} ({std:.4f})".format_map(own[key]) if key in own else None
            for key in shown
        }
        for name, own in table.items()
    ]
    print(
        f"{as_table(by_column(rows))}mean (standard deviation) over {over} of {origin['dataset']}"
    )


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
