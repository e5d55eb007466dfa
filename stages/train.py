"""Fit one entry of `models:` on the training rows."""

import numpy as np

from lensfm.core.errors import blame
from lensfm.core.project import FEATURES, MODELS, TEST_ROWS, Project
from lensfm.features.encoded import load_features
from lensfm.model.store import save_model
from lensfm.solvers import parse_entry
from lensfm.solvers.training import train
from lensfm.splits import Split
from stages import run


def main(project: Project, name: str) -> None:
    entry, split = project.entry(name), project.section("split", Split)
    with blame(f"model {name}"):
        solver = parse_entry(entry)
        model = train(load_features(FEATURES).select(~np.load(TEST_ROWS)), solver, split)
    save_model(model, MODELS / name)
    print(f"{name}: {model.training['epochs']} of {solver.epochs} epochs")


if __name__ == "__main__":
    run(main)
