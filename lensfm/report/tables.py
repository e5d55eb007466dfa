"""The content of metrics/intervals.json as a table, for a terminal, a paper or a program."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lensfm.core import formatting
from lensfm.core.errors import LensfmError, suggest
from lensfm.evaluation.metrics import metric_of

# A terminal has room for these. The other formats show every metric.
MAIN_METRICS = ("rmse", "mae", "ndcg", "ndcg_at_k", "catalog_ndcg_at_k", "catalog_recall_at_k")


def metrics_table(
    results: Mapping[str, Any], style: str = "table", metrics: Sequence[str] = ()
) -> str:
    """Lay out the models and the trivial baselines, with these metrics or the default ones."""
    models: Mapping[str, Mapping[str, Any]] = results["models"]
    known = list(dict.fromkeys(name for own in models.values() for name in own))
    for name in set(metrics) - set(known):
        raise LensfmError(f"no model has the metric {name!r}; {suggest(name, known)}")
    known.sort(key=lambda name: not metric_of(name).is_error)
    names = list(metrics) or [name for name in known if style != "table" or name in MAIN_METRICS]
    baselines = results.get("baselines", {})
    rows = {**models} | {
        label: {name: {"value": value, "low": None, "high": None} for name, value in own.items()}
        for label, own in baselines.items()
    }
    best = {
        name: (min if metric_of(name).is_error else max)(
            own[name]["value"] for own in models.values() if name in own
        )
        for name in names
    }
    cells = {
        label: {
            name: own[name] | {"best": label in models and own[name]["value"] == best[name]}
            for name in names
            if name in own
        }
        for label, own in rows.items()
    }

    def grid(
        escape: Callable[[str], str], show: Callable[[Mapping[str, Any]], Any]
    ) -> formatting.Columns:
        columns = {
            escape(name): [show(own[name]) if name in own else None for own in cells.values()]
            for name in names
        }
        return {"model": [escape(label) for label in cells]} | columns

    if style == "markdown":
        return formatting.as_markdown(grid(formatting.escape_markdown, _with_interval("**{}**")))
    if style == "latex":
        return formatting.as_latex(grid(formatting.escape_latex, _with_interval(r"\textbf{{{}}}")))
    if style == "table":
        table = formatting.as_table(grid(str, lambda cell: cell["value"]))
        return table + "".join(f"{note}\n" for note in results.get("notes", ()))
    long = formatting.by_column(
        [
            {"model": label, "metric": name} | cell
            for label, own in cells.items()
            for name, cell in own.items()
        ]
    )
    return formatting.as_csv(long) if style == "csv" else formatting.as_json(long)


def _with_interval(bold: str) -> Callable[[Mapping[str, Any]], str]:
    def show(cell: Mapping[str, Any]) -> str:
        value = f"{cell['value']:.4f}"
        interval = "" if cell["low"] is None else f" ({cell['low']:.4f}, {cell['high']:.4f})"
        return (bold.format(value) if cell["best"] else value) + interval

    return show
