"""One reader for MovieLens's files and users' own: delimited text, JSON Lines or Parquet."""

import gzip
import re
import tempfile
import zlib
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from lensfm.core.errors import LensfmError
from lensfm.core.progress import progress
from lensfm.data.descriptor import Layout
from lensfm.data.headers import QUOTE_ADVICE, HeaderRule, under_header
from lensfm.data.tables import Table, new_columns

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
SUFFIXES = (".csv", ".tsv", ".dat", ".txt", ".parquet", *JSON_SUFFIXES)
SPREADSHEETS = (".xlsx", ".xls", ".ods")
BATCH_ROWS = 1 << 18
SAMPLE_LINES = 200  # from which DuckDB tells the separator

_CSV_OPTIONS = "comment = '', null_padding = true, parallel = false"
# DuckDB drops all that follows a quote that is never closed. Then this added last line is missing.
_END_MARK = "lensfm-end-of-file"
# A row with no other separator, which has a number after a space and two more words or numbers.
_SPACED_ROW = re.compile(r" *([^\s,;|]+ +[^\s,;|]+ +[-+]?[\d.]+( +[^\s,;|]+)*|\d+ +\d+) *\n?")


def suffix_of(path: Path) -> str:
    """Return a file's suffix in lower case, before any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_table(path: Path, header: HeaderRule, layout: Layout, encoding: str = "utf-8") -> Table:
    """Read a file by its suffix. Text files give text columns, so that `007` stays what it is."""
    encoding = layout.encoding or encoding
    if suffix_of(path) in SPREADSHEETS:
        raise LensfmError(f"{path} is a spreadsheet; save it as CSV")
    try:
        if suffix_of(path) == ".parquet":
            return _read_parquet(path)
        with tempfile.TemporaryDirectory() as scratch, connect() as database:
            text = Path(scratch, "table")
            lines = _copy_as_utf8(path, encoding, text)
            if suffix_of(path) in JSON_SUFFIXES:
                return _with_lines(path, encoding, _read_json(database, text))
            cells = _read_cells(database, text, lines, layout)
            if cells["c0"][-1].as_py() != _END_MARK:
                raise _open_quote(_line_of(path, encoding, cells, len(cells) - 1))
            return under_header(_with_lines(path, encoding, cells[:-1]), header, layout.names)
    except (duckdb.Error, pa.ArrowException, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise _unreadable(path, str(error)) from None
    except OSError as error:
        if "CSV Error" not in str(error):  # which Arrow passes on from DuckDB, in a late batch
            raise
        raise _unreadable(path, str(error)) from None


def connect() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"autoinstall_known_extensions": False})


def _unreadable(path: Path, report: str) -> LensfmError:
    """Put a parser's report, which speaks of its own options and of a copy, in the user's terms."""
    line = re.search(r"(?:on Line:|in line) (\d+)", report)
    place = f"{path}, line {line[1]}" if line else str(path)
    if "Expected Number of Columns" in report:
        return LensfmError(f"{place}: more fields than columns; {QUOTE_ADVICE}")
    if suffix_of(path) in (".parquet", *JSON_SUFFIXES) or "CSV" not in report:
        form = path.suffix.removeprefix(".")
        return LensfmError(f"{place} can't be read: it is cut short, or is no {form} file")
    return _open_quote(place)


def _open_quote(place: str) -> LensfmError:
    return LensfmError(
        f'{place}: a quote is not closed, or stands inside a value; write it as "" inside quotes',
        ["quoted: false", "escape: '\\'"],
    )


def _open(path: Path, mode: str, **options: Any) -> IO[Any]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, mode, **options)


def _open_text(path: Path, encoding: str) -> IO[str]:
    encoding = "utf-8-sig" if encoding == "utf-8" else encoding
    return _open(path, "rt", encoding=encoding, errors="surrogateescape")


def _copy_as_utf8(path: Path, encoding: str, copy: Path) -> int:
    """Copy a file with one encoding and one line ending, and return its number of lines."""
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
        raise LensfmError(f"{fault}; save it as UTF-8", ["encoding"])
    if not content:
        raise LensfmError(f"{path} is empty")
    return lines


def _read_parquet(path: Path) -> Table:
    import pyarrow.parquet as pq

    with _open(path, "rb") as file:
        table = pq.ParquetFile(file).read()
    columns = [
        column
        for name, values in zip(table.column_names, table.columns, strict=True)
        if not name.startswith("__index_level_")
        for column in new_columns(name, values, lambda row: f"{path}, row {row + 1}")
    ]
    return Table(str(path), columns)


def _read_json(database: duckdb.DuckDBPyConnection, text: Path) -> pa.Table:
    """Read JSON Lines with every value as text, inside the lists and records that it has."""

    def textual(kind: Any) -> Any:
        if kind.id == "struct":
            return duckdb.struct_type({name: textual(child) for name, child in kind.children})
        return duckdb.list_type("VARCHAR") if kind.id == "list" else duckdb.sqltype("VARCHAR")

    read = "FROM read_json($1, format = 'newline_delimited', records = true"
    as_records = "sample_size = -1, map_inference_threshold = -1, field_appearance_threshold = 0"
    found = database.sql(f"{read}, {as_records}) LIMIT 0", params=[str(text)])
    types = {
        name: str(textual(kind)) for name, kind in zip(found.columns, found.types, strict=True)
    }
    return database.sql(f"{read}, columns = $2)", params=[str(text), types]).to_arrow_table()


def _read_cells(
    database: duckdb.DuckDBPyConnection, text: Path, lines: int, layout: Layout
) -> pa.Table:
    """Read every line, titles and header too. Short ones are padded, so the parser drops none."""
    head = _first_lines(text)
    separator = layout.separator or _find_separator(database, text, head)
    if separator == " ":
        text = _with_single_spaces(text)
    with text.open("a", encoding="utf-8", newline="") as file:
        file.write(f"\n{_END_MARK}\n")
    quote, escape = ('"', layout.escape) if layout.quoted and separator != "::" else ("", "")
    width = max(line.count(separator) for line in head) + 2
    columns = {f"c{position}": "VARCHAR" for position in range(width)}
    query = f"""FROM read_csv($1, {_CSV_OPTIONS}, auto_detect = false, header = false,
        quote = $2, escape = $3, delim = $4, columns = $5)"""
    relation = database.sql(query, params=[str(text), quote, escape, separator, columns])
    batches = relation.to_arrow_reader(BATCH_ROWS)
    return pa.Table.from_batches(
        progress(batches, lines // BATCH_ROWS + 1, "reading"), batches.schema
    )


def _first_lines(text: Path) -> list[str]:
    with text.open(encoding="utf-8") as file:
        return list(islice(filter(str.strip, file), SAMPLE_LINES))


def _find_separator(database: duckdb.DuckDBPyConnection, text: Path, head: list[str]) -> str:
    """Ask DuckDB for the separator. It does not look for `::` or spaces, so those come first."""
    if 2 * sum("::" in line for line in head) > len(head):
        return "::"
    if 2 * sum(bool(_SPACED_ROW.fullmatch(line)) for line in head) >= len(head):
        return " "
    sample = text.with_name("sample")
    sample.write_text("".join(head), encoding="utf-8")
    query = f"SELECT Delimiter FROM sniff_csv($1, {_CSV_OPTIONS}, ignore_errors = true)"
    return str(database.sql(query, params=[str(sample)]).fetchall()[0][0])


def _with_single_spaces(text: Path) -> Path:
    """Copy a file whose columns are aligned with runs of spaces, with one space between them."""
    copy = text.with_name("spaced")
    with text.open("rb") as source, copy.open("wb") as target:
        target.writelines(b" ".join(line.split()) + b"\n" for line in source)
    return copy


def _line_of(path: Path, encoding: str, cells: pa.Table, row: int) -> str:
    """Name a parsed row's line in the file. The parser skips empty lines and joins quoted ones."""
    joined = 0
    if suffix_of(path) not in JSON_SUFFIXES:
        breaks = (pc.count_substring_regex(c[:row], "\n([^\n]|$)") for c in cells.columns)
        joined = sum(pc.sum(each).as_py() or 0 for each in breaks)
    with _open_text(path, encoding) as file:
        numbers = (number for number, line in enumerate(file, 1) if line != "\n")
        return f"{path}, line {next(islice(numbers, row + joined, None), '?')}"


def _with_lines(path: Path, encoding: str, cells: pa.Table) -> Table:
    """Wrap parsed cells as a table that can tell each row's line in the file."""
    locate = partial(_line_of, path, encoding, cells)
    named = zip(cells.column_names, cells.columns, strict=True)
    return Table(str(path), [each for pair in named for each in new_columns(*pair, locate)])
