"""A table of items or users that is taken from the columns of a log."""

import numpy as np
import pyarrow as pa

from lensfm.core.arrays import Array
from lensfm.data.tables import Column, Table
from lensfm.data.values import is_text, matches, plain


def latest_details(
    log: Table, side: str, owners: tuple[Array, list[str]], order: Array, rows: Array
) -> Table:
    """Return a row for each user or item, with its latest value in each column of `log`.

    The events are the log's `rows`. `owners` has each event's position in a list of ids, and that
    list. `order` lists the events from the earliest to the latest.
    """
    ids, number = np.unique(owners[1], return_inverse=True)
    owner, rows = number[owners[0]][order], rows[order]

    def latest(column: Column) -> Column:
        values = plain(column.values)
        is_filled = matches(values, r"\S") if is_text(values) else values.is_valid().to_numpy()
        events = np.flatnonzero(is_filled[rows])
        last = np.full(len(ids), -1)
        np.maximum.at(last, owner[events], events)
        picked = column.values.take(pa.array(rows[last], mask=last < 0))
        return Column(column.name, picked, lambda n: column.locate(int(rows[last[n]])))

    key = Column(side, pa.chunked_array([ids.tolist()]), lambda n: f"{log.source}, {side} {ids[n]}")
    roles = {"title": log.roles["title"]} if "title" in log.roles else {}
    return Table(log.source, [key, *map(latest, log.columns)], [], roles | {side: side})
