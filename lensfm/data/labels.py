"""The labels of an impression log, and what a field's values tell of them."""

import numpy as np
import pyarrow as pa

from lensfm.core.arrays import Array
from lensfm.core.errors import LensfmError
from lensfm.data.descriptor import Descriptor
from lensfm.data.ids import as_id
from lensfm.data.label_rates import relative_error
from lensfm.data.tables import Column, bare
from lensfm.data.values import plain, read_ids, refuse_any

BINARY_LABELS = (("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"))
GIVEAWAY = 0.05  # a field that alone leaves less of the labels' variance gives them away


def read_labels(column: Column) -> Array:
    """Return each row's label as 0 or 1, or NaN for an empty cell."""
    codes, spelled = read_ids(column, optional=True)
    names = [each.casefold() for each in spelled]
    counts = np.bincount(codes, minlength=len(names))
    no, yes = max(BINARY_LABELS, key=lambda pair: counts[np.isin(names, pair)].sum())
    is_other = [each not in ("", no, yes) for each in names]
    refuse_any(column, codes, is_other, f"is no label, which is {no} or {yes}")
    return np.array([{no: 0.0, yes: 1.0}.get(each, np.nan) for each in names])[codes]


def check_labels(column: Column, labels: Array) -> None:
    if not np.ptp(labels):
        kind = "positive" if labels[0] else "negative"
        column.refuse(0, f"is {kind}, like every other label; a model needs rows of both kinds")


def giveaway_notes(fields: dict[str, Array], labels: Array) -> list[str]:
    """Warn of each field whose value alone tells the label."""
    return [
        f"warning: the field {name!r} gives the label away; if it is known only afterwards, "
        "leave it out of `context`, or the metrics will mean nothing"
        for name, codes in fields.items()
        if relative_error(_with_singletons_pooled(codes), labels, prior_rows=0.1) < GIVEAWAY
    ]


def _with_singletons_pooled(codes: Array) -> Array:
    counts = np.bincount(codes)
    return np.asarray(np.where(counts > 1, np.arange(1, len(counts) + 1), 0)[codes])


def binary_values(column: Column) -> tuple[str, str] | None:
    """Return a column's two values if they could be labels."""
    values = plain(column.values)
    if pa.types.is_nested(values.type) or len(values[:1000].unique()) > 6:  # which spares a pass
        return None
    found = {as_id(value).casefold() for value in values.unique().to_pylist()} - {""}
    return next((pair for pair in BINARY_LABELS if found == set(pair)), None)


def refuse_unused_labels(unused: list[Column], descriptor: Descriptor) -> None:
    """Refuse a log with an unused column of 0 and 1, whose zeros would count as events."""
    declared = set(map(bare, descriptor.attributes))
    for column in unused:
        if bare(column.name) not in declared and (pair := binary_values(column)):
            raise LensfmError(
                f"{column.locate(0)}: the column {column.name!r} holds {pair[0]} and {pair[1]}, "
                "and is not used, so every row would count as a positive event",
                [
                    {"columns": {"label": column.name}},
                    {"where": [f"{column.name}={pair[1]}"]},
                    {"attributes": {column.name: "ignore"}},
                ],
            )
