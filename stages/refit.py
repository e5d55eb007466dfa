"""Fit one entry of `models:` on all rows that pass the filter, for real use."""

from lensfm.core.project import FEATURES, FINAL, Project
from lensfm.data.splits import Split
from lensfm.features.encoded import load_features
from lensfm.features.holdout import without_test_rows
from lensfm.pipeline.fitting import fit_and_save
from lensfm.pipeline.running import run


def main(project: Project, name: str) -> None:
    split = project.section("split", Split)
    all_rows = without_test_rows(load_features(FEATURES), split)
    print(fit_and_save(project, name, all_rows, FINAL / name))


if __name__ == "__main__":
    run(main)
