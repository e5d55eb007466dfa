"""One reader for MovieLens's files and users' own: delimited text, JSON Lines or Parquet."""

import gzip
import re
import tempfile
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lensfm.core.errors import LensfmError
from lensfm.core.progress import progress
from lensfm.datasets.descriptor import Layout
from lensfm.datasets.tables import Column, Table

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
SUFFIXES = (".csv", ".tsv", ".dat", ".txt", ".parquet", *JSON_SUFFIXES)
BATCH_ROWS = 1 << 18
SAMPLE_LINES = 200  # from which DuckDB tells the separator
HEAD_ROWS = 50  # among which the header is

# Given the first rows' cells: the position of the first row of data, and the columns' names.
HeaderRule = Callable[[list[list[str]]], tuple[int, list[str]]]


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_table(path: Path, header: HeaderRule, layout: Layout, encoding: str = "utf-8") -> Table:
    """Text files give text columns, so that `007` stays what it is."""
    encoding = layout.encoding or encoding
    try:
        if suffix_of(path) == ".parquet":
            table = _read_parquet(path)
        else:
            with tempfile.TemporaryDirectory() as scratch, connect() as database:
                text = Path(scratch, "table")
                lines = _copy_as_utf8(path, encoding, text)
                if suffix_of(path) in JSON_SUFFIXES:
                    table = _with_lines(path, encoding, _read_json(database, text))
                else:
                    cells = _read_cells(database, text, lines, layout)
                    table = _under_header(_with_lines(path, encoding, cells), header, layout)
    except (duckdb.Error, pa.ArrowInvalid, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise LensfmError(f"{path} can't be read: {_parser_message(error)}") from None
    if not len(table):
        raise LensfmError(f"{path} has no rows of data")
    return table


def connect() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"autoinstall_known_extensions": False})


def _parser_message(error: Exception) -> str:
    lines = re.split(r"\n+(?:Possible|Try|  file =|The search)", str(error))[0].splitlines()
    message = " ".join(line[:120] for line in lines[:3] if line)
    return re.sub(r'^[\w ]+ Error: | in file "[^"]*"', "", message)


def _open(path: Path, mode: str, **options: Any) -> IO[Any]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, mode, **options)


def _open_text(path: Path, encoding: str) -> IO[str]:
    encoding = "utf-8-sig" if encoding == "utf-8" else encoding
    return _open(path, "rt", encoding=encoding, errors="surrogateescape")


def _copy_as_utf8(path: Path, encoding: str, copy: Path) -> int:
    """Give the parser one encoding and one line ending. Returns the number of lines."""
    fault, content, lines = "", False, 0
    with _open_text(path, encoding) as source, copy.open("wb") as target:
        try:
            while chunk := source.read(1 << 22):
                content = content or not chunk.isspace()
                target.write(chunk.encode())
                lines += chunk.count("\n")
                if not encoding.startswith("utf") and not chunk.isascii():
                    with suppress(UnicodeError):
                        chunk.encode(encoding).decode()
                        fault = f"{path} is UTF-8, not {encoding}"
        except UnicodeError as error:
            above = error.object[: error.start] if isinstance(error, UnicodeEncodeError) else ""
            line = lines + above.count("\n") + 1
            fault = f"{path}, line {line}: the text is not {encoding}"
    if fault:
        raise LensfmError(f"{fault}; save it as UTF-8, or set `encoding:` in dataset.yaml")
    if not content:
        raise LensfmError(f"{path} is empty")
    return lines


def _read_parquet(path: Path) -> Table:
    import pyarrow.parquet as pq

    with _open(path, "rb") as file:
        table = pq.ParquetFile(file).read()
    columns = [
        Column(name, values, lambda row: f"{path}, row {row + 1}")
        for name, values in zip(table.column_names, table.columns, strict=True)
        if not name.startswith("__index_level_")
    ]
    return Table(str(path), columns)


def _read_json(database: duckdb.DuckDBPyConnection, text: Path) -> pa.Table:
    read = "read_json($1, format = 'newline_delimited', records = true"
    found = database.sql(f"DESCRIBE FROM {read}, sample_size = -1)", params=[str(text)]).fetchall()
    types = {name: "VARCHAR[]" if kind.endswith("[]") else "VARCHAR" for name, kind, *_ in found}
    return database.sql(f"FROM {read}, columns = $2)", params=[str(text), types]).to_arrow_table()


