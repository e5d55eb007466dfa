"""A column of vectors: lists of numbers, or text that spells them, such as "[0.1, -0.4]"."""

import re
from typing import Any

import numpy as np

from lensfm.core.limits import MAX_VECTOR_SIZE
from lensfm.data.ids import as_text
from lensfm.data.tables import Column
from lensfm.data.values import plain

_FLOAT = r"-?\d+(\.\d*(e[-+]?\d+)?|e[-+]?\d+)"
_FLOATS = re.compile(rf"[\[(]?\s*({_FLOAT}[\s,;|]+){{2,}}{_FLOAT}\s*[\])]?")
_SEPARATORS = str.maketrans(dict.fromkeys("[](){},;|", " "))


def holds_vectors(column: Column) -> bool:
    """Tell whether most of the first cells are lists of at least three floats."""
    cells = plain(column.values).drop_null()[:20].to_pylist()
    texts = [" ".join(map(str, cell)) if isinstance(cell, list) else str(cell) for cell in cells]
    is_vector = [bool(_FLOATS.fullmatch(text.replace("...", "").strip())) for text in texts]
    return 2 * sum(is_vector) > len(texts)


def read_vectors(column: Column) -> list[list[float] | None]:
    """Return each cell's numbers, or None for an empty cell. All must be of one length."""
    vectors, first = [], None
    for row, cell in enumerate(plain(column.values).to_pylist()):
        vector = _numbers(column, row, cell)
        vectors.append(vector or None)
        if vector and first is None:
            first = row
        elif vector and first is not None and len(vector) != (size := len(vectors[first] or ())):
            column.refuse(row, f"has {len(vector)} numbers, and {column.locate(first)} has {size}")
    return vectors


def _numbers(column: Column, row: int, cell: Any) -> list[float]:
    parts = cell if isinstance(cell, list) else as_text(cell).translate(_SEPARATORS).split()
    if "..." in parts:
        column.refuse(row, "is a vector that was cut short when it was printed; save it as a list")
    if len(parts) > MAX_VECTOR_SIZE:
        column.refuse(row, f"has {len(parts):,} numbers, past the limit of {MAX_VECTOR_SIZE:,}")
    try:
        vector = np.array(parts, float)
    except (TypeError, ValueError):
        column.refuse(row, "is no vector of numbers")
    if vector.ndim != 1:
        column.refuse(row, "is no vector of numbers")
    if not np.all(np.abs(vector) < 1e15):
        column.refuse(row, "has a number that is missing, infinite or huge")
    numbers: list[float] = vector.tolist()
    return numbers
