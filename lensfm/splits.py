"""Which ratings are held out, for testing or for validation."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from lensfm.core.arrays import Array, Ratings, stable_order, starts_of
from lensfm.core.errors import LensfmError
from lensfm.core.settings import Settings


class Split(Settings):
    method: Literal["random", "fold", "user_temporal", "temporal"] = "random"
    test_fraction: float = Field(default=0.2, gt=0, lt=1)
    seed: int = Field(default=0, ge=0)
    folds: int = Field(default=5, ge=2)
    fold: int = Field(default=1, ge=1)
    shuffle: bool = True

    @model_validator(mode="after")
    def _fold_exists(self) -> Self:
        if self.fold > self.folds:
            raise ValueError(f"fold is {self.fold}, but there are only {self.folds} folds")
        return self

    def for_validation(self, fraction: float) -> "Split":
        """The same method, to carve this fraction out of the training rows."""
        folds = max(2, round(1 / fraction))
        return self.model_copy(update={"test_fraction": fraction, "folds": folds, "fold": 1})


def held_out(ratings: Ratings, split: Split) -> Array:
    """True for each rating that the split holds out."""
    count = len(ratings)
    in_file_order = split.method == "fold" and not split.shuffle
    rng = np.random.default_rng(split.seed)
    order = np.arange(count) if in_file_order else rng.permutation(count)
    if split.method in ("temporal", "user_temporal"):
        if ratings.timestamp is None:
            raise LensfmError(f"split method {split.method} needs timestamps; the data has none")
        order = order[stable_order(ratings.timestamp[order])]  # ties stay shuffled

    if split.method == "fold":
        rows = np.array_split(order, min(split.folds, count + split.fold))[split.fold - 1]
    elif split.method == "user_temporal":
        order = order[stable_order(ratings.user[order])]
        sizes = np.bincount(ratings.user)
        kept = np.maximum(1, sizes - np.round(sizes * split.test_fraction).astype(int))
        rows = order[np.arange(count) >= np.repeat(starts_of(sizes)[:-1] + kept, sizes)]
    else:
        rows = order[count - round(count * split.test_fraction) :]
    mask = np.zeros(count, bool)
    mask[rows] = True
    return mask


def split_ratings(ratings: Ratings, split: Split) -> Array:
    """As `held_out`, but both sides must have ratings."""
    mask = held_out(ratings, split)
    if mask.all() or not mask.any():
        side = "training" if mask.all() else "test"
        each = " for each user" * (split.method == "user_temporal")
        raise LensfmError(
            f"too few ratings ({len(ratings):,}){each}: the split leaves no {side} rows"
        )
    return mask
