"""Features of a rating's time. Each block turns (user, timestamp) into an integer key."""

import numpy as np

from lensfm.core.arrays import NO_TIME, Array, find

DAY = "day"
# From the widest window to the narrowest; each lies inside the one before.
SESSIONS = {"session_day": 86_400, "session_10_minutes": 600, "session_minute": 60}
CONTEXT_GROUPS = {DAY: [DAY], "session": list(SESSIONS)}

# A session's key is the user's row above the window's number. The years 1 to 9999 fit.
WINDOW_BITS = 34


def context_keys(block: str, user: Array, timestamp: Array) -> Array:
    if block == DAY:
        return timestamp // 86_400
    keys = timestamp // SESSIONS[block]
    keys += 1 << (WINDOW_BITS - 1)
    keys += user.astype(np.int64) << WINDOW_BITS
    return keys


def context_rows(block: str, keys: Array, user: Array, timestamp: Array | None) -> Array:
    """Each pair's row among a block's keys: UNKNOWN for a new context, or without a time."""
    if timestamp is None:
        return find(keys[:0], user)
    wanted = context_keys(block, user, timestamp)
    return find(keys, np.where(timestamp == NO_TIME, NO_TIME, wanted))
