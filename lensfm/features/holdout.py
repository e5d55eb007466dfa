"""An encoded dataset, divided into training rows and test rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array, find
from lensfm.core.bundle import fields_of
from lensfm.core.errors import LensfmError
from lensfm.data.filters import Filter
from lensfm.data.interactions import Interactions
from lensfm.data.splits import Partition, Split, partition
from lensfm.features.encoded import EncodedDataset


class TooFewRows(LensfmError):
    """A split left one side empty."""


@dataclass(frozen=True)
class Holdout:
    dataset: EncodedDataset
    split: Split
    parts: Partition

    @staticmethod
    def of(dataset: EncodedDataset, split: Split, cv_fold: int | None = None) -> "Holdout":
        """Split a dataset. It is an error if either side is empty."""
        is_given = split.method == "given" and cv_fold is None
        if is_given and not dataset.given_test_rows:
            needs = "split method given needs a `test` table beside `ratings`"
            raise LensfmError(dataset.test_fault or needs)
        parts = partition(dataset.ratings, split, dataset.given_test_rows, cv_fold)
        if not (parts.train.any() and parts.test.any()):
            each = " for each user" * (split.kind in ("user_temporal", "user_random", "last"))
            raise TooFewRows(
                f"too few ratings ({len(dataset.ratings):,}){each}: "
                f"the split leaves no {'test' if parts.train.any() else 'training'} rows"
            )
        holdout = Holdout(dataset, split, parts)
        if is_given and dataset.may_repeat:
            holdout._check_disjoint()
        return holdout

    @staticmethod
    def load(dataset: EncodedDataset, split: Split, folder: Path) -> "Holdout":
        masks = (np.load(folder / f"{name}.npy") for name in ("train", "test", "history"))
        return Holdout(dataset, split, Partition(*masks))

    def save(self, folder: Path) -> None:
        for name, mask in fields_of(self.parts).items():
            np.save(folder / f"{name}.npy", mask)

    def _check_disjoint(self) -> None:
        rows, test = self.dataset.ratings, np.flatnonzero(self.parts.test)
        keys = rows.last_of_pair(np.arange(len(rows)), by_context=True)
        shared = test[find(np.sort(keys[self.parts.train]), keys[test]) != UNKNOWN]
        if len(shared):
            user = self.dataset.users.ids[rows.user[shared[0]]]
            item = self.dataset.items.ids[rows.item[shared[0]]]
            raise LensfmError(
                f"{len(shared):,} rows of the test table have a pair that is also in training, "
                f"such as user {user!r} and item {item!r}; remove them from one table"
            )

    def training(self) -> EncodedDataset:
        """Return the training rows alone. Under a filter, the catalogue is just their items.

        Keeping the other items that passed it would tell a model which are in the test rows.
        """
        rule = self.split.filter
        if rule == Filter() and self.parts.train.all():
            return self.dataset
        rows = _binarized(self.dataset, rule)
        return rows.select(self.parts.train, with_unrated_items=not rule.drops_rows)

    @property
    def filtered_out(self) -> Array:
        """A mask of the rows that the filter dropped, apart from those of a test table."""
        parts, dataset = self.parts, self.dataset
        dropped = ~(parts.train | parts.test | parts.history)
        dropped[len(dropped) - dataset.given_test_rows :] = False
        return dropped

    @cached_property
    def test(self) -> Interactions:
        """The test rows, one for each pair and context."""
        source = _binarized(self.dataset, self.split.filter)
        rows = source.ratings.take(self.parts.test)
        return rows.one_per_pair(source.is_log, True) if self.dataset.may_repeat else rows

    @property
    def history(self) -> Interactions:
        """The rows of held-out users that a model is shown at test time."""
        return _binarized(self.dataset, self.split.filter).ratings.take(self.parts.history)


def without_test_rows(dataset: EncodedDataset, split: Split) -> Holdout:
    """Put all rows that pass the filter in training, with a test table's if the split uses one."""
    if split.method == "given":
        dataset = replace(dataset, given_test_rows=0)
    n_rows = len(dataset.ratings)
    train = split.filter.apply(
        dataset.ratings, np.arange(n_rows) < n_rows - dataset.given_test_rows
    )
    return Holdout(dataset, split, Partition(train, *np.zeros((2, n_rows), bool)))


def _binarized(dataset: EncodedDataset, rule: Filter) -> EncodedDataset:
    if not rule.binarize:
        return dataset
    events = replace(dataset.ratings, value=np.ones(len(dataset.ratings)))
    return replace(dataset, ratings=events, is_log=True, declared_scale=None)
