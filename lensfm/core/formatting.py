"""Columns of values as an aligned table, CSV, JSON, Markdown or LaTeX."""

import csv
import io
import json
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

Columns = Mapping[str, Sequence[Any]]

# Text with which a spreadsheet could call a function or follow a link. `-3Zx_a` and `@ann` can't.
FORMULA = re.compile(r"""\s*(=|[-+@].*[(|!\[\\'"])""", re.DOTALL)

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}


def _shown(cell: Any) -> str:
    text = "-" if cell is None else f"{cell:.4f}" if isinstance(cell, float) else str(cell)
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)  # a terminal would obey these


def as_table(columns: Columns) -> str:
    aligned = []
    for name, cells in columns.items():
        texts = [name, *map(_shown, cells)]
        pad = str.ljust if any(isinstance(cell, str) for cell in cells) else str.rjust
        width = max(map(len, texts))
        aligned.append([pad(text, width) for text in texts])
    return "".join("  ".join(row).rstrip() + "\n" for row in zip(*aligned, strict=True))


def without_formulas(cells: Iterable[Any]) -> list[Any]:
    """Put a ' before each text that a spreadsheet would run, and say so."""
    cells = list(cells)
    risky = {cell for cell in set(cells) if isinstance(cell, str) and FORMULA.match(cell)}
    if not risky:
        return cells
    logging.getLogger(__name__).warning(
        "text that a spreadsheet would run, such as %r, has a ' before it in CSV", min(risky)
    )
    return [f"'{cell}" if cell in risky else cell for cell in cells]


def as_csv(columns: Columns, header: bool = True) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    if header:
        writer.writerow(without_formulas(columns))
    writer.writerows(zip(*map(without_formulas, columns.values()), strict=True))
    return text.getvalue()


def as_json(columns: Columns) -> str:
    rows = zip(*columns.values(), strict=True)
    return json.dumps([dict(zip(columns, row, strict=True)) for row in rows]) + "\n"


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_|<>\[\]]", r"\\\g<0>", text)


def escape_latex(text: str) -> str:
    return re.sub(r"[\\~^&%$#_{}]", lambda found: _LATEX.get(found[0], "\\" + found[0]), text)


def as_markdown(columns: Columns) -> str:
    """Lay out cells that are already escaped as a Markdown table."""
    rows = [list(columns), ["---"] * len(columns), *zip(*columns.values(), strict=True)]
    return "".join("| " + " | ".join(map(_shown, row)) + " |\n" for row in rows)


def as_latex(columns: Columns, headings: Sequence[Sequence[str]] = ()) -> str:
    """Lay out cells that are already escaped as a LaTeX table, which needs no package.

    `headings` has a group and a name for each column, which then make two rows of headers.
    """
    headers: list[Iterable[str]] = [columns]
    if headings:
        groups = [(group, len(list(own))) for group, own in groupby(each[0] for each in headings)]
        spans = [rf"\multicolumn{{{width}}}{{c}}{{{group}}}" for group, width in groups]
        headers = [spans, [each[1] for each in headings]]

    def lines(rows: Iterable[Iterable[Any]]) -> list[str]:
        return [" & ".join(map(_shown, row)) + r" \\" for row in rows] + [r"\hline"]

    begin = rf"\begin{{tabular}}{{l{'r' * (len(columns) - 1)}}}"
    body = lines(zip(*columns.values(), strict=True))
    return "\n".join([begin, r"\hline", *lines(headers), *body, r"\end{tabular}", ""])


def by_column(rows: Sequence[Mapping[str, Any]]) -> Columns:
    """Turn rows into columns. A row that lacks a column has None there."""
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}
