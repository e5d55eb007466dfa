"""A checked dataset, and its form on disk."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lensfm.core.arrays import Ratings, Scale
from lensfm.core.storage import write_json


@dataclass(frozen=True)
class Dataset:
    """`users` and `items` map each column's name to its values; `ratings` refers to their rows."""

    ratings: Ratings
    users: dict[str, list[Any]]
    items: dict[str, list[Any]]
    scale: Scale | None  # as declared; otherwise it is taken from the training rows
    integer_ids: frozenset[str] = frozenset()
    repeated_pairs: int = 0
    notes: list[str] = field(default_factory=list)

    def summary(self) -> dict[str, Any]:
        ratings, times = self.ratings, self.ratings.timestamp
        span = None if times is None else np.array([times.min(), times.max()], "datetime64[s]")
        return {
            "rows": len(ratings) + self.repeated_pairs,
            "repeated_pairs": self.repeated_pairs,
            "ratings": len(ratings),
            "users": int(np.count_nonzero(np.bincount(ratings.user))),
            "items": int(np.count_nonzero(np.bincount(ratings.item))),
            "scale": self.scale or (float(ratings.value.min()), float(ratings.value.max())),
            "scale_declared": self.scale is not None,
            "time_span": None if span is None else [str(moment) for moment in span],
            "user_attributes": [name for name in self.users if name not in ("user", "title")],
            "item_attributes": [name for name in self.items if name not in ("item", "title")],
            "numeric_attributes": [
                name
                for table in (self.users, self.items)
                for name, values in table.items()
                if any(isinstance(value, float) for value in values)
            ],
            "notes": self.notes,
        }


def describe(summary: dict[str, Any]) -> str:
    span = summary["time_span"]
    lines = [
        "{ratings:,} ratings by {users:,} users of {items:,} items, from {rows:,} rows "
        "({repeated_pairs:,} repeated pairs)".format_map(summary),
        "scale {:g} to {:g}; ".format(*summary["scale"])
        + (f"from {span[0][:10]} to {span[1][:10]}" if span else "no timestamps"),
        "; ".join(
            f"{side} attributes: {', '.join(summary[f'{side}_attributes']) or 'none'}"
            for side in ("user", "item", "numeric")
        ),
    ]
    return "\n".join(lines + summary["notes"])


def save_dataset(dataset: Dataset, folder: Path) -> None:
    import pyarrow.parquet as pq

    ratings = dataset.ratings
    columns = {"user_row": ratings.user, "item_row": ratings.item, "rating": ratings.value}
    if ratings.timestamp is not None:
        columns["timestamp"] = ratings.timestamp
    pq.write_table(pa.table(columns), folder / "ratings.parquet", use_dictionary=["rating"])
    pq.write_table(pa.table(dataset.users), folder / "users.parquet")
    pq.write_table(pa.table(dataset.items), folder / "items.parquet")
    write_json(folder / "summary.json", dataset.summary())


def load_dataset(folder: Path) -> Dataset:
    import pyarrow.parquet as pq

    ratings, users, items = (
        pq.ParquetFile(folder / f"{name}.parquet").read() for name in ("ratings", "users", "items")
    )
    summary = json.loads((folder / "summary.json").read_bytes())
    return Dataset(
        Ratings(*(column.to_numpy() for column in ratings.columns)),
        users.to_pydict(),
        items.to_pydict(),
        tuple(summary["scale"]) if summary["scale_declared"] else None,
        repeated_pairs=summary["repeated_pairs"],
        notes=summary["notes"],
    )
