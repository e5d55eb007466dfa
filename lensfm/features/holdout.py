"""An encoded dataset, divided into training rows and test rows."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array, find
from lensfm.core.bundle import fields_of
from lensfm.core.errors import LensfmError
from lensfm.core.storage import write_json
from lensfm.data.filters import Filter
from lensfm.data.interactions import Interactions
from lensfm.data.splits import Partition, Split, partition
from lensfm.features.encoded import EncodedDataset
from lensfm.features.fields import with_pooled_fields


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
        if is_given and not (split.train_on_validation or dataset.given_validation_rows):
            raise LensfmError("train_on_validation is false, and there is no `valid` table")
        given = dataset.is_given, dataset.is_given_test
        parts = partition(dataset.ratings, split, *given, cv_fold, by_row=dataset.has_labels)
        if not (parts.train.any() and parts.test.any()):
            each = (
                " for each user" if split.kind in ("user_temporal", "user_random", "last") else ""
            )
            raise TooFewRows(
                f"too few ratings ({len(dataset.ratings):,}){each}: "
                f"the split leaves no {'test' if parts.train.any() else 'training'} rows"
            )
        holdout = Holdout(dataset, split, parts)
        if is_given and dataset.may_repeat and not dataset.has_labels:
            holdout._check_disjoint()
        return holdout

    @staticmethod
    def for_validation(training: EncodedDataset, split: Split, fraction: float) -> "Holdout":
        """Hold out the rows of a `valid` table, or else this fraction in the way of the split."""
        inner, is_given = split.for_validation(fraction), training.is_given
        if not training.given_validation_rows:
            return Holdout.of(training, inner)
        whole = replace(training, given_validation_rows=0)
        return Holdout(whole, inner, Partition(~is_given, is_given, np.zeros_like(is_given)))

    @staticmethod
    def load(dataset: EncodedDataset, folder: Path) -> "Holdout":
        split = Split.parse(json.loads((folder / "split.json").read_bytes()))
        masks = (np.load(folder / f"{name}.npy") for name in ("train", "test", "history"))
        return Holdout(dataset, split, Partition(*masks))

    def save(self, folder: Path) -> None:
        write_json(folder / "split.json", self.split.model_dump(mode="json"))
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
        The fields of impressions are pooled here, by these rows; see fields.py.
        """
        rule, rows, train = self.split.filter, self.dataset, self.parts.train
        if rule != Filter() or not train.all():
            rows = _binarized(rows, rule).select(train, with_unrated_items=not rule.drops_rows)
        return with_pooled_fields(rows) if rows.has_labels else rows

    @property
    def filtered_out(self) -> Array:
        """A mask of the rows that the filter dropped, apart from those of `valid` and `test`."""
        parts = self.parts
        return np.asarray(~(parts.train | parts.test | parts.history | self.dataset.is_given))

    @cached_property
    def test(self) -> Interactions:
        """The test rows: every impression, and otherwise one for each pair and context."""
        source = _binarized(self.dataset, self.split.filter)
        rows = source.ratings.take(self.parts.test)
        if source.has_labels or not source.may_repeat:
            return rows
        return rows.one_per_pair(source.is_log, by_context=True)

    @property
    def history(self) -> Interactions:
        """The rows of held-out users that a model is shown at test time."""
        return _binarized(self.dataset, self.split.filter).ratings.take(self.parts.history)


def without_test_rows(dataset: EncodedDataset, split: Split) -> Holdout:
    """Put all rows that pass the filter in training, with `valid` and `test` if they are used."""
    if split.method == "given":
        dataset = replace(dataset, given_test_rows=0, given_validation_rows=0)
    train = split.filter.apply(dataset.ratings, ~dataset.is_given)
    split = split.model_copy(update={"train_on_validation": True})
    return Holdout(dataset, split, Partition(train, *np.zeros((2, len(train)), bool)))


def _binarized(dataset: EncodedDataset, rule: Filter) -> EncodedDataset:
    if not rule.binarize:
        return dataset
    if dataset.has_labels and (rule.min_rating or 0) <= 0:
        raise LensfmError("`binarize` would make every label positive; add `min_rating: 1`")
    events = replace(dataset.ratings, value=np.ones(len(dataset.ratings)))
    return replace(dataset, ratings=events, is_log=True, declared_scale=None)
