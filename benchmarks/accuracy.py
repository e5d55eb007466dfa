"""`make results`: the tables of docs/results.md."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from benchmarks.clicks import click_rows
from benchmarks.common import (
    ATTRIBUTES,
    DEFAULTS,
    IDS,
    MYFM_FEATURES,
    U1,
    Row,
    Task,
    dataset,
    write_tables,
)
from benchmarks.future import future_rows, rolling_rows
from benchmarks.ranking import ablation_rows, new_item_rows, protocol_rows, strict_rows, text_rows
from lensfm.data.splits import Split
from lensfm.features.holdout import Holdout

BAYES = DEFAULTS["bayes_fm"]
RATING_MODELS = ("baseline", "mf", "svdpp", "fm", "bayes_fm")


def feature_rows() -> Iterator[Row]:
    tasks = {
        f"{name}, {method}": Task.of(name, Split(method=method))
        for name in ("ml-100k", "ml-latest-small")
        for method in ("random", "user_temporal", "temporal")
    }
    entries = {f"`{name}`": DEFAULTS[name] for name in RATING_MODELS[:-1]}
    entries["`poly2`, on `fm`'s features"] = {"solver": "poly2", "features": ATTRIBUTES}
    entries["`als`: user, item"] = {"solver": "als", "features": IDS}
    features: list[str] = []
    for added in (
        IDS,
        ["item_attributes"],
        ["user_attributes"],
        ["history"],
        ["audience"],
        ["user_count", "item_count"],
        ["session"],
    ):
        label = "+ " if features else "`gibbs`: "
        features = features + added
        entries[label + ", ".join(added)] = BAYES | {"features": features}
    for label, entry in entries.items():
        yield {"Model": label} | {key: task.measure(task.fit(entry)) for key, task in tasks.items()}


def peer_rows() -> Iterator[Row]:
    def row(label: str, task: Task, features: list[str] | None = None, **myfm: Any) -> Row:
        ours = task.measure(task.fit(BAYES | {"features": features or BAYES["features"]}))
        theirs = task.peer("myfm", **myfm) if myfm else ("", "")
        return {
            "Data": label,
            "`bayes_fm`": ours,
            "myFM, measured": theirs[1] if theirs else "missing",
        }

    folds = [Task.of("ml-100k", U1.model_copy(update={"fold": n + 1})) for n in range(5)]
    yield row("ml-100k u1", folds[0], probit=True)
    yield row("ml-100k u1, on myFM's features", folds[0], MYFM_FEATURES, probit=True)
    mean = float(np.mean([task.measure(task.fit(BAYES)) for task in folds]))
    yield {"Data": "ml-100k, mean of u1 to u5", "`bayes_fm`": mean}
    yield row(
        "ml-100k, user_temporal", Task.of("ml-100k", Split(method="user_temporal")), probit=True
    )
    small = Task.of("ml-latest-small", Split())
    yield row("ml-latest-small, random", small, probit=False)
    yield row("ml-latest-small, on myFM's features", small, MYFM_FEATURES, probit=False)
    large = Task.tenth("ml-1m")
    untimed = " without timestamps" * (large.training.ratings.timestamp is None)
    yield row(f"ml-1m{untimed}, 90/10", large)


def robustness_rows() -> Iterator[Row]:
    def changed(name: str, share: float, factor: float) -> Task:
        whole = dataset(name)
        kept = whole.select(np.random.default_rng(0).random(len(whole.ratings)) < share)
        old = kept.ratings
        ratings = replace(old, value=(old.value - 1) * factor) if factor else old
        return Task(Holdout.of(replace(kept, ratings=ratings, declared_scale=None), Split()))

    for label, task in {
        "ml-100k": changed("ml-100k", 1, 0),
        "ml-100k on 0 to 10": changed("ml-100k", 1, 2.5),
        "ml-100k on 0 to 100": changed("ml-100k", 1, 25),
        "5% of ml-100k": changed("ml-100k", 0.05, 0),
        "5% of ml-latest-small": changed("ml-latest-small", 0.05, 0),
        "3% of ml-1m": changed("ml-1m", 0.03, 0),
    }.items():
        models = {name: task.fit(DEFAULTS[name]) for name in RATING_MODELS}
        rows, counts = task.test_rows, task.training.user_counts
        mean, std = models["bayes_fm"].scorer.predict_with_std(models["bayes_fm"].pairs(rows))
        inside = np.abs(rows.value - mean.clip(*task.training.scale)) <= 1.645 * std
        row = {"Data": label, "Users with under 5": f"{np.mean(counts[counts > 0] < 5):.0%}"}
        row |= {f"`{name}`": task.measure(model) for name, model in models.items()}
        yield row | {"In the 90% interval": f"{inside.mean():.1%}"}


def unrated_rows() -> Iterator[Row]:
    """The RMSE on test rows whose item has no training rating, pooled over six random splits."""
    tasks = [Task.of("ml-100k", Split(seed=seed)) for seed in range(6)]
    row: Row = {}
    for name in RATING_MODELS:
        errors = []
        for task in tasks:
            model, rows = task.fit(DEFAULTS[name]), task.test_rows
            rows = rows.take(model.item_counts[rows.item] == 0)
            errors.extend(model.predictions(model.scorer.predict(model.pairs(rows))) - rows.value)
        row |= {"Test rows": len(errors), f"`{name}`": float(np.sqrt(np.mean(np.square(errors))))}
    yield row


def implicit_rows() -> Iterator[Row]:
    names = ("liked_only", "factors", "regularization", "alpha")
    grid = product((True, False), (16, 32, 64, 128), (3, 10, 30, 100), (1, 3))
    settings = [dict(zip(names, each, strict=True)) for each in grid]
    for name in ("ml-100k", "ml-1m"):
        task = Task.of(name, Split())
        row: Row = {"Data": name}
        for model in ("popular", "ials"):
            row[f"`{model}`"] = task.measure(task.fit(DEFAULTS[model]), "catalog_ndcg_at_k")
        validation = task.validation
        best = max(settings, key=lambda each: (validation.peer("implicit", 2, **each) or (0, 0))[1])
        theirs = task.peer("implicit", 2, **best)
        chosen = ", ".join(f"{key} {value}" for key, value in best.items())
        yield row | (
            {"implicit, tuned": theirs[1], "Its settings": chosen}
            if theirs
            else {"implicit, tuned": "missing"}
        )


if __name__ == "__main__":
    tables = {
        "features": feature_rows,
        "peers": peer_rows,
        "robustness": robustness_rows,
        "unrated": unrated_rows,
        "implicit": implicit_rows,
        "future": future_rows,
        "rolling": rolling_rows,
        "text": text_rows,
        "clicks": click_rows,
        "protocols": protocol_rows,
        "ablation": ablation_rows,
        "strict": strict_rows,
        "new-items": new_item_rows,
    }
    write_tables("results.md", tables)
