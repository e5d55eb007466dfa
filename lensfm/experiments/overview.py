"""One table over several runs: a group of columns for each dataset, with means over seeds."""

from collections.abc import Callable, Sequence
from statistics import mean, stdev
from typing import Any

from lensfm.core import formatting
from lensfm.core.errors import LensfmError
from lensfm.data.splits import Split
from lensfm.evaluation.bootstrap import SIGNIFICANCE, bootstrap, holm
from lensfm.evaluation.metrics import chosen_names, is_main, label_of, metric_of
from lensfm.experiments.comparison import Results, flat_params

Cell = dict[str, Any]
LEGEND = (
    "Mean and sample standard deviation over the runs whose results differ. The best is marked, "
    "and has a * where in every run it beats each other row at p < 0.05, by paired t-tests with "
    "the bootstrap's standard error and Holm's correction."
)


def _settings(run: Results, models: Sequence[str]) -> dict[str, Any]:
    """Return the params that these models' results depend on, less the seeds."""
    entries = {name: entry for name, entry in run.params["models"].items() if name in models}
    params = flat_params({**run.params, "models": entries})
    return {key: value for key, value in params if key.split(".")[-1] != "seed"}


def _split_of(run: Results) -> str:
    return Split.parse(run.params["split"] | {"seed": 0}).describe().replace(", seed 0", "")


def _by_protocol(runs: Sequence[Results], models: Sequence[str]) -> dict[str, list[Results]]:
    """Group the runs by dataset and split. Those of a group may differ in their seeds alone."""
    groups: dict[tuple[str, str], list[Results]] = {}
    for run in runs:
        group = groups.setdefault((str(run.params["dataset"]), _split_of(run)), [])
        group.append(run)
        first, own = _settings(group[0], models), _settings(run, models)
        for key in (key for key in first | own if first.get(key) != own.get(key)):
            raise LensfmError(
                f"{group[0].label} and {run.label} have the same dataset and split, and differ in "
                f"{key}; runs that are averaged may differ only in seeds"
            )

    def heading(dataset: str, split: str) -> str:
        """Name a dataset, and what sets this split apart from its others."""
        splits = [each.split(", ") for name, each in groups if name == dataset]
        parts = split.split(", ")
        apart = [part for part in parts if not all(part in each for each in splits)] or parts[:1]
        return f"{dataset} ({', '.join(apart)})" if splits[1:] else dataset

    return {heading(*key): own for key, own in groups.items()}


def _cells(
    dataset: str, runs: list[Results], models: Sequence[str], names: list[str]
) -> list[Cell]:
    """Return each model's mean in each metric. Runs with the very same results count once."""
    models = [name for name in models if all(name in run.with_baselines for run in runs)]
    estimates = [
        bootstrap({m: s.per_user for m, s in run.with_baselines.items() if m in models})
        for run in runs
    ]
    cutoffs = next(s.protocol["cutoffs"] for s in runs[0].scores.values() if s.protocol)
    cells = []
    for name in names:
        values: dict[str, dict[str, float]] = {}
        for run, own in zip(runs, estimates, strict=True):
            for model in (model for model in own if name in own[model]):
                result = repr(run.with_baselines[model].summary)
                values.setdefault(model, {})[result] = own[model][name].value
        means = {model: mean(own.values()) for model, own in values.items()}
        sign = -1 if metric_of(name).lower_is_better else 1
        best = max(means, key=lambda model: sign * means[model], default="")
        is_clear = len(means) > 1
        for own in estimates:
            gaps = [own[best][name] - own[model][name] for model in means if model != best]
            for gap, p in zip(gaps, holm([gap.p_value for gap in gaps]), strict=True):
                is_clear &= p is not None and p < SIGNIFICANCE and sign * gap.value > 0
        cells += [
            {
                "model": model,
                "dataset": dataset,
                "metric": label_of(name, cutoffs),
                "mean": means[model],
                "std": stdev(own.values()) if len(own) > 1 else None,
                "runs": len(own),
                "best": model == best,
                "significant": model == best and is_clear,
                "split": _split_of(runs[0]),
            }
            for model, own in values.items()
        ]
    return cells


def overview(runs: Sequence[Results], models: Sequence[str], metrics: Sequence[str]) -> list[Cell]:
    """Return a cell for each dataset, metric and model; by default the main metrics of all."""
    scores = [own for run in runs for own in run.scores.values() if own.per_user]
    baselines = [name for run in runs for name in run.baselines]
    every_model = list(dict.fromkeys([*(own.model for own in scores), *baselines]))
    for name in (name for name in models if name not in every_model):
        raise LensfmError(f"no run has results of a model {name!r}")
    if not scores:
        raise LensfmError("no model of these runs has any metric")
    known = list(dict.fromkeys(name for own in scores for name in own.per_user))
    names = chosen_names(metrics, known, scores[0].protocol["cutoffs"])
    return [
        cell
        for dataset, own in _by_protocol(runs, models or every_model).items()
        for cell in _cells(dataset, own, models or every_model, names or [*filter(is_main, known)])
    ]


def lay_out(cells: Sequence[Cell], style: str) -> str:
    """Lay the cells out with a row for each model, or as CSV or JSON with a row for each cell."""
    if style in ("csv", "json"):
        long = formatting.by_column(cells)
        return formatting.as_csv(long) if style == "csv" else formatting.as_json(long)

    most_runs: dict[str, int] = {}
    for cell in cells:
        protocol = f"{cell['dataset']}: {cell['split']}"
        most_runs[protocol] = max(most_runs.get(protocol, 0), cell["runs"])
    notes = [f"{name}; {n} {'runs' if n > 1 else 'run'}." for name, n in most_runs.items()]
    notes.append(LEGEND)

    def grid(escape: Callable[[str], str], bold: str, plus_minus: str, star: str) -> Any:
        rows: dict[str, dict[str, str]] = {}
        for cell in cells:
            text = f"{cell['mean']:.4f}"
            text = bold.format(text) if cell["best"] else text
            text += star if cell["significant"] else ""
            text += "" if cell["std"] is None else f" {plus_minus} {cell['std']:.4f}"
            row = rows.setdefault(cell["model"], {"Model": escape(cell["model"])})
            row[escape(f"{cell['dataset']} {cell['metric']}")] = text
        headers = dict.fromkeys(escape(f"{cell['dataset']} {cell['metric']}") for cell in cells)
        return {name: [row.get(name) for row in rows.values()] for name in ("Model", *headers)}

    if style == "latex":
        columns = grid(formatting.escape_latex, r"\textbf{{{}}}", r"$\pm$", "$^*$")
        groups = dict.fromkeys((cell["dataset"], cell["metric"]) for cell in cells)
        headings = [tuple(map(formatting.escape_latex, each)) for each in groups]
        comments = "".join(f"% {note}\n" for note in notes)
        return comments + formatting.as_latex(columns, [("", "Model"), *headings])
    if style == "markdown":
        table = formatting.as_markdown(grid(formatting.escape_markdown, "**{}**", "±", r"\*"))
        return f"{table}\n{formatting.escape_markdown(' '.join(notes))}\n"
    return formatting.as_table(grid(str, "[{}]", "+-", "*")) + "\n".join([*notes, ""])
