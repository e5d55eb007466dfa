"""The stated limits, and quick refusals past them."""

from lensfm.core.errors import LensfmError
from lensfm.core.machine import free_memory

MAX_RATINGS = 1_000_000_000
MAX_IDS = 100_000_000
MAX_RANK = 1024
MAX_ATTRIBUTE_VALUES = 1_000_000
MAX_VECTOR_SIZE = 4096
MAX_FOLDS = 1000


def check_count(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise LensfmError(f"{count:,} {what} are past the limit of {limit:,}")


def check_memory(needed_bytes: float, what: str, advice: str) -> None:
    """Refuse work that needs more memory than is free. Small work is spared the look-up."""
    if needed_bytes > 1e7 and needed_bytes > (free := free_memory()):
        raise LensfmError(
            f"{what} needs about {needed_bytes / 1e9:,.1f} GB of memory, "
            f"and {free / 1e9:,.1f} GB is free; {advice}"
        )
