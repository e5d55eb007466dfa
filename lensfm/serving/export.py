"""The flat matrices, for other tools."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import sparse

from lensfm.core.arrays import Array
from lensfm.core.limits import check_memory
from lensfm.core.storage import check_replaceable, new_folder, write_text
from lensfm.core.threads import slices
from lensfm.features.encoded import Features
from lensfm.features.matrix import BlockMatrix, build_matrix

FILES = {"columns.json"} | {
    part + ending for part in ("train", "test") for ending in (".libfm", ".npz", "_ratings.npy")
}


def export_matrices(features: Features, test: Array, groups: Sequence[str], folder: Path) -> str:
    """Both have the columns of the training rows. Returns what was written, in words."""
    check_replaceable(folder, FILES, "an export")
    train = build_matrix(features.select(~test), groups)
    check_memory(30 * train.nonzeros, "the flat matrix", "leave out history and audience")
    test_rows = features.ratings_for(train.features.users, train.features.items, test)
    parts = {"train": (train, train.features.ratings), "test": (train.at(test_rows), test_rows)}
    with new_folder(folder) as draft:
        write_text(draft / "columns.json", json.dumps(train.columns, indent=0))
        for name, (matrix, ratings) in parts.items():
            sparse.save_npz(draft / f"{name}.npz", matrix.to_csr(), compressed=False)
            np.save(draft / f"{name}_ratings.npy", ratings.value)
            _write_libfm(matrix, ratings.value, draft / f"{name}.libfm")
    lacking = f"; the data lacks {', '.join(train.left_out)}" if train.left_out else ""
    rows, columns = train.shape
    sizes = f"{rows:,} training and {len(test_rows):,} test rows, {columns:,} columns"
    return f"{folder}: {sizes}{lacking}"


def _write_libfm(matrix: BlockMatrix, ratings: Array, path: Path) -> None:
    """Each row of a block's table is spelled once, and a line joins those."""
    spelled, offset = [], 0
    for block in matrix.blocks.values():
        table = block.table.sorted_indices()
        entries = zip((table.indices + offset).tolist(), table.data.tolist(), strict=True)
        words = [f" {column}:{value:.9g}" for column, value in entries]
        rows = [
            "".join(words[table.indptr[n] : table.indptr[n + 1]]) for n in range(block.size + 1)
        ]
        spelled.append((np.array(rows, object), block.rows))
        offset += block.width
    with path.open("w", newline="\n") as file:
        for part in slices(len(ratings), 10_000):
            cells = [[f"{value:.15g}" for value in ratings[part].tolist()]]
            cells += [texts[rows[part]].tolist() for texts, rows in spelled]
            file.writelines("".join(line) + "\n" for line in zip(*cells, strict=True))
