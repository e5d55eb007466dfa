"""What a solver is: its settings, and a generator of epochs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from lensfm.core.arrays import Array
from lensfm.core.limits import MAX_RANK, check_memory
from lensfm.core.settings import Settings
from lensfm.features.matrix import BlockMatrix
from lensfm.model.weights import Weights

Rank = Annotated[int, Field(ge=0, le=MAX_RANK)]
Epochs = Annotated[int, Field(ge=1, le=1_000_000)]

NO_BIAS = 1e12  # a precision that holds a bias at zero
WIDEST_RANGE = 12  # of the targets: on a longer tail, as of play counts, gradient steps blow up
STARS_SPREAD = 1.12  # the standard deviation of MovieLens's ratings


@dataclass(frozen=True)
class Epoch:
    training_rmse: float | None
    weights: Callable[[], Weights]  # as they are now; call it before the next epoch is drawn


class Solver(Settings):
    """One entry of `models:`. A subclass adds its keys, and `run`."""

    ranks_only: ClassVar[bool] = False  # its scores order items, and are no ratings

    features: list[str] = Field(min_length=1)
    solver: str
    epochs: Epochs = 1
    seed: int = Field(default=0, ge=0, lt=2**63)

    def run(self, matrix: BlockMatrix) -> Iterator[Epoch]:
        raise NotImplementedError

    def check_fits(self, matrix: BlockMatrix, vector_bytes: float, rating_bytes: float) -> None:
        """Given the bytes for each row and column of a table, and for each rating."""
        vectors = sum(block.size + block.width for block in matrix.factor_blocks)
        needed = vectors * vector_bytes + matrix.shape[0] * rating_bytes
        check_memory(needed, "this fit", "lower the rank or use fewer features")


class StoppableSolver(Solver):
    """A solver that overfits with time, and so may stop where validation rows say."""

    early_stopping: bool = False
    validation_fraction: float = Field(default=0.1, gt=0, le=0.5)
    patience: int = Field(default=8, ge=1)


def standardise(ratings: Array, centre: bool = True) -> tuple[Array, float, float]:
    """(targets, intercept, unit). On any scale the targets spread like stars, so settings carry."""
    intercept = float(ratings.mean()) if centre else 0.0
    spread = max(ratings.std() / STARS_SPREAD, np.ptp(ratings) / WIDEST_RANGE)
    unit = float(spread) or abs(float(ratings[0])) or 1.0
    return ((ratings - intercept) / unit).astype(np.float32), intercept, unit
