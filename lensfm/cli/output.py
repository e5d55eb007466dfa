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

# Each column is an array, or a `Labelled` of core/parquet.py.
Batch = Mapping[str, Any]


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def _cells(batch: Batch) -> dict[str, list[Any]]:
    return {name: column.tolist() for name, column in batch.items()}


def _csv_parts(batches: Iterable[Batch]) -> Iterator[str]:
    return (formatting.as_csv(_cells(batch), header=not n) for n, batch in enumerate(batches))


def show(batches: Iterable[Batch], style: Format | None) -> None:
    """Print CSV a batch at a time, or a table or JSON at the end."""
    style = style or (Format.table if sys.stdout.isatty() else Format.csv)
    if style == Format.csv:
        sys.stdout.writelines(_csv_parts(batches))
        return
    parts = list(map(_cells, batches))
    columns = {name: list(chain.from_iterable(part[name] for part in parts)) for name in parts[0]}
    sys.stdout.write(
        (formatting.as_table if style == Format.table else formatting.as_json)(columns)
    )


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output that would overwrite an input, or a project's data or results."""
    from lensfm.core.project import MANAGED, METRICS, PARAMS, SOURCES

    target = path.resolve()
    if any(each.resolve() == target for each in inputs):
        raise LensfmError(f"--output is {path}, which this command reads; choose another file")
    for root in {*target.parents, *path.absolute().parents, Path.cwd(), *Path.cwd().parents}:
        if (root / PARAMS).is_file():
            # A dataset's folder or file may be a link to another place.
            kept = [
                *(root / each for each in MANAGED),
                *(root / SOURCES).glob("*"),
                *(root / SOURCES).glob("*/*"),
            ]
            if any(
                target.is_relative_to(each.resolve())
                for each in [*kept, root / METRICS / "curves.csv"]
            ):
                raise LensfmError(
                    f"--output is {path}, among the project's data; choose another place"
                )
    if path.suffix.lower() not in (".csv", ".parquet") or path.is_dir():
        raise LensfmError(f"--output is {path}: should be a .csv or .parquet file")


def write(batches: Iterable[Batch], path: Path) -> None:
    """Write a CSV or Parquet file, which replaces an earlier one only once it is whole."""
    from lensfm.core.parquet import write_parquet

    with replacing(path) as draft:
        if path.suffix.lower() == ".csv":
            with draft.open("w", encoding="utf-8", newline="") as file:
                file.writelines(_csv_parts(batches))
        else:
            write_parquet(batches, draft)


def deliver(batches: Iterable[Batch], path: Path | None, style: Format | None) -> None:
    """Write the batches to a file, or without one print them."""
    if path:
        write(batches, path)
    else:
        show(batches, style)
