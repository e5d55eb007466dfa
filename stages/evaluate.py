"""Score one saved model on the test rows."""

import numpy as np

from lensfm.core.project import FEATURES, MODELS, SCORES, TEST_ROWS, Project
from lensfm.core.storage import new_folder
from lensfm.evaluation.evidence import Evaluation
from lensfm.evaluation.scores import write_scores
from lensfm.features.encoded import load_features
from lensfm.model.store import load_model
from stages import run


def main(project: Project, name: str) -> None:
    settings = project.section("evaluate", Evaluation)
    model, features = load_model(MODELS / name), load_features(FEATURES)
    with new_folder(SCORES / name) as folder:
        scores = write_scores(model, features, np.load(TEST_ROWS), settings, folder)
    if "catalog_ndcg_at_k" not in scores.summary:
        print(f"no test rating reaches the relevance threshold of {scores.threshold:g}")


if __name__ == "__main__":
    run(main)
