"""`split.filter`: the rows that a protocol drops before the split."""

import numpy as np
from pydantic import Field

from lensfm.core.arrays import Array
from lensfm.core.errors import LensfmError
from lensfm.core.settings import Settings
from lensfm.data.interactions import Interactions


class Filter(Settings):
    min_rating: float | None = None
    min_user_ratings: int = Field(default=0, ge=0)
    min_item_ratings: int = Field(default=0, ge=0)
    binarize: bool = False  # forget the ratings that are left, so that each row is an event

    @property
    def drops_rows(self) -> bool:
        return self.min_rating is not None or max(self.min_user_ratings, self.min_item_ratings) > 0

    def apply(self, rows: Interactions, kept: Array) -> Array:
        """Return which of the `kept` rows reach `min_rating` and are then in the k-core.

        Dropping a user can leave an item with too few rows, and so on, until nothing changes.
        """
        if not self.drops_rows:
            return kept
        if self.min_rating is not None:
            kept = kept & (rows.value >= self.min_rating)
        position, user, item = np.flatnonzero(kept), rows.user[kept], rows.item[kept]
        user_counts, item_counts = np.bincount(user), np.bincount(item)
        while True:
            few_users = (user_counts > 0) & (user_counts < self.min_user_ratings)
            few_items = (item_counts > 0) & (item_counts < self.min_item_ratings)
            if not (few_users.any() or few_items.any()):
                break
            dropped = few_users[user] | few_items[item]
            user_counts -= np.bincount(user[dropped], minlength=len(user_counts))
            item_counts -= np.bincount(item[dropped], minlength=len(item_counts))
            position, user, item = (column[~dropped] for column in (position, user, item))
        if not len(position):
            settings = ", ".join(
                f"{k} {v}" for k, v in self.model_dump(exclude_defaults=True).items()
            )
            raise LensfmError(f"split.filter ({settings}) leaves none of the {len(rows):,} rows")
        kept = np.zeros(len(rows), bool)
        kept[position] = True
        return kept
