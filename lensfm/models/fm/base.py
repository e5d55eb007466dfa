"""What the solvers of the FM share."""

from typing import Any

from lensfm.core.errors import LensfmError
from lensfm.core.limits import check_memory
from lensfm.features.matrix import BlockMatrix
from lensfm.features.names import SIDES, Selection
from lensfm.interface.scorer import Scorer
from lensfm.interface.training_data import TrainingData
from lensfm.models.fitting.iterative import IterativeRecommender
from lensfm.models.fm.precompute import precompute


class FactorRecommender(IterativeRecommender):
    """Its epochs yield `FMWeights`, which are summed into embeddings."""

    def to_scorer(self, weights: Any, data: TrainingData) -> Scorer:
        return precompute(weights, data.split)

    def uses_order(self, data: TrainingData) -> bool:
        return False


def check_fit_memory(matrix: BlockMatrix, vector_bytes: float, rating_bytes: float) -> None:
    """Refuse a fit that needs too much, given its bytes for each table row, column and rating."""
    vectors = sum(block.size + block.width for block in matrix.factor_blocks)
    needed = vectors * vector_bytes + matrix.shape[0] * rating_bytes
    check_memory(needed, "this fit", "lower the rank or use fewer features")


def require_ids(selection: Selection) -> None:
    if not set(SIDES) <= set(selection.names):
        raise LensfmError("this solver needs both `user` and `item` among the features")
