"""The split as plain tables and flat matrices, for other tools."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from lensfm.core.arrays import Array
from lensfm.core.formatting import as_csv, without_formulas
from lensfm.core.limits import check_memory
from lensfm.core.storage import check_replaceable, new_folder, write_text
from lensfm.core.threads import slices
from lensfm.data.interactions import Interactions
from lensfm.features.encoded import EncodedDataset
from lensfm.features.holdout import Holdout
from lensfm.features.matrix import BlockMatrix, build_matrix

MATRIX_FILES = {"columns.json"} | {
    part + ending for part in ("train", "test") for ending in (".libfm", ".npz", "_ratings.npy")
}
FILES = MATRIX_FILES | {"train.csv", "test.csv", "catalog.csv"}


def export_split(holdout: Holdout, groups: Sequence[str], folder: Path) -> str:
    """Write the tables, and the matrices in the training rows' columns. Returns what it wrote."""
    with_inputs = (FILES | {name} for name in ("history.csv", "valid.csv"))
    check_replaceable(folder, "an export", MATRIX_FILES, FILES, *with_inputs)
    dataset, training = holdout.dataset, holdout.training()
    held_back = None
    if not holdout.split.train_on_validation:
        held_back = Holdout.for_validation(training, holdout.split, holdout.split.test_fraction)
        training = held_back.training()
    train = build_matrix(training, groups)
    check_memory(30 * train.nonzeros, "the flat matrix", "leave out history and audience")
    test_rows = dataset.renumber(holdout.test, training.users, training.items, training.contexts)
    parts = {"train": (train, train.features.ratings), "test": (train.at(test_rows), test_rows)}
    with new_folder(folder) as draft:
        write_text(draft / "columns.json", json.dumps(train.columns, indent=0))
        for name, (matrix, ratings) in parts.items():
            sparse.save_npz(draft / f"{name}.npz", matrix.to_csr(), compressed=False)
            np.save(draft / f"{name}_ratings.npy", ratings.value)
            _write_libfm(matrix, ratings.value, draft / f"{name}.libfm")
        write_text(draft / "catalog.csv", as_csv({"item": training.items.ids}))
        value = "weight" if training.is_log else "label" if training.has_labels else "rating"
        rows = training.ratings if training.lacks_ratings else train.features.ratings
        _write_table(training, rows, value, draft / "train.csv")
        _write_table(dataset, holdout.test, value, draft / "test.csv")
        if held_back:
            _write_table(held_back.dataset, held_back.test, value, draft / "valid.csv")
        if len(history := holdout.history):
            _write_table(dataset, history, value, draft / "history.csv")
    lacking = f"; the data lacks {', '.join(train.left_out)}" if train.left_out else ""
    sizes = f"{len(rows):,} training and {len(test_rows):,} test rows, {train.shape[1]:,} columns"
    return f"{folder}: {sizes}{lacking}"


def _write_table(dataset: EncodedDataset, rows: Interactions, value: str, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.csv

    def labelled(codes: Array, labels: list[str]) -> Any:
        return pa.DictionaryArray.from_arrays(codes, pa.array(without_formulas(labels)))

    columns = {
        "user": labelled(rows.user, dataset.users.ids),
        "item": labelled(rows.item, dataset.items.ids),
        value: rows.value,
    }
    for side in dataset.reading.absent:
        del columns[side]
    if rows.timestamp is not None:
        columns["timestamp"] = rows.timestamp
    for name, labels in dataset.contexts.items():
        columns[without_formulas([name])[0]] = labelled(rows.context[name], labels)
    pyarrow.csv.write_csv(pa.table(columns), path)


def _write_libfm(matrix: BlockMatrix, ratings: Array, path: Path) -> None:
    """Write libFM's text format. Each row of a block's table is spelled only once."""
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
