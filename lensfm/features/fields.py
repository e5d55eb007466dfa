"""The fields of impressions: numbers share bins, and rare or new values share one column."""

from dataclasses import replace

import numpy as np

from lensfm.core.arrays import Array
from lensfm.data.label_rates import relative_error
from lensfm.features.attributes import bin_labels
from lensfm.features.encoded import EncodedDataset
from lensfm.features.pooling import BIN, RARE, as_numbers, context_codes

FEWEST_ROWS = 3  # of a value that has a column of its own
BINS = 32


def with_pooled_fields(dataset: EncodedDataset) -> EncodedDataset:
    """Pool each context column's values, as this dataset's rows alone suggest."""
    rows, contexts, codes = dataset.ratings, {}, {}
    kinds = dataset.reading.kinds.get("context", {})
    for name, values in dataset.contexts.items():
        counts = np.bincount(rows.context[name], minlength=len(values))
        columns = _bins(values, counts, rows.context[name], rows.value, kinds.get(name))
        is_binned = ~np.isnan(as_numbers(values)) if columns else np.zeros(len(values), bool)
        is_own = ~is_binned & ((counts >= FEWEST_ROWS) | [bool(BIN.fullmatch(v)) for v in values])
        columns += [values[n] for n in np.flatnonzero(is_own).tolist()]
        if not (is_binned | is_own).all() and RARE not in columns:
            columns.append(RARE)
        contexts[name], codes[name] = columns, rows.context[name]
        if columns != values:
            codes[name] = context_codes(values, columns).astype(codes[name].dtype)[codes[name]]
    return replace(dataset, ratings=replace(rows, context=codes), contexts=contexts)


def _bins(
    values: list[str], counts: Array, codes: Array, labels: Array, kind: str | None
) -> list[str]:
    """Return the names of a numeric field's quantile bins, or none for a field of categories.

    Whole numbers may be amounts or codes. They are amounts if their bins predict the labels better
    than both their own rates and the overall rate do.
    """
    numbers = as_numbers(values)
    is_number = ~np.isnan(numbers)
    n_numbers = np.count_nonzero(is_number)
    if kind == "category" or n_numbers <= BINS or n_numbers < len(values) / 2:
        return []
    rising = np.argsort(numbers)[:n_numbers]
    # A bin starts at each value before which the rows have passed another quantile.
    before = np.cumsum(counts[rising]) - counts[rising]
    edges = numbers[rising[1:]][np.diff(before * BINS // counts[rising].sum()) > 0]
    edges = np.unique(edges[edges > numbers[rising[0]]])
    if kind is None and np.all(numbers[is_number] % 1 == 0):
        bins = np.where(is_number, np.searchsorted(edges, numbers, side="right") + 1, 0)
        if relative_error(bins[codes], labels) >= min(1, relative_error(codes, labels)):
            return []
    return bin_labels(edges.tolist())
