"""Mark the test rows."""

import numpy as np

from lensfm.core.project import FEATURES, TEST_ROWS, Project
from lensfm.core.storage import new_folder
from lensfm.features.encoded import load_features
from lensfm.splits import Split, split_ratings
from stages import run


def main(project: Project) -> None:
    split = project.section("split", Split)
    test = split_ratings(load_features(FEATURES).ratings, split)
    with new_folder(TEST_ROWS.parent) as folder:
        np.save(folder / TEST_ROWS.name, test)
    print(f"{(~test).sum():,} training rows, {test.sum():,} test rows")


if __name__ == "__main__":
    run(main)
