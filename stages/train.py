"""Fit one entry of `models:` on the training rows."""

from lensfm.core.project import FEATURES, MODELS, SPLIT, Project
from lensfm.features.encoded import load_features
from lensfm.features.holdout import Holdout
from lensfm.pipeline.fitting import fit_and_save
from lensfm.pipeline.running import run


def main(project: Project, name: str) -> None:
    # The rows are given no name here, so that the fit can free those that it doesn't need.
    print(fit_and_save(project, name, Holdout.load(load_features(FEATURES), SPLIT), MODELS / name))


if __name__ == "__main__":
    run(main)
