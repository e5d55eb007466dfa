"""Score one saved model on the test rows."""

from lensfm.core.project import FEATURES, MODELS, SCORES, SPLIT, Project
from lensfm.core.storage import new_folder
from lensfm.evaluation.settings import Evaluation
from lensfm.features.encoded import load_features
from lensfm.features.holdout import Holdout
from lensfm.models.registry import use_plugins_of
from lensfm.pipeline.running import run
from lensfm.pipeline.scoring import evaluate_saved


def main(project: Project, name: str) -> None:
    holdout = Holdout.load(load_features(FEATURES), SPLIT)
    use_plugins_of(project.root)
    with new_folder(SCORES / name) as folder:
        evaluate_saved(MODELS / name, holdout, project.section("evaluate", Evaluation), folder)


if __name__ == "__main__":
    run(main)
