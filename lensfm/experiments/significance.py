"""Several models on the same test rows: which differences are more than noise."""

from collections.abc import Mapping, Sequence
from typing import Any

from lensfm.core.errors import LensfmError, suggest
from lensfm.core.formatting import as_table, by_column
from lensfm.evaluation.bootstrap import SIGNIFICANCE, bootstrap, holm, verdict
from lensfm.evaluation.metrics import chosen_names, is_main
from lensfm.evaluation.scores import Scores


def compare_models(
    scores: Mapping[str, Scores], models: Sequence[str], metrics: Sequence[str]
) -> list[dict[str, Any]]:
    """Compare each later model with the first. The p-values are corrected over all of the rows."""
    for name in (name for name in models if name not in scores):
        raise LensfmError(f"there are no results of a model {name!r}; {suggest(name, scores)}")
    first, *others = dict.fromkeys(models)
    if not others:
        raise LensfmError("give --model at least twice, for the models to compare")
    estimates = bootstrap({name: scores[name].per_user for name in (first, *others)})
    if not (known := list(estimates[first])):
        raise LensfmError(f"{first} has no metrics, since it is not applicable")
    cutoffs = next(own.protocol["cutoffs"] for own in scores.values() if own.protocol)
    names = chosen_names(metrics, known, cutoffs)
    names = names or list(filter(is_main, known))
    pairs = [(model, name) for model in others for name in names if name in estimates[model]]
    if not pairs:
        raise LensfmError(f"the other models share none of these metrics with {first}")
    gaps = [estimates[model][name] - estimates[first][name] for model, name in pairs]
    return [
        {
            "a": first,
            "b": model,
            "metric": name,
            "value_a": estimates[first][name].value,
            "value_b": estimates[model][name].value,
            "difference": gap.value,
            "interval": gap.interval,
            "p_value": gap.p_value,
            "corrected_p_value": corrected,
            "verdict": "no clear difference"
            if gap.sign and (corrected or 0) >= SIGNIFICANCE
            else verdict(name, gap),
        }
        for (model, name), gap, corrected in zip(
            pairs, gaps, holm([gap.p_value for gap in gaps]), strict=True
        )
    ]


def describe(rows: Sequence[Mapping[str, Any]]) -> str:
    """Put a comparison of models in a table."""

    def p(value: float | None) -> str | None:
        return None if value is None else f"{value:.4f}" if value >= 0.0001 else "<0.0001"

    shown = [
        {"B": row["b"], "metric": row["metric"], "of A": row["value_a"], "of B": row["value_b"]}
        | {"B - A": f"{row['difference']:+.4f}"}
        | {"95% interval": row["interval"] and "{:+.4f} to {:+.4f}".format(*row["interval"])}
        | {"p": p(row["p_value"]), "corrected": p(row["corrected_p_value"]), "B is": row["verdict"]}
        for row in rows
    ]
    note = f"A is {rows[0]['a']}. Holm's method corrects p for these {len(rows)} comparisons."
    return as_table(by_column(shown)) + note
