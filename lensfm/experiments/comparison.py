"""Two sets of results: what was changed, and whether the difference is more than noise."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from lensfm.core.formatting import as_table, by_column
from lensfm.evaluation.bootstrap import bootstrap, verdict
from lensfm.evaluation.metrics import cutoff_of, metric_of, value_of
from lensfm.evaluation.scores import Scores


@dataclass(frozen=True)
class Results:
    label: str
    params: Mapping[str, Any]
    scores: Mapping[str, Scores]
    baselines: Mapping[str, Scores] = field(default_factory=dict)

    @property
    def with_baselines(self) -> dict[str, Scores]:
        return {**self.scores, **self.baselines}


def flat_params(params: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in params.items():
        if isinstance(value, Mapping):
            yield from flat_params(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _why_not_comparable(metric: str, before: Scores, after: Scores) -> str | None:
    """Say which part of the protocol differs, of those that a metric depends on."""
    a, b = before.protocol, after.protocol
    if before.test_rows != after.test_rows:
        return "other test rows"
    if cutoff_of(metric, a["cutoffs"]) != cutoff_of(metric, b["cutoffs"]):
        return "another k"
    return next(
        (f"another {key}" for key in metric_of(metric).depends_on if a[key] != b[key]), None
    )


def compare(a: Results, b: Results) -> dict[str, Any]:
    """Return the params that differ, and each metric's difference with its paired interval."""
    old, new = dict(flat_params(a.params)), dict(flat_params(b.params))
    models = [model for model in a.scores if model in b.scores]
    paired = len({each.test_rows for side in (a, b) for each in side.scores.values()} - {""}) <= 1
    rows = []
    for model in models:
        before, after = a.scores[model], b.scores[model]
        estimates = bootstrap({"a": before.per_user, "b": after.per_user}) if paired else {}
        for name in (name for name in before.per_user if name in after.per_user):
            first, second = (value_of(name, each.per_user[name]) for each in (before, after))
            if first is None or second is None:
                continue
            if reason := _why_not_comparable(name, before, after):
                interval, said = None, f"not comparable: {reason}"
            else:
                gap = estimates["b"][name] - estimates["a"][name]
                interval, said = gap.interval, verdict(name, gap)
            values = {"a": first, "b": second, "difference": second - first}
            rows.append(
                {"model": model, "metric": name, **values, "interval": interval, "verdict": said}
            )
    return {
        "a": a.label,
        "b": b.label,
        "params": [
            {"param": key, "a": old.get(key), "b": new.get(key)}
            for key in old | new
            if old.get(key) != new.get(key)
        ],
        "paired": paired,
        "only_in_a": [model for model in a.scores if model not in models],
        "only_in_b": [model for model in b.scores if model not in models],
        "metrics": rows,
    }


def describe(comparison: Mapping[str, Any]) -> str:
    """Put a comparison in plain words and tables."""
    lines = [f"A is {comparison['a']}, B is {comparison['b']}.", ""]
    changes = [
        {"param": each["param"]}
        | {s.upper(): "-" if each[s] is None else str(each[s]) for s in "ab"}
        for each in comparison["params"]
    ]
    lines.append(as_table(by_column(changes)) if changes else "No params changed.\n")
    changed = {row["model"] for row in comparison["metrics"] if row["verdict"] != "the same"}
    rows = [
        {"model": row["model"], "metric": row["metric"], "A": row["a"], "B": row["b"]}
        | {"B - A": f"{row['difference']:+.4f}"}
        | {"95% interval": row["interval"] and "{:+.4f} to {:+.4f}".format(*row["interval"])}
        | {"B is": row["verdict"]}
        for row in comparison["metrics"]
        if row["model"] in changed
    ]
    if rows:
        lines.append(as_table(by_column(rows)))
    if not comparison["paired"]:
        lines.append(
            "The test rows differ, so nothing is paired: a gap may come from the rows alone."
        )
    groups = {
        "Exactly the same results": {row["model"] for row in comparison["metrics"]} - changed,
        "Only in A": comparison["only_in_a"],
        "Only in B": comparison["only_in_b"],
    }
    lines += [f"{what}: {', '.join(sorted(models))}." for what, models in groups.items() if models]
    return "\n".join(lines).rstrip()
