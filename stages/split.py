"""Filter the rows, and mark the training and test rows."""

from lensfm.core.project import FEATURES, SPLIT, Project
from lensfm.core.storage import new_folder
from lensfm.data.splits import Split
from lensfm.features.encoded import load_features
from lensfm.features.holdout import Holdout
from lensfm.pipeline.data import describe_split
from lensfm.pipeline.running import run


def main(project: Project) -> None:
    holdout = Holdout.of(load_features(FEATURES), project.section("split", Split))
    with new_folder(SPLIT) as folder:
        holdout.save(folder)
    print(describe_split(holdout))


if __name__ == "__main__":
    run(main)