def _read_cells(
    database: duckdb.DuckDBPyConnection, text: Path, lines: int, layout: Layout
) -> pa.Table:
    """Every line, with titles and header. Short ones are padded, so the parser drops none."""
    with text.open(encoding="utf-8") as file:
        head = list(islice(filter(str.strip, file), SAMPLE_LINES))
    separator = layout.separator
    if separator is None and 2 * sum("::" in line for line in head) > len(head):
        separator = "::"  # which DuckDB reads, but does not look for
    quote = '"' if layout.quoted and separator != "::" else ""
    options = "$1, quote = $2, escape = $2, comment = '', null_padding = true, parallel = false"
    if separator is None:
        sample = text.with_name("sample")
        sample.write_text("".join(head), encoding="utf-8")
        sniff = f"SELECT Delimiter FROM sniff_csv({options}, ignore_errors = true)"
        separator = database.sql(sniff, params=[str(sample), quote]).fetchall()[0][0]
    width = max(line.count(separator) for line in head) + 2
    columns = {f"c{position}": "VARCHAR" for position in range(width)}
    read = (
        f"FROM read_csv({options}, auto_detect = false, header = false, delim = $3, columns = $4)"
    )
    batches = database.sql(read, params=[str(text), quote, separator, columns]).to_arrow_reader(
        BATCH_ROWS
    )
    return pa.Table.from_batches(
        progress(batches, lines // BATCH_ROWS + 1, "reading"), batches.schema
    )


def _with_lines(path: Path, encoding: str, cells: pa.Table) -> Table:
    def locate(row: int) -> str:
        # The parser skips empty lines and joins quoted ones, so the line is counted on demand.
        joined = 0
        if suffix_of(path) not in JSON_SUFFIXES:
            breaks = (pc.count_substring_regex(c[:row], "\n([^\n]|$)") for c in cells.columns)
            joined = sum(pc.sum(each).as_py() or 0 for each in breaks)
        with _open_text(path, encoding) as file:
            numbers = (number for number, line in enumerate(file, 1) if line != "\n")
            return f"{path}, line {next(islice(numbers, row + joined, None), '?')}"

    named = zip(cells.column_names, cells.columns, strict=True)
    return Table(str(path), [Column(name, values, locate) for name, values in named])


def _filled(values: pa.ChunkedArray) -> Any:
    if values.null_count == len(values):
        return np.zeros(len(values), bool)
    blank = pc.fill_null(pc.utf8_is_space(values), True)
    return ~blank.to_numpy()


def _under_header(cells: Table, header: HeaderRule, layout: Layout) -> Table:
    """The rows of data, in named columns."""
    columns, locate = cells.columns, cells.columns[0].locate
    filled = [_filled(column.values) for column in columns]
    has_content = np.logical_or.reduce(filled)
    rows = np.flatnonzero(has_content)
    head = [
        [(column.values[row].as_py() or "").strip() for column in columns]
        for row in rows[:HEAD_ROWS].tolist()
    ]
    if not head:
        raise LensfmError(f"{cells.source} is empty")
    first, names = (0, layout.names) if layout.names else header(head)
    notes = [
        f"skipped {locate(int(rows[position]))}, above the data: {_text(head[position])!r}"
        for position in range(first)
        if head[position][: len(names)] != names
    ]
    if not layout.names and not any(row[: len(names)] == names for row in head[:first]):
        notes.append(f"{cells.source} has no header, so it is read as {', '.join(names)}")
    if blank := len(cells) - len(rows):
        notes.append(f"skipped {blank:,} rows of {cells.source} with only empty cells")
    rows = rows[first:]
    has_content[: rows[0] if len(rows) else len(cells)] = False
    for column, has_value in zip(columns[len(names) :], filled[len(names) :], strict=True):
        if (extra := has_value & has_content).any():
            raise LensfmError(
                f"{column.locate(int(extra.argmax()))}: more fields than the {len(names)} columns "
                f"({', '.join(names)}); quote a value that holds the separator"
            )

    def data(values: pa.ChunkedArray) -> pa.ChunkedArray:
        return values.filter(has_content) if blank else values[len(cells) - len(rows) :]

    named = [
        Column(name, data(column.values), lambda row: locate(int(rows[row])))
        for name, column in zip(names, columns, strict=False)
    ]
    for column in named:  # two stray quotes would hide the rows between them
        if (row := pc.index(pc.match_substring(column.values, "\n"), True).as_py()) >= 0:
            notes.append(f"{column.locate(row)}: a quoted {column.name!r} runs over several lines")
    return Table(cells.source, named, notes)


def _text(cells: Sequence[str]) -> str:
    return " ".join(filter(None, cells))[:80]
