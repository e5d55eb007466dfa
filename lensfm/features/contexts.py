"""The context blocks: a rating's day, its sessions and the dataset's context columns.

Each block turns a row into an integer key, and has one feature for each key seen in training.
"""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array, find
from lensfm.data.interactions import NO_TIME

DAY = "day"
# The lengths of sessions in seconds. Each session lies inside one of the length before.
SESSIONS = {"session_day": 86_400, "session_10_minutes": 600, "session_minute": 60}
TIME_GROUPS = {DAY: [DAY], "session": list(SESSIONS)}
COLUMN_PREFIX = "context."  # of the block of a context column

# A session's key is the user's row above the time window's number. The years 1 to 9999 fit.
WINDOW_BITS = 34


class HasContext(Protocol):
    """Interactions, or pairs to predict."""

    @property
    def user(self) -> Array: ...
    @property
    def timestamp(self) -> Array | None: ...
    @property
    def context(self) -> Mapping[str, Array]: ...


def context_keys(block: str, rows: HasContext) -> Array | None:
    """Return each row's key in a block, or None if the rows lack that context."""
    if block.startswith(COLUMN_PREFIX):
        return rows.context.get(block.removeprefix(COLUMN_PREFIX))
    if rows.timestamp is None:
        return None
    if block == DAY:
        return rows.timestamp // 86_400
    keys = rows.timestamp // SESSIONS[block]
    keys += 1 << (WINDOW_BITS - 1)
    keys += rows.user.astype(np.int64) << WINDOW_BITS
    return keys


def context_rows(block: str, trained_keys: Array, rows: HasContext) -> Array:
    """Return each row's position among a block's keys: UNKNOWN for a new context, or for none."""
    wanted = context_keys(block, rows)
    if wanted is None:
        return np.full(len(rows.user), UNKNOWN)
    if block in SESSIONS:
        wanted = np.where(rows.timestamp == NO_TIME, NO_TIME, wanted)
    return find(trained_keys, wanted)
