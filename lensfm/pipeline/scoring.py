"""What the stages `evaluate` and `baselines` do."""

from pathlib import Path

from lensfm.core.errors import error_context
from lensfm.evaluation.diagnostics import random_order
from lensfm.evaluation.predictions import Predictions
from lensfm.evaluation.scores import Scores, score_model, values_of, write_scores
from lensfm.evaluation.settings import Evaluation
from lensfm.evaluation.tables import write_tables
from lensfm.evaluation.testset import TestSet
from lensfm.features.holdout import Holdout
from lensfm.interface.training_data import TrainingData
from lensfm.models.fitting.training import train
from lensfm.models.registry import parse_entry
from lensfm.models.store import NotApplicable, load_model


def evaluate_saved(
    model_folder: Path, holdout: Holdout, settings: Evaluation, folder: Path
) -> None:
    """Score a saved model on the test rows, and write its scores and predictions."""
    name = model_folder.name
    with error_context(f"model {name}"):
        try:
            model = load_model(model_folder, allow_plugins=True)
        except NotApplicable as error:
            write_scores(Scores(name, {"not_applicable": error.reason}), folder)
            return
        found = Predictions(model, TestSet(holdout, model, settings))
        scores = score_model(name, found)
        write_scores(scores, folder)
        write_tables(found, scores.per_user, folder)


def evaluate_baselines(holdout: Holdout, settings: Evaluation, folder: Path) -> None:
    """Fit and score the baselines that suit the protocol, and write each one's scores."""
    data = TrainingData(holdout.training(), holdout.split, settings.repeats)

    def fitted(solver: str) -> Predictions:
        model = train(parse_entry({"solver": solver}), data)
        return Predictions(model, TestSet(holdout, model, settings))

    by_label = {}
    has_lists = not data.dataset.lacks_pairs
    if has_lists and data.looks_ahead:
        by_label["(trending)"] = fitted("trending").catalog.statistics
    if has_lists and settings.repeats:
        by_label["(buy it again)"] = fitted("repeat").catalog.statistics
    mean = parse_entry({"solver": "mean"})
    plain = fitted("popularity" if mean.why_not(data.dataset) else "mean")
    if likelihood := plain.model.likelihood:
        by_label[likelihood.constant_baseline] = plain.errors
    if has_lists:
        by_label["(random order)"] = random_order(plain.model, plain.test)
    for number, (label, statistics) in enumerate(by_label.items()):
        (folder / str(number)).mkdir()
        write_scores(Scores(label, values_of(statistics), statistics), folder / str(number))
