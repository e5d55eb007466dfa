"""What the stages `check`, `train` and `refit` do."""

from dataclasses import replace
from pathlib import Path

from lensfm.core.errors import error_context
from lensfm.core.project import Project
from lensfm.core.storage import hash_files, write_json
from lensfm.core.version import REQUIREMENTS, code_hash
from lensfm.evaluation.settings import Evaluation
from lensfm.features.holdout import Holdout
from lensfm.interface.training_data import TrainingData
from lensfm.models.fitting.training import train, with_filtered_rows
from lensfm.models.registry import recommender_of
from lensfm.models.store import save_model, save_not_applicable
from lensfm.serving.current import origin_of, plugins_hash


def write_dependencies(project: Project, folder: Path) -> None:
    """Write, for each model, what its fit depends on beside its entry and the data.

    So DVC fits again only the models that a change of `evaluate.repeats` or of a plugin concerns.
    The code is in it too, which keeps a dependency for each model out of dvc.lock.
    """
    pins = hash_files(project.root, list(project.root.glob(REQUIREMENTS.name)))
    common = {
        "code": code_hash(),
        "requirements": pins,
        "repeats": project.section("evaluate", Evaluation).repeats,
    }
    for name in project.models:
        write_json(folder / f"{name}.json", common | {"plugins": plugins_hash(project, name)})


def fit_and_save(project: Project, name: str, holdout: Holdout, folder: Path) -> str:
    """Fit a model on the training rows and save it, or save why it is not applicable to them.

    Returns a line that says what was done.
    """
    recommender = recommender_of(project, name)
    repeats = project.section("evaluate", Evaluation).repeats
    origin = origin_of(project, name, holdout.dataset.source)
    data = TrainingData(holdout.training(), holdout.split, repeats)
    # Without a filter, the fit can have the memory of the whole dataset.
    filtered = holdout if holdout.split.filter.drops_rows else None
    del holdout
    if reason := recommender.why_not(data.dataset):
        save_not_applicable(reason, folder)
        return f"{name}: not applicable, since {reason}"
    with error_context(f"model {name}"):
        model = replace(train(recommender, data), origin=origin)
        save_model(with_filtered_rows(model, filtered) if filtered else model, folder)
    facts = {key: model.training[key] for key in ("epochs",) if key in model.training}
    facts |= model.training.get("chosen", {})
    chosen = "".join(f", {key} {value}" for key, value in facts.items())
    return f"{name}: fitted on {model.training['rows']:,} rows{chosen}"
