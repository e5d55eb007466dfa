"""Sums over the pairs of events in one user's history."""

from typing import NamedTuple

from lensfm.core.arrays import Array
from lensfm.core.jit import entries, kernel


class EventPairs(NamedTuple):
    """Events e <= f of one user weigh `earlier[e] * later[f] * by_lag[f - e]`.

    Pairs that are further apart than `by_lag` is long weigh nothing.
    """

    item: Array
    history_end: Array  # for each event, one past the last event of its user
    earlier: Array
    later: Array
    by_lag: Array


@kernel
def add_cooccurrences(
    first_item: int, indptr: Array, events_by_item: Array, pairs: EventPairs, out: Array
) -> None:
    """Add each pair's weight to `out[item of e - first_item, item of f]`, for the rows of `out`."""
    for n in range(len(out)):
        row = out[n]
        for position in entries(indptr, first_item + n):
            e = events_by_item[position]
            end = min(pairs.history_end[e], e + len(pairs.by_lag))
            weight, items, later = pairs.earlier[e], pairs.item[e:end], pairs.later[e:end]
            for lag in range(len(items)):
                row[items[lag]] += weight * later[lag] * pairs.by_lag[lag]
