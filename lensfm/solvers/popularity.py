"""The most rated items, for everyone."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from lensfm.core.errors import LensfmError
from lensfm.features.matrix import BlockMatrix
from lensfm.model.weights import Weights
from lensfm.solvers.base import Epoch, Solver


class Popularity(Solver):
    """Score: the share of users who rated the item in training; zero for an unknown item."""

    ranks_only: ClassVar[bool] = True

    def run(self, matrix: BlockMatrix) -> Iterator[Epoch]:
        if matrix.groups not in (["item"], ["user", "item"]):
            raise LensfmError("popularity takes `features: [item]`")
        blocks = {n: np.zeros((b.width, 1, 1), np.float32) for n, b in matrix.blocks.items()}
        blocks["item"][:, 0, 0] = matrix.counts("item")[: matrix.blocks["item"].trained]
        unit = 1 / matrix.blocks["user"].trained
        yield Epoch(None, lambda: Weights(0.0, unit, blocks))
