"""The content of metrics/intervals.json as a table, for a terminal, a paper or a program."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lensfm.core import formatting
from lensfm.evaluation.metrics import chosen_names, is_main, label_of, metric_of

# For each row's label and each metric: its value, the ends of its interval, and whether it is best.
Cells = dict[str, dict[str, dict[str, Any]]]


def _cutoffs(results: Mapping[str, Any]) -> dict[str, int]:
    return dict(results.get("origin", {}).get("cutoffs", {"_at_k": 0}))


def _cells(
    results: Mapping[str, Any], metrics: Sequence[str], only_main: bool
) -> tuple[list[str], Cells]:
    """Return the names of the metrics to show, and the cells of the models and baselines."""
    rows: Cells = {
        # The results of some earlier commits have baselines without intervals.
        label: {
            n: e if isinstance(e, dict) else {"value": e, "low": None, "high": None}
            for n, e in own.items()
        }
        for label, own in (results["models"] | results.get("baselines", {})).items()
    }
    known = list(dict.fromkeys(name for own in results["models"].values() for name in own))
    known.sort(key=lambda name: not metric_of(name).lower_is_better)
    names = chosen_names(metrics, known, _cutoffs(results))
    names = names or [name for name in known if is_main(name) or not only_main]
    best = {
        name: metric_of(name).best(own[name]["value"] for own in rows.values() if name in own)
        for name in names
    }
    return names, {
        label: {
            name: own[name] | {"best": own[name]["value"] == best[name]}
            for name in names
            if name in own
        }
        for label, own in rows.items()
    }


def metrics_table(
    results: Mapping[str, Any], style: str = "table", metrics: Sequence[str] = ()
) -> str:
    """Lay out the models and the trivial baselines, with these metrics or the default ones."""
    names, cells = _cells(results, metrics, only_main=style == "table")
    headers = {n: n if style == "table" else label_of(n, _cutoffs(results)) for n in names}
    origin = {key: results["origin"][key] for key in ("dataset", "split") if "origin" in results}
    caption = "; ".join(f"{key}: {value}" for key, value in origin.items())

    def grid(
        escape: Callable[[str], str], show: Callable[[Mapping[str, Any]], Any]
    ) -> formatting.Columns:
        columns = {
            escape(headers[name]): [
                show(own[name]) if name in own else None for own in cells.values()
            ]
            for name in names
        }
        return {"model": [escape(label) for label in cells]} | columns

    if style == "markdown":
        table = formatting.as_markdown(grid(formatting.escape_markdown, _with_interval("**{}**")))
        return f"{table}\n{formatting.escape_markdown(caption)}\n"
    if style == "latex":
        table = formatting.as_latex(grid(formatting.escape_latex, _with_interval(r"\textbf{{{}}}")))
        return f"% {caption}\n{table}"
    if style == "table":
        table = formatting.as_table(grid(str, lambda cell: cell["value"]))
        return table + "".join(f"{line}\n" for line in [caption, *results.get("notes", ())] if line)
    long = formatting.by_column(
        [
            {"model": label, "metric": name} | cell | origin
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
