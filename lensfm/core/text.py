"""Rows as an aligned table, CSV or JSON."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

Columns = Mapping[str, Sequence[Any]]


def as_table(columns: Columns) -> str:
    def shown(cell: Any) -> str:
        text = "-" if cell is None else f"{cell:.4f}" if isinstance(cell, float) else str(cell)
        return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)  # a terminal would obey these

    aligned = []
    for name, cells in columns.items():
        texts = [name, *map(shown, cells)]
        pad = str.ljust if any(isinstance(cell, str) for cell in cells) else str.rjust
        width = max(map(len, texts))
        aligned.append([pad(text, width) for text in texts])
    return "".join("  ".join(row).rstrip() + "\n" for row in zip(*aligned, strict=True))


def as_csv(columns: Columns) -> str:
    def inert(cell: Any) -> Any:
        """A spreadsheet would run text that starts like a formula."""
        risky = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{cell}" if risky and not cell[1:].isdigit() else cell

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(zip(*(map(inert, cells) for cells in columns.values()), strict=True))
    return text.getvalue()


def as_json(columns: Columns) -> str:
    rows = zip(*columns.values(), strict=True)
    return json.dumps([dict(zip(columns, row, strict=True)) for row in rows]) + "\n"


def by_column(rows: Sequence[Mapping[str, Any]]) -> Columns:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}
