"""One reader for MovieLens's files and users' own: delimited text, JSON, Parquet or a sheet."""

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
from lensfm.data.ids import as_text
from lensfm.data.tables import Table, from_arrow

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
SPREADSHEETS = (".xlsx", ".xls", ".ods")
SUFFIXES = (".csv", ".tsv", ".dat", ".txt", ".parquet", *JSON_SUFFIXES, *SPREADSHEETS)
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
        return _read_spreadsheet(path, header, layout)
    try:
        if suffix_of(path) == ".parquet" or path.is_dir():
            return _read_parquet(path)
        with tempfile.TemporaryDirectory() as scratch, connect() as database:
            text = Path(scratch, "table")
            lines = _copy_as_utf8(path, encoding, text)
            if suffix_of(path) in JSON_SUFFIXES:
                return _read_json(path, encoding, database, text)
            if layout.layout == "lists":
                return _read_lists(path, text, layout.separator)
            _refuse_lists(path, text, layout)
            cells = _read_cells(database, text, lines, layout)
            if cells["c0"][-1].as_py() != _END_MARK:
                raise _open_quote(path, _line_of(path, encoding, cells, len(cells) - 1))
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
    return _open_quote(path, place)


def _open_quote(path: Path, place: str) -> LensfmError:
    with _open(path, "rb") as file:
        has_backslashes = any(rb"\"" in line for line in file)
    return LensfmError(
        f'{place}: a quote is not closed, or stands inside a value; write it as "" inside quotes',
        [{"escape": "\\"} if has_backslashes else {"quoted": False}],
    )


def _open(path: Path, mode: str, **options: Any) -> IO[Any]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, mode, **options)


def _open_text(path: Path, encoding: str) -> IO[str]:
    encoding = "utf-8-sig" if encoding == "utf-8" else encoding
    return _open(path, "rt", encoding=encoding, errors="surrogateescape")


def _copy_as_utf8(path: Path, encoding: str, copy: Path) -> int:
    """Copy a file with one encoding and one line ending, and return its number of lines."""
    fault, likely, content, lines, chunk = "", "utf-8", False, 0, ""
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
            likely = "utf-16" if "\0" in chunk else "cp1252"
    if fault:
        raise LensfmError(f"{fault}; save it as UTF-8", [{"encoding": likely}])
    if not content:
        raise LensfmError(f"{path} is empty")
    return lines


def _read_parquet(path: Path) -> Table:
    import pyarrow.parquet as pq

    if path.is_dir():
        table = pq.read_table(path)
    else:
        with _open(path, "rb") as file:
            table = pq.ParquetFile(file).read()
    names = [name for name in table.column_names if not name.startswith("__index_level_")]
    return from_arrow(table.select(names), str(path), lambda row: f"{path}, row {row + 1}")


def _read_spreadsheet(path: Path, header: HeaderRule, layout: Layout) -> Table:
    """Read the first sheet, with each cell as the text that a CSV file would have."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = book.sheet_names
            sheet = book.get_sheet_by_index(0, load_merged_cells=False)
            rows = sheet.to_python(skip_empty_area=False)
    except CalamineError:
        raise _unreadable(path, "") from None
    if not rows:
        raise LensfmError(f"{path} is empty")
    columns = [[as_text(cell) or None for cell in column] for column in zip(*rows, strict=True)]
    cells = pa.table({f"c{n}": pa.array(each, pa.string()) for n, each in enumerate(columns)})
    located = from_arrow(cells, str(path), lambda row: f"{path}, row {row + 1}")
    table = under_header(located, header, layout.names)
    if len(sheets) > 1:
        table.notes.append(f"of the {len(sheets)} sheets of {path}, only {sheets[0]!r} is read")
    return table


def _read_lists(path: Path, text: Path, separator: str | None) -> Table:
    """Read lines of a user and then their items, as a table with a row for each item."""
    lines = pc.split_pattern(pa.array([text.read_text("utf-8")], pa.large_string()), "\n").flatten()
    between = re.escape(separator) if separator else r"[\s,;:]+"
    cells = pc.split_pattern_regex(pc.utf8_trim_whitespace(lines), between)
    after_user = pc.list_slice(cells, 1)
    items, line = after_user.flatten(), pc.list_parent_indices(after_user)
    table = pa.table({"user": pc.list_element(cells, 0).take(line), "item": items})
    is_filled = pc.not_equal(items, "")
    numbers = line.filter(is_filled).to_numpy() + 1
    return from_arrow(table.filter(is_filled), str(path), lambda n: f"{path}, line {numbers[n]}")


def _refuse_lists(path: Path, text: Path, layout: Layout) -> None:
    """Refuse lines of whole numbers in several lengths, which can't be the rows of a table."""
    head = [line.strip() for line in _first_lines(text)]
    if not layout.names and all(re.fullmatch(r"\d+([\s,]+\d+)*", line) for line in head):
        lengths = {len(re.findall(r"\d+", line)) for line in head}
        if len(lengths) > 2:
            raise LensfmError(
                f"{path} has lines of {min(lengths)} to {max(lengths)} numbers, "
                "as if each were a user and then their items",
                [{"layout": "lists"}],
            )


def _read_json(path: Path, encoding: str, database: duckdb.DuckDBPyConnection, text: Path) -> Table:
    """Read JSON Lines or an array of records, with each value as text in its list or record."""

    def textual(kind: Any) -> Any:
        if kind.id == "struct":
            return duckdb.struct_type({name: textual(child) for name, child in kind.children})
        return duckdb.list_type("VARCHAR") if kind.id == "list" else duckdb.sqltype("VARCHAR")

    with text.open(encoding="utf-8") as file:
        is_array = file.read(1000).lstrip().startswith("[")
    form = "array" if is_array else "newline_delimited"
    read = f"FROM read_json($1, format = '{form}', records = true"
    as_records = "sample_size = -1, map_inference_threshold = -1, field_appearance_threshold = 0"
    found = database.sql(f"{read}, {as_records}) LIMIT 0", params=[str(text)])
    types = {
        name: str(textual(kind)) for name, kind in zip(found.columns, found.types, strict=True)
    }
    cells = database.sql(f"{read}, columns = $2)", params=[str(text), types]).to_arrow_table()
    if is_array:
        return from_arrow(cells, str(path), lambda row: f"{path}, record {row + 1}")
    return _with_lines(path, encoding, cells)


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
    separator = str(database.sql(query, params=[str(sample)]).fetchall()[0][0])
    # Where the rows differ in length, DuckDB prefers one column to the right separator.
    lines_with = {each: sum(each in line for line in head) for each in (separator, *"\t;|,")}
    is_rare = 2 * lines_with[separator] < len(head)
    return max(lines_with, key=lines_with.__getitem__) if is_rare else separator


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
    return from_arrow(cells, str(path), partial(_line_of, path, encoding, cells))
