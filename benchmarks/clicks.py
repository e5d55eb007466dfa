"""Click prediction: accuracy through `dvc repro`, and speed beside xLearn and myFM."""

import json
from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path

from benchmarks.common import ATTRIBUTES, DEFAULTS, Row, Task, best_time, options
from benchmarks.datasets import given, ml_1m_labels
from benchmarks.fits import THREADS, less, ratio_row
from benchmarks.projects import project_on, results_of
from lensfm.core.project import SOURCES
from lensfm.data.splits import Split
from lensfm.experiments.jobs import read_features
from lensfm.features.holdout import Holdout

FIELDS = [*ATTRIBUTES, "context"]
MODELS = {name: DEFAULTS[name] for name in ("baseline", "fm", "bayes_fm")}
MODELS["fwfm"] = {"solver": "fwfm", "features": FIELDS}
KEYS = {"columns": {"label": "click"}, "context": "all"}


@cache
def _projects() -> dict[str, Path]:
    if not options().data:
        return {}
    tables = {"Frappe": given("frappe", "train", "valid", "test"), "ml-1m": ml_1m_labels()}
    split = {"method": "given", "train_on_validation": False}
    return {name: project_on(own, KEYS, split=split, models=MODELS) for name, own in tables.items()}


def click_rows() -> Iterator[Row]:
    results = {name: results_of(project) for name, project in _projects().items()}
    for model in ("(base rate)", *MODELS) if results else ():
        yield {"Model": f"`{model}`"} | {
            f"{name}: {label}": own[model][metric]
            for name, own in results.items()
            for metric, label in (("auc", "AUC"), ("log_loss", "log loss"))
        }


def _to_xlearns_best(name: str, task: Task) -> Row:
    """Time the first entries that are as good as xLearn's best, less its reading of the file."""
    grid = product((("FM", 32), ("FFM", 8)), (2e-5, 2e-4), (10, 30))
    settings = [
        {"kind": kind, "k": k, "lambda": penalty, "lr": 0.2, "epoch": epochs}
        for (kind, k), penalty, epochs in grid
    ]
    runs = [(task.peer("xlearn_clicks", THREADS[-1], **each), each) for each in settings]
    print(json.dumps(runs), flush=True)
    best, chosen = min(runs, key=lambda run: run[0][1] if run[0] else 0)
    theirs = less(best, task.peer("xlearn_clicks", THREADS[-1], **chosen | {"epoch": 1}))
    fixed = {"rank": 31, "regularization": 1, "calibration": (0, 1)}
    for epochs in (1, 2, 3, 4, 5, 6, 8, 12, 20):
        for entry in (
            {"solver": "sgd", "features": FIELDS, "rank": 16, "epochs": epochs},
            MODELS["fwfm"] | fixed | {"epochs": epochs},
            MODELS["fwfm"] | fixed | {"epochs": epochs, "calibration": "auto"},
        ):
            loss = task.measure(task.fit(entry), "log_loss")
            if not best or loss <= best[1]:
                ours = best_time(lambda entry=entry: task.fit(entry), 3), loss
                job = f"To xLearn's log loss on {name}: `{entry['solver']}`, {epochs} epochs"
                job += ", calibrated" if entry.get("calibration") == "auto" else ""
                peer = f"xLearn's {chosen['kind']}, {chosen['epoch']} epochs"
                return ratio_row(job, ours, peer, theirs)
    return {"Job": f"To xLearn's log loss on {name}", "lensfm": "not reached"}


def click_speed_rows() -> Iterator[Row]:
    for name, project in _projects().items():
        features = read_features(project / SOURCES / "own")
        task = Task(Holdout.of(features, Split(method="given"))).validation
        yield _to_xlearns_best(name, task)
        entry = {"solver": "gibbs", "features": FIELDS, "rank": 30}

        def sweeps(count: int, task: Task = task, entry: Row = entry) -> tuple[float, float]:
            loss = task.measure(task.fit(entry | {"epochs": count}), "log_loss")
            return best_time(lambda: task.fit(entry | {"epochs": count}), 1), loss

        ours = less(sweeps(10), sweeps(2), 1 / 8)
        theirs = less(*(task.peer("myfm_clicks", rank=30, sweeps=n) for n in (10, 2)), 1 / 8)
        job = f"A probit sweep, rank 30, {name} (log loss at 10)"
        yield ratio_row(job, ours, "myFM's classifier", theirs)
