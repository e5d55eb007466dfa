"""A project's current model. Each model records what it was fitted from, and that alone decides."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lensfm.core.arrays import UNKNOWN
from lensfm.core.errors import LensfmError, error_context
from lensfm.core.notes import Note
from lensfm.core.project import FEATURES, FINAL, METRICS, MODELS, PLUGINS, Project
from lensfm.core.settings import Settings, as_numbers
from lensfm.core.storage import hash_files
from lensfm.core.version import code_hash
from lensfm.data.fingerprint import source_changed
from lensfm.data.splits import Split
from lensfm.evaluation.metrics import RANKING_METRIC, metric_of
from lensfm.evaluation.settings import Evaluation
from lensfm.features.encoded import load_features
from lensfm.interface.likelihoods import LIKELIHOODS
from lensfm.interface.trained import OtherRows, TrainedModel
from lensfm.models.registry import names_plugin, plugin_files, use_plugins_of
from lensfm.models.store import INDEX, load_model


class DefaultModel(Settings):
    """`recommend:` or `predict:` in params.yaml."""

    model: str | None = None


def plugins_hash(project: Project, name: str) -> str | None:
    """Return a hash of the project's plugins, if this model's entry names one."""
    folder = project.root / PLUGINS
    return hash_files(folder, plugin_files(folder)) if names_plugin(project.entry(name)) else None


def origin_of(project: Project, name: str, source: dict[str, Any]) -> dict[str, Any]:
    """Return all that a fit of this model depends on now, given its data's fingerprint."""
    split = project.section("split", Split).model_dump(mode="json")
    params = {"model": project.entry(name), "split": split}
    return {
        "source": source,
        "params": as_numbers(params) | {"repeats": project.section("evaluate", Evaluation).repeats},
        "code": code_hash(),
        "plugins": plugins_hash(project, name),
    }


def changes_since(origin: dict[str, Any], project: Project, name: str) -> list[str]:
    """Say in what ways a model with this origin is out of date."""
    if not origin:
        return ["was fitted by an earlier lensfm"]
    now = origin_of(project, name, {})
    reasons = {
        "was not fitted with the params in params.yaml": origin["params"] != now["params"],
        "was fitted before the data last changed": source_changed(origin["source"], project.source),
        "was fitted by other code": origin["code"] != now["code"],
        "was fitted before plugins/ last changed": origin["plugins"] != now["plugins"],
    }
    return [reason for reason, holds in reasons.items() if holds]


def default_model(project: Project, section: str, notes: list[Note]) -> str:
    """Return the model that a section names, or failing that the best of the last run."""
    named = project.section(section, DefaultModel).model
    if named in project.models:
        return str(named)
    path = project.root / METRICS / "summary.json"
    summary = json.loads(path.read_bytes()) if path.is_file() else {}
    of_predictions = [each.default_metric for each in LIKELIHOODS.values()]
    for metric in [*(of_predictions if section == "predict" else ()), RANKING_METRIC]:
        if values := {
            summary[m][metric]: m for m in project.models if metric in summary.get(m, ())
        }:
            best = values[metric_of(metric).best(values)]
            notes.append(
                Note(
                    f"`{section}.model` is not among `models`, so {best} is taken for its {metric}"
                )
            )
            return best
    raise LensfmError(f"`{section}.model` in params.yaml names none of its models; give --model")


class Place(NamedTuple):
    """One of the two places where a project may have a model."""

    folder: Path
    rows: str
    command: str  # which brings it up to date


def current_model(project: Project, name: str, notes: list[Note]) -> TrainedModel:
    """Open the final model, or the pipeline's if that is more up to date."""
    with error_context(f"--model is {name!r}"):
        project.entry(name)
    use_plugins_of(project.root)
    final = Place(FINAL / name, "all rows", f"lensfm refit {name}")
    tested = Place(MODELS / name, "the training rows", "dvc repro")
    places = [
        each for each in (final, tested) if (project.root / each.folder / INDEX).is_file()
    ] or [tested]
    usable: list[tuple[int, Place, TrainedModel]] = []
    for place in places:
        try:
            model = _open_if_of_this_dataset(project, place)
        except LensfmError as error:
            if place is places[-1] and not usable:
                raise
            notes.append(Note(str(error)))
            continue
        changes = changes_since(model.origin, project, name)
        usable.append((len(changes), place, model))
        if not changes:
            break
        notes.append(
            Note(f"{place.folder.as_posix()} {' and '.join(changes)}; run `{place.command}`")
        )
    _, used, model = min(usable, key=lambda each: each[0])
    notes.append(Note(f"using {used.folder.as_posix()}, fitted on {used.rows}", is_warning=False))
    return model


def _open_if_of_this_dataset(project: Project, place: Place) -> TrainedModel:
    model = load_model(project.root / place.folder, allow_plugins=True)
    fitted_on = model.origin["source"]["name"] if model.origin else project.source.name
    if fitted_on != project.source.name:
        raise LensfmError(
            f"{place.folder.as_posix()} is a model of {fitted_on}, and the dataset is "
            f"{project.source.name}; run `{place.command}`"
        )
    return model


def with_projects_rows(
    model: TrainedModel, project: Project, users: list[str] | None
) -> TrainedModel:
    """Tell a model of the project's rows, test rows too, of these users or of all."""
    if not (project.root / FEATURES).is_dir():  # they have not been pulled
        return model
    dataset = load_features(project.root / FEATURES)
    if dataset.source.get("name") != project.source.name:
        return model
    is_wanted = np.full(len(dataset.users) + 1, users is None)
    is_wanted[dataset.users.rows_of(users or [])] = True
    rows = is_wanted[:UNKNOWN][dataset.ratings.user]
    return replace(model, other_rows=OtherRows.of(dataset, rows, model.items))
