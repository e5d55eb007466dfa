"""Training rows and one entry of `models:` in, a fitted model out."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.errors import DivergedError
from lensfm.core.progress import progress
from lensfm.features.encoded import Features
from lensfm.features.matrix import BlockMatrix, build_matrix
from lensfm.model.fitted import Fitted
from lensfm.model.scoring import clip, score
from lensfm.solvers.base import Epoch, Solver, StoppableSolver
from lensfm.solvers.folding import fold
from lensfm.splits import Split, held_out

log = logging.getLogger(__name__)

Curve = list[dict[str, Any]]


def train(features: Features, solver: Solver, split: Split) -> Fitted:
    """Fit on all of `features`. The split says only how validation rows are carved from them."""
    settings = solver.model_dump()
    curve = None
    if isinstance(solver, StoppableSolver) and solver.early_stopping:
        validation = held_out(features.ratings, split.for_validation(solver.validation_fraction))
        if validation.any() and not validation.all():
            curve = _validate(features, validation, solver)
            solver = solver.model_copy(update={"epochs": _best(curve)})
        else:
            log.warning("too few ratings to carve validation rows from, so all epochs are run")
    matrix = build_matrix(features, solver.features)
    if matrix.left_out:
        log.warning("left out, since the data lacks them: %s", ", ".join(matrix.left_out))
    refit: Curve = []
    for epoch in _epochs(solver, matrix, "training"):
        refit.append({"epoch": len(refit) + 1, "training": epoch.training_rmse})
    record = {"settings": settings, "epochs": len(refit), "curve": curve or refit}
    weights = epoch.weights()
    _check_finite(*weights.blocks.values())
    del epoch  # and with it the solver's copies of the ratings
    return fold(matrix, weights, solver.ranks_only, record)


def _epochs(solver: Solver, matrix: BlockMatrix, label: str) -> Iterator[Epoch]:
    for epoch in progress(solver.run(matrix), solver.epochs, label):
        _check_finite(epoch.training_rmse or 0)
        yield epoch


def _check_finite(*values: Array | float) -> None:
    if not all(np.isfinite(each).all() for each in values):
        raise DivergedError("the weights left the range of finite numbers; raise regularization")


def _validate(features: Features, validation: Array, solver: StoppableSolver) -> Curve:
    """Fit without the validation rows, until their RMSE has stopped falling."""
    matrix = build_matrix(features.select(~validation), solver.features)
    rows = features.ratings_for(matrix.features.users, matrix.features.items, validation)
    curve: Curve = []
    for epoch in _epochs(solver, matrix, "choosing the epochs"):
        model = fold(matrix, epoch.weights(), solver.ranks_only, {})
        errors = clip(model, score(model, rows.user, rows.item, rows.timestamp)) - rows.value
        rmse = float(np.sqrt(np.square(errors).mean()))
        curve.append({"epoch": len(curve) + 1, "training": epoch.training_rmse, "validation": rmse})
        if len(curve) - _best(curve) >= solver.patience:
            break
    return curve


def _best(curve: Curve) -> int:
    return int(min(curve, key=lambda point: point["validation"])["epoch"])
