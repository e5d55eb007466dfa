"""Fit one entry of `models:` on all rows that pass the filter, for real use."""

from lensfm.core.project import FEATURES, FINAL, Project
from lensfm.data.splits import Split
from lensfm.features.encoded import load_features
from lensfm.features.holdout import filtered
from lensfm.stages import run
from lensfm.stages.train import fit_and_save


def main(project: Project, name: str) -> None:
    split = project.section("split", Split)
    rows = filtered(load_features(FEATURES), split.filter, with_test_table=split.method == "given")
    fit_and_save(project, name, rows, FINAL / name)


if __name__ == "__main__":
    run(main)
