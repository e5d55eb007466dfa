"""Fit and score the trivial baselines, which stand beside the models in every table."""

from lensfm.core.project import BASELINES, FEATURES, SPLIT, Project
from lensfm.core.storage import new_folder
from lensfm.evaluation.settings import Evaluation
from lensfm.features.encoded import load_features
from lensfm.features.holdout import Holdout
from lensfm.pipeline.running import run
from lensfm.pipeline.scoring import evaluate_baselines


def main(project: Project) -> None:
    holdout = Holdout.load(load_features(FEATURES), SPLIT)
    with new_folder(BASELINES) as folder:
        evaluate_baselines(holdout, project.section("evaluate", Evaluation), folder)


if __name__ == "__main__":
    run(main)
