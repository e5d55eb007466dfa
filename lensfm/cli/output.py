"""Batches of columns, printed or written to a file."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import Any

from lensfm.core import formatting
from lensfm.core.errors import LensfmError
from lensfm.core.storage import replacing

Batch = Mapping[str, list[Any]]

ROW_GROUP = 1 << 18  # rows of a Parquet file that are held before they are written


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def _csv_parts(batches: Iterable[Batch]) -> Iterator[str]:
    return (formatting.as_csv(batch, header=not number) for number, batch in enumerate(batches))


def show(batches: Iterable[Batch], style: Format | None) -> None:
    """Print CSV a batch at a time, or a table or JSON at the end."""
    style = style or (Format.table if sys.stdout.isatty() else Format.csv)
    if style == Format.csv:
        sys.stdout.writelines(_csv_parts(batches))
        return
    parts = list(batches)
    columns = {name: list(chain.from_iterable(part[name] for part in parts)) for name in parts[0]}
    sys.stdout.write(
        (formatting.as_table if style == Format.table else formatting.as_json)(columns)
    )


def check_output(path: Path, inputs: Iterable[Path | None]) -> None:
    if any(each and each.resolve() == path.resolve() for each in inputs):
        raise LensfmError(f"--output is {path}, which this command reads; choose another file")
    if path.suffix.lower() not in (".csv", ".parquet") or path.is_dir():
        raise LensfmError(f"--output is {path}: should be a .csv or .parquet file")


def write(batches: Iterable[Batch], path: Path) -> None:
    """Write a CSV or Parquet file, which replaces an earlier one only once it is whole."""
    with replacing(path) as draft:
        if path.suffix.lower() == ".csv":
            with draft.open("w", encoding="utf-8", newline="") as file:
                file.writelines(_csv_parts(batches))
        else:
            _write_parquet(iter(batches), draft)


def _write_parquet(batches: Iterator[Batch], path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    first = next(batches)
    types = {"score": pa.float64(), "rank": pa.int64()}
    schema = pa.schema([(name, types.get(name, pa.string())) for name in first])
    with pq.ParquetWriter(path, schema) as writer:
        held, n_held = [], 0
        for batch in chain([first], batches):
            held.append(pa.record_batch(dict(batch), schema))
            if (n_held := n_held + len(held[-1])) >= ROW_GROUP:
                writer.write_table(pa.Table.from_batches(held, schema))
                held, n_held = [], 0
        writer.write_table(pa.Table.from_batches(held, schema))
