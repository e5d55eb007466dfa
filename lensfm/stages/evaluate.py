"""Score one saved model on the test rows."""

from lensfm.core.errors import error_context
from lensfm.core.project import FEATURES, MODELS, SCORES, SPLIT, Project
from lensfm.core.storage import new_folder
from lensfm.data.splits import Split
from lensfm.evaluation.scores import Scores, score_model, write_predictions, write_scores
from lensfm.evaluation.settings import Evaluation
from lensfm.evaluation.testset import Predictions, TestSet
from lensfm.features.encoded import load_features
from lensfm.features.holdout import Holdout
from lensfm.models.registry import use_plugins_of
from lensfm.models.store import NotApplicable, load_model
from lensfm.stages import run


def main(project: Project, name: str) -> None:
    settings = project.section("evaluate", Evaluation)
    use_plugins_of(project.root)
    with new_folder(SCORES / name) as folder, error_context(f"model {name}"):
        try:
            model = load_model(MODELS / name, allow_plugins=True)
        except NotApplicable as error:
            write_scores(Scores(name, {"not_applicable": error.reason}), folder)
            return
        holdout = Holdout.load(load_features(FEATURES), project.section("split", Split), SPLIT)
        found = Predictions(model, TestSet(holdout, model, settings))
        write_scores(score_model(name, found), folder)
        write_predictions(found, folder)


if __name__ == "__main__":
    run(main)
