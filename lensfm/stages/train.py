"""Fit one entry of `models:` on the training rows."""

import json
from pathlib import Path

from lensfm.core.errors import error_context
from lensfm.core.project import CHECKED, FEATURES, MODELS, SPLIT, Project
from lensfm.data.splits import Split
from lensfm.features.encoded import EncodedDataset, load_features
from lensfm.features.holdout import Holdout
from lensfm.models.base import TrainingData
from lensfm.models.registry import recommender_of
from lensfm.models.store import save_model, save_not_applicable
from lensfm.models.trained import not_applicable, train
from lensfm.stages import run


def fit_and_save(project: Project, name: str, rows: EncodedDataset, folder: Path) -> None:
    """Fit a model on these rows and save it, or save why it is not applicable to them."""
    recommender = recommender_of(project, name)
    checked = json.loads((CHECKED / f"{name}.json").read_bytes())
    data = TrainingData(rows, project.section("split", Split), checked["repeats"])
    if reason := not_applicable(recommender, data):
        save_not_applicable(reason, folder)
        print(f"{name}: not applicable, since {reason}")
        return
    with error_context(f"model {name}"):
        model = train(recommender, data)
        model.training["params"] = project.params_of(name)
        if checked["plugins"]:  # so that other code for scoring is another model to DVC
            model.training["plugins"] = checked["plugins"]
        save_model(model, folder)
    facts = {key: model.training[key] for key in ("epochs",) if key in model.training}
    facts |= model.training.get("chosen", {})
    print(
        f"{name}: fitted on {len(rows.ratings):,} rows"
        + "".join(f", {k} {v}" for k, v in facts.items())
    )


def main(project: Project, name: str) -> None:
    rows = Holdout.load(load_features(FEATURES), project.section("split", Split), SPLIT).training()
    fit_and_save(project, name, rows, MODELS / name)


if __name__ == "__main__":
    run(main)
