"""The checks that the solvers of the FM share."""

from lensfm.core.errors import LensfmError
from lensfm.core.limits import check_memory
from lensfm.features.matrix import BlockMatrix
from lensfm.features.names import SIDES, Selection


def check_fit_memory(matrix: BlockMatrix, vector_bytes: float, rating_bytes: float) -> None:
    """Refuse a fit that needs too much, given its bytes for each table row, column and rating."""
    vectors = sum(block.size + block.width for block in matrix.factor_blocks)
    needed = vectors * vector_bytes + matrix.shape[0] * rating_bytes
    check_memory(needed, "this fit", "lower the rank or use fewer features")


def require_ids(selection: Selection) -> None:
    if not set(SIDES) <= set(selection.names):
        raise LensfmError("this solver needs both `user` and `item` among the features")
