"""A dataset with its ids and attributes encoded: all of the matrix that no split can change."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from lensfm.core.arrays import Array, Csr, positions_of
from lensfm.core.bundle import fields_of, read_bundle, write_bundle
from lensfm.data.dataset import Dataset, Reading
from lensfm.data.interactions import Interactions, Scale
from lensfm.features.entities import Entities
from lensfm.features.pooling import context_codes

INDEX = "features.json"


@dataclass(frozen=True)
class EncodedDataset:
    """Interactions, with the users and items that their rows refer to. See also `Dataset`."""

    ratings: Interactions
    users: Entities
    items: Entities
    declared_scale: Scale | None = None
    is_log: bool = False
    contexts: dict[str, list[str]] = field(default_factory=dict)
    may_repeat: bool = True  # False spares the search for repeated pairs
    given_test_rows: int = 0
    test_fault: str | None = None
    reading: Reading = field(default_factory=Reading)
    source: dict[str, Any] = field(default_factory=dict)
    given_validation_rows: int = 0

    @property
    def has_labels(self) -> bool:
        """Whether the rows are impressions, of which every one counts."""
        return self.reading.is_of_impressions and not self.is_log

    def _last_rows(self, count: int) -> Array:
        return np.repeat([False, True], [len(self.ratings) - count, count])

    @property
    def is_given(self) -> Array:
        """A mask of the rows from the `valid` and `test` tables."""
        return self._last_rows(self.given_validation_rows + self.given_test_rows)

    @property
    def is_given_test(self) -> Array:
        return self._last_rows(self.given_test_rows)

    @property
    def lacks_pairs(self) -> str | None:
        """Why there are no users' items to rank, or None if there are."""
        absent = self.reading.absent
        return f"the data has no {' and no '.join(absent)} column" if absent else None

    @cached_property
    def value_range(self) -> Scale:
        return float(self.ratings.value.min()), float(self.ratings.value.max())

    @property
    def scale(self) -> Scale:
        return self.declared_scale or self.value_range

    @property
    def lacks_ratings(self) -> str | None:
        """Why there is no rating to predict, or None if there is."""
        if self.is_log:
            return "the data is an event log, without ratings"
        low, high = self.value_range
        what = "label" if self.has_labels else "rating"
        return f"every training {what} is {low:g}" if low == high else None

    @cached_property
    def user_counts(self) -> Array:
        return np.bincount(self.ratings.user, minlength=len(self.users))

    @cached_property
    def item_counts(self) -> Array:
        return np.bincount(self.ratings.item, minlength=len(self.items))

    @cached_property
    def history(self) -> Csr:
        """Each user's items."""
        pairs = self.one_per_pair().ratings if self.has_labels else self.ratings
        return Csr.from_pairs(pairs.user, pairs.item, len(self.users))

    @cached_property
    def audience(self) -> Csr:
        """Each item's users."""
        return Csr.from_pairs(self.history.indices, self.history.entry_rows, len(self.items))

    def one_per_pair(self, by_context: bool = False) -> "EncodedDataset":
        """Keep one row of each (user, item) pair, as `Interactions.one_per_pair` does.

        Each impression is in a context of its own, and a pair's positive one stands for it.
        """
        if not self.may_repeat or (by_context and self.has_labels):
            return self
        ratings = self.ratings.one_per_pair(self.is_log or self.has_labels, by_context)
        return replace(self, ratings=ratings, may_repeat=by_context and bool(self.contexts))

    def select(
        self, rows: Array | None = None, with_unrated_items: bool = True
    ) -> "EncodedDataset":
        """Keep these rows, and no trace of the others. Whatever is fitted goes through here.

        Users and items that have a row come first. Those known only from their table follow.
        """
        part = self
        if rows is not None:
            n_validation = int((self.is_given & ~self.is_given_test)[rows].sum())
            kept = self.ratings.take(rows)
            part = replace(
                self, ratings=kept, given_test_rows=0, given_validation_rows=n_validation
            )
        users, user = _rated_first(self.users, part.user_counts, part.ratings.user, True)
        items, item = _rated_first(
            self.items, part.item_counts, part.ratings.item, with_unrated_items
        )
        contexts, codes = {}, {}
        for name, labels in self.contexts.items():
            used = np.flatnonzero(np.bincount(part.ratings.context[name]))
            contexts[name] = [labels[code] for code in used.tolist()]
            codes[name] = part.ratings.context[name]
            if len(used) < len(labels):
                new_code = positions_of(used, len(labels)).astype(codes[name].dtype)
                codes[name] = new_code[codes[name]]
        ratings = replace(part.ratings, user=user, item=item, context=codes)
        return replace(part, ratings=ratings, users=users, items=items, contexts=contexts)

    def positives(self) -> "EncodedDataset":
        """Return the impressions that have a positive label, as an event log."""
        return replace(self.select(self.ratings.value > 0), is_log=True, declared_scale=None)

    def renumber(
        self, rows: Interactions, users: Entities, items: Entities, contexts: dict[str, list[str]]
    ) -> Interactions:
        """Number some of this dataset's rows by other tables, with UNKNOWN for what those lack."""
        codes = {
            name: context_codes(self.contexts[name], labels)[rows.context[name]]
            for name, labels in contexts.items()
            if name in rows.context
        }
        user, item = users.rows_of(self.users.ids), items.rows_of(self.items.ids)
        return replace(rows, user=user[rows.user], item=item[rows.item], context=codes)


def codes_of(values: list[str], labels: list[str]) -> Array:
    """Return the position of each value among some labels, or UNKNOWN."""
    return Entities(labels, [], []).rows_of(values)


def _rated_first(
    entities: Entities, counts: Array, rows: Array, with_unrated: bool
) -> tuple[Entities, Array]:
    rated = np.flatnonzero(counts)
    if len(rated) < len(entities):
        kept = np.append(rated, np.flatnonzero(entities.described & with_unrated & (counts == 0)))
        rows = positions_of(kept, len(entities))[rows]
        entities = entities.take(kept)
    attributes = [attribute.trained_on(len(rated)) for attribute in entities.attributes]
    return replace(entities, attributes=attributes), rows


def encode(dataset: Dataset) -> EncodedDataset:
    """One-hot encode a dataset's attributes, and put the users and items that have rows first."""
    return EncodedDataset(
        dataset.ratings,
        Entities.learn("user", dataset.users, "user" in dataset.integer_ids),
        Entities.learn("item", dataset.items, "item" in dataset.integer_ids),
        dataset.scale,
        dataset.is_log,
        dataset.contexts,
        dataset.ratings.count_repeats() > 0,
        dataset.given_test_rows,
        dataset.test_fault,
        dataset.reading,
        dataset.source,
        dataset.given_validation_rows,
    ).select()


def save_features(dataset: EncodedDataset, folder: Path) -> None:
    write_bundle(folder / INDEX, fields_of(dataset))


def load_features(folder: str | Path) -> EncodedDataset:
    """Open the encoded dataset that the `features` stage wrote, such as "data/features"."""
    saved = read_bundle(Path(folder) / INDEX)
    parts: dict[str, Any] = {
        "ratings": Interactions(**saved["ratings"]),
        "reading": Reading(**saved.get("reading", {})),
        "users": Entities.from_state(saved["users"]),
        "items": Entities.from_state(saved["items"]),
        "declared_scale": saved["declared_scale"] and tuple(saved["declared_scale"]),
    }
    return EncodedDataset(**saved | parts)
