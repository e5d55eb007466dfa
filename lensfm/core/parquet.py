"""Parquet files from NumPy arrays.

The columns are built from buffers, since `pyarrow.array` imports pandas, and that import would add
half to the time of a short stage.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lensfm.core.arrays import Array, indptr_of


class Labelled(NamedTuple):
    """A column of text, as each row's position among the labels."""

    codes: Array
    labels: Sequence[str | None]

    def tolist(self) -> list[str | None]:
        return [self.labels[code] for code in self.codes.tolist()]


# An array of two axes is a column of vectors, and None one of floats that are all missing.
Columns = Mapping[str, Array | Labelled | None]


class _Converter:
    """Turns columns into Arrow tables, and each list of labels only once."""

    def __init__(self) -> None:
        self._labels: dict[str, tuple[Any, Any]] = {}

    def table(self, columns: Columns) -> Any:
        import pyarrow as pa

        first = next(iter(columns.values()))
        n_rows = len(first.codes if isinstance(first, Labelled) else np.asarray(first))
        arrays = []
        for name, column in columns.items():
            if isinstance(column, Labelled):
                if self._labels.get(name, (None,))[0] is not column.labels:
                    self._labels[name] = column.labels, _texts(column.labels)
                arrays.append(self._labels[name][1].take(_numbers(column.codes)))
            else:
                arrays.append(
                    pa.nulls(n_rows, pa.float64()) if column is None else _numbers(column)
                )
        return pa.Table.from_arrays(arrays, list(columns))


def _numbers(values: Array) -> Any:
    import pyarrow as pa

    if values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(_numbers(values.ravel()), values.shape[1])
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def _texts(labels: Sequence[str | None]) -> Any:
    import pyarrow as pa

    encoded = [(label or "").encode() for label in labels]
    is_valid = np.packbits([label is not None for label in labels], bitorder="little")
    ends = indptr_of(np.fromiter(map(len, encoded), np.int64, len(encoded)))
    buffers = [pa.py_buffer(each) for each in (is_valid, ends, b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers)


ROW_GROUP = 1 << 18  # rows that are held before they are written


def write_parquet(batches: Iterable[Columns], path: Path) -> None:
    """Write batches of the same columns as one file. There must be at least one."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    tables = map(_Converter().table, batches)
    first = next(tables)
    # Without Arrow's own schema in the file, readers see the text as ordinary strings.
    with pq.ParquetWriter(path, first.schema, store_schema=False) as writer:
        held, n_held = [first[:0]], 0
        for table in chain([first], tables):
            held.append(table)
            n_held += len(table)
            if n_held >= ROW_GROUP:
                writer.write_table(pa.concat_tables(held))
                held, n_held = [first[:0]], 0
        writer.write_table(pa.concat_tables(held))
