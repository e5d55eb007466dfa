"""A dataset with its ids and attributes encoded: all of the matrix that no split can change."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lensfm.core.arrays import Array, Lists, Ratings, Scale, positions_of
from lensfm.core.storage import read_bundle, write_bundle
from lensfm.features.attributes import Entities

if TYPE_CHECKING:
    from lensfm.datasets.dataset import Dataset

INDEX = "features.json"


@dataclass(frozen=True)
class Features:
    ratings: Ratings
    users: Entities
    items: Entities
    declared_scale: Scale | None

    @cached_property
    def scale(self) -> Scale:
        values = self.ratings.value
        return self.declared_scale or (float(values.min()), float(values.max()))

    @cached_property
    def user_counts(self) -> Array:
        return np.bincount(self.ratings.user, minlength=len(self.users))

    @cached_property
    def item_counts(self) -> Array:
        return np.bincount(self.ratings.item, minlength=len(self.items))

    @cached_property
    def history(self) -> Lists:
        return Lists.grouped(self.ratings.user, self.ratings.item, len(self.users))

    @cached_property
    def audience(self) -> Lists:
        return Lists.grouped(self.ratings.item, self.ratings.user, len(self.items))

    def select(self, rows: Array | None = None) -> "Features":
        """These ratings, with no trace of the others. Whatever is fitted goes through here.

        Users and items that have a rating come first, then those known only from their table.
        """
        part = self if rows is None else replace(self, ratings=self.ratings.take(rows))
        users, user = _rated_first(self.users, part.user_counts, part.ratings.user)
        items, item = _rated_first(self.items, part.item_counts, part.ratings.item)
        ratings = replace(part.ratings, user=user, item=item)
        return Features(ratings, users, items, self.declared_scale)

    def ratings_for(self, users: Entities, items: Entities, rows: Array) -> Ratings:
        """These ratings, with the rows that their ids have in other tables, or UNKNOWN."""
        ratings = self.ratings.take(rows)
        user = users.rows_of(self.users.ids)[ratings.user]
        return replace(ratings, user=user, item=items.rows_of(self.items.ids)[ratings.item])


def _rated_first(entities: Entities, counts: Array, rows: Array) -> tuple[Entities, Array]:
    rated = np.flatnonzero(counts)
    if len(rated) < len(entities):
        kept = np.concatenate([rated, np.flatnonzero(entities.described & (counts == 0))])
        rows = positions_of(kept, len(entities))[rows]
        entities = entities.take(kept)
    attributes = [attribute.seen_in_first(len(rated)) for attribute in entities.attributes]
    return replace(entities, attributes=attributes), rows


def encode(dataset: "Dataset") -> Features:
    return Features(
        dataset.ratings,
        Entities.learn("user", dataset.users, "user" in dataset.integer_ids),
        Entities.learn("item", dataset.items, "item" in dataset.integer_ids),
        dataset.scale,
    )


def save_features(features: Features, folder: Path) -> None:
    write_bundle(folder / INDEX, features)


def load_features(folder: str | Path) -> Features:
    saved = read_bundle(Path(folder) / INDEX)
    return Features(
        Ratings(**saved["ratings"]),
        Entities.restore(saved["users"]),
        Entities.restore(saved["items"]),
        saved["declared_scale"] and tuple(saved["declared_scale"]),
    )
