"""A checked dataset, and its form on disk."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lensfm.core.bundle import fields_of
from lensfm.core.storage import write_json
from lensfm.data.interactions import Interactions, Scale

# The users or the items by column: the id under "user" or "item", then the LABELS, and for each
# attribute a float, a list of categories, a text, a list of floats or None.
EntityColumns = dict[str, list[Any]]
LABELS = ("title", "imdb")
ANYONE = "(all)"
TITLE_AS_TEXT = "title as text"  # the key of a title that is an attribute too


def attribute_columns(columns: EntityColumns, side: str) -> EntityColumns:
    """Return the columns that are attributes, by their names."""
    return {
        "title" if name == TITLE_AS_TEXT else name: values
        for name, values in columns.items()
        if name not in (side, *LABELS)
    }


@dataclass(frozen=True)
class Reading:
    """How a dataset's tables were read. A model keeps it, to read new rows in the same way."""

    roles: dict[str, str | None] = field(default_factory=dict)  # the names of the ratings' columns
    kinds: dict[str, Any] = field(default_factory=dict)  # of each attribute, by side
    date_format: str | None = None
    decimal: str | None = None
    weights: str | dict[str, float] | None = None
    # Impressions may lack "user" or "item". Every row then has the one id ANYONE on that side.
    absent: list[str] = field(default_factory=list)

    @property
    def is_of_impressions(self) -> bool:
        """Whether the table had a label of 0 or 1, even if only its positive rows were kept."""
        return bool(self.roles.get("label"))


@dataclass(frozen=True)
class Dataset:
    """Ratings or events, whose `user` and `item` are rows of `users` and `items`."""

    ratings: Interactions
    users: EntityColumns
    items: EntityColumns
    scale: Scale | None  # as declared; otherwise it is taken from the training rows
    is_log: bool = False  # the rows are events, with weights in place of ratings
    contexts: dict[str, list[str]] = field(default_factory=dict)  # each column's values
    given_test_rows: int = 0  # so many rows at the end are from the `test` table
    integer_ids: frozenset[str] = frozenset()
    notes: list[str] = field(default_factory=list)
    test_fault: str | None = None  # why a `test` table could not be read
    reading: Reading = field(default_factory=Reading)
    source: dict[str, Any] = field(default_factory=dict)  # the fingerprint of its files
    given_validation_rows: int = 0  # so many rows before those of `test` are from `valid`

    def summary(self) -> dict[str, Any]:
        ratings, times = self.ratings, self.ratings.timestamp
        span = None if times is None else np.array([times.min(), times.max()], "datetime64[s]")
        repeats = ratings.count_repeats()
        return {
            "rows": len(ratings),
            "repeated_pairs": repeats,
            "ratings": len(ratings) - repeats,
            "event_log": self.is_log,
            "positive_labels": int(ratings.value.sum()) if self.reading.is_of_impressions else None,
            "absent_columns": self.reading.absent,
            "given_validation_rows": self.given_validation_rows,
            "given_test_rows": self.given_test_rows,
            "test_fault": self.test_fault,
            "users": int(np.count_nonzero(np.bincount(ratings.user))),
            "items": int(np.count_nonzero(np.bincount(ratings.item))),
            "scale": self.scale or (float(ratings.value.min()), float(ratings.value.max())),
            "scale_declared": self.scale is not None,
            "time_span": None if span is None else [str(moment) for moment in span],
            "context_columns": list(self.contexts),
            "user_attributes": list(attribute_columns(self.users, "user")),
            "item_attributes": list(attribute_columns(self.items, "item")),
            "numeric_attributes": [
                name
                for table in (self.users, self.items)
                for name, values in table.items()
                if any(isinstance(value, float) for value in values)
            ],
            "notes": self.notes,
        }


def describe(summary: dict[str, Any]) -> str:
    """Put a dataset's summary in words."""
    span = summary["time_span"]
    rows, values = ("events", "weights") if summary["event_log"] else ("ratings", "scale")
    lines = [
        f"{summary['rows']:,} {rows} by {summary['users']:,} users of {summary['items']:,} items "
        f"({summary['repeated_pairs']:,} repeat a pair)",
        "{} {:g} to {:g}; ".format(values, *summary["scale"])
        + (f"from {span[0][:10]} to {span[1][:10]}" if span else "no timestamps"),
        "; ".join(
            f"{side} attributes: {', '.join(summary[f'{side}_attributes']) or 'none'}"
            for side in ("user", "item", "numeric")
        ),
    ]
    if (positives := summary["positive_labels"]) is not None:
        sides = [side for side in ("user", "item") if side not in summary["absent_columns"]]
        lines[0] = f"{summary['rows']:,} impressions, {positives:,} of them positive" + "".join(
            f"; {summary[f'{side}s']:,} {side}s" for side in sides
        )
        lines[1] = lines[1].partition("; ")[2]
    if summary["context_columns"]:
        lines.append(f"context columns: {', '.join(summary['context_columns'])}")
    return "\n".join(lines + summary["notes"])


def save_dataset(dataset: Dataset, source: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Write the tables as Parquet, with their files' fingerprint, and return the summary."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    ratings, summary = dataset.ratings, dataset.summary()
    columns = {"user_row": ratings.user, "item_row": ratings.item, "rating": ratings.value}
    if ratings.timestamp is not None:
        columns["timestamp"] = ratings.timestamp
    if ratings.nanosecond is not None:
        columns["nanosecond"] = ratings.nanosecond
    columns |= {f"context:{name}": codes for name, codes in ratings.context.items()}
    pq.write_table(pa.table(columns), folder / "ratings.parquet", use_dictionary=["rating"])
    pq.write_table(pa.table(dataset.users), folder / "users.parquet")
    pq.write_table(pa.table(dataset.items), folder / "items.parquet")
    write_json(folder / "contexts.json", dataset.contexts)
    write_json(folder / "reading.json", fields_of(dataset.reading))
    write_json(folder / "source.json", source)
    write_json(folder / "summary.json", summary)
    return summary


def load_dataset(folder: Path) -> Dataset:
    import pyarrow.parquet as pq

    ratings, users, items = (
        pq.ParquetFile(folder / f"{name}.parquet").read() for name in ("ratings", "users", "items")
    )
    summary, contexts, reading, source = (
        json.loads((folder / f"{name}.json").read_bytes())
        for name in ("summary", "contexts", "reading", "source")
    )
    # Arrow's `to_numpy` would import pandas, which takes longer than the rest of this stage.
    columns = {
        name: np.concatenate([np.from_dlpack(chunk) for chunk in ratings[name].chunks])
        for name in ratings.column_names
    }
    return Dataset(
        Interactions(
            columns["user_row"],
            columns["item_row"],
            columns["rating"],
            columns.get("timestamp"),
            {name: columns[f"context:{name}"] for name in contexts},
            columns.get("nanosecond"),
        ),
        users.to_pydict(),
        items.to_pydict(),
        tuple(summary["scale"]) if summary["scale_declared"] else None,
        summary["event_log"],
        contexts,
        summary["given_test_rows"],
        notes=summary["notes"],
        test_fault=summary["test_fault"],
        reading=Reading(**reading),
        source=source,
        given_validation_rows=summary["given_validation_rows"],
    )
