"""Fit one entry of `models:` on the training rows."""

from lensfm.core.project import FEATURES, MODELS, SPLIT, Project
from lensfm.data.splits import Split
from lensfm.features.encoded import load_features
from lensfm.features.holdout import Holdout
from lensfm.pipeline.fitting import fit_and_save
from lensfm.pipeline.running import run


def main(project: Project, name: str) -> None:
    split = project.section("split", Split)
    print(
        fit_and_save(
            project, name, Holdout.load(load_features(FEATURES), split, SPLIT), MODELS / name
        )
    )


if __name__ == "__main__":
    run(main)
