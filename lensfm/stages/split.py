"""Filter the rows, and mark the training and test rows."""

import numpy as np

from lensfm.core.project import FEATURES, SPLIT, Project
from lensfm.core.storage import new_folder
from lensfm.data.splits import Split
from lensfm.features.encoded import load_features
from lensfm.features.holdout import Holdout
from lensfm.stages import run


def main(project: Project) -> None:
    split, dataset = project.section("split", Split), load_features(FEATURES)
    holdout = Holdout.of(dataset, split)
    with new_folder(SPLIT) as folder:
        holdout.save(folder)
    parts, rows = holdout.parts, dataset.ratings
    if split.filter.drops_rows:
        kept = parts.train | parts.test | parts.history
        users, items = (np.count_nonzero(np.bincount(ids[kept])) for ids in (rows.user, rows.item))
        print(f"the filter keeps {kept.sum():,} rows, {users:,} users and {items:,} items")
    if dataset.given_test_rows and split.method != "given":
        print("the test table is not used, since split.method is not `given`")
    revealed = (
        f", {parts.history.sum():,} rows of held-out users' histories" * parts.history.any().item()
    )
    print(f"{parts.train.sum():,} training rows, {parts.test.sum():,} test rows{revealed}")


if __name__ == "__main__":
    run(main)
