"""Which rows are held out, for testing, validation or cross-validation."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from lensfm.core.arrays import Array, rank_in_group
from lensfm.core.errors import LensfmError
from lensfm.core.limits import MAX_FOLDS
from lensfm.core.settings import Settings
from lensfm.data.filters import Filter
from lensfm.data.interactions import Interactions

Method = Literal["random", "fold", "user_random", "users", "user_temporal", "temporal", "last"]

REVEALED_SHARE = 0.8  # of a held-out user's rows, as in Liang and others (2018)


@dataclass(frozen=True)
class Partition:
    """Disjoint masks over a dataset's rows. A row that is in none was filtered out or is unused."""

    train: Array
    test: Array
    history: Array  # rows of held-out users, which are revealed at test time


class Split(Settings):
    """`split:` in params.yaml."""

    method: Literal[Method, "given"] = "random"
    test_fraction: float = Field(default=0.2, gt=0, lt=1)
    seed: int = Field(default=0, ge=0)
    folds: int = Field(default=5, ge=2, le=MAX_FOLDS)
    fold: int = Field(default=1, ge=1)
    shuffle: bool = True
    ties: Literal["random", "file"] = "random"  # the order of a user's events at one time
    validation_method: Method = "random"  # for `given`, whose own method can't be known
    # False: a `valid` table, or for `last` each second-last event, is an input and no target.
    train_on_validation: bool = True
    filter: Filter = Filter()

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        if self.fold > self.folds:
            raise ValueError(f"fold is {self.fold}, but there are only {self.folds} folds")
        if not self.train_on_validation and self.method not in ("given", "last"):
            raise ValueError("train_on_validation can be false only for given and last")
        return self

    @property
    def kind(self) -> Method:
        """The method by which validation rows and folds are carved."""
        return self.validation_method if self.method == "given" else self.method

    @property
    def predicts_future(self) -> bool:
        return self.kind in ("user_temporal", "temporal", "last")

    @property
    def tie_seed(self) -> int | None:
        """The seed that orders equal times, or None if the order of the file is taken as real."""
        return self.seed if self.ties == "random" else None

    def describe(self) -> str:
        """Name the method, with the settings that it uses."""
        used = {"fold": ["folds", "fold", "shuffle"], "last": [], "given": []}.get(
            self.method, ["test_fraction"]
        )
        if self.method != "given":
            used.append("ties" if self.predicts_future and self.ties == "file" else "seed")
        elif self.validation_method != "random":
            used.append("validation_method")
        if not self.train_on_validation:
            used.append("train_on_validation")
        settings = {key: getattr(self, key) for key in used} | self.filter.model_dump(
            exclude_defaults=True
        )
        return ", ".join(
            [self.method, *(f"{key} {str(value).lower()}" for key, value in settings.items())]
        )

    def for_validation(self, fraction: float) -> "Split":
        """Return the split that carves this fraction out of the training rows in the same way."""
        folds = max(2, round(1 / fraction))
        # The rows are filtered already, but `min_rating` still says which ratings are relevant.
        rule = Filter(min_rating=None if self.filter.binarize else self.filter.min_rating)
        changes = {"test_fraction": fraction, "folds": folds, "fold": 1, "filter": rule}
        return self.model_copy(update=changes | {"method": self.kind, "train_on_validation": True})


def partition(
    rows: Interactions,
    split: Split,
    is_given: Array,
    is_test: Array,
    cv_fold: int | None = None,
    by_row: bool = False,
) -> Partition:
    """Filter the rows and split them. `is_given` marks those of the `valid` and `test` tables.

    With `cv_fold`, counted from 0, it is that fold of a cross-validation of the split's kind. The
    rows of one (user, item) pair stay together in a random split, unless it is `by_row`.
    """
    if split.method == "given" and cv_fold is None:
        # The filter sees the training rows alone, so that the test table can't change them.
        train = split.filter.apply(rows, ~is_given)
        given = is_given & _passes_with(rows, train, split.filter)
        return Partition(train | (given & ~is_test), given & is_test, np.zeros(len(rows), bool))
    kept = split.filter.apply(rows, ~is_given)
    if kept.all():
        return _divide(rows, split, cv_fold, by_row)
    inner = _divide(rows.take(kept), split, cv_fold, by_row)
    masks = np.zeros((3, len(rows)), bool)
    for mask, part in zip(masks, (inner.train, inner.test, inner.history), strict=True):
        mask[kept] = part
    return Partition(*masks)


def _passes_with(rows: Interactions, train: Array, rule: Filter) -> Array:
    """Tell which rows reach the minimum rating, and have a user and item that the filter kept."""
    passes = rows.value >= (-np.inf if rule.min_rating is None else rule.min_rating)
    for ids, fewest in ((rows.user, rule.min_user_ratings), (rows.item, rule.min_item_ratings)):
        passes &= np.bincount(ids, train)[ids] >= fewest
    return passes


def _divide(rows: Interactions, split: Split, cv_fold: int | None, by_row: bool) -> Partition:
    if split.predicts_future:
        train, test = _by_time(rows, split, cv_fold)
        return Partition(train, test, np.zeros(len(rows), bool))
    if by_row or not rows.count_repeats():
        return _at_random(rows.user, split, cv_fold)
    # All rows of a (user, item) pair go where its latest row goes.
    latest = rows.last_of_pair(rows.time_order())
    is_latest = latest == np.arange(len(rows))
    pairs, pair = _at_random(rows.user[is_latest], split, cv_fold), np.cumsum(is_latest)[latest] - 1
    return Partition(pairs.train[pair], pairs.test[pair], pairs.history[pair])


def _last_of_each_user(user: Array, order: Array, fraction: float) -> Array:
    """Mark this fraction of each user's rows, the last in `order`, and never their only one."""
    sizes = np.bincount(user)
    kept = np.maximum(1, sizes - np.round(sizes * fraction).astype(int))
    return np.asarray(rank_in_group(user, order) >= kept[user])


def _hold_out(order: Array, split: Split, fold: int | None) -> Array:
    """Mark one fold of the elements in `order`, or without a fold their last `test_fraction`."""
    held = np.zeros(len(order), bool)
    if fold is None:
        held[order[len(order) - round(len(order) * split.test_fraction) :]] = True
    else:
        held[np.array_split(order, split.folds)[fold]] = True
    return held


def _at_random(user: Array, split: Split, cv_fold: int | None) -> Partition:
    rng = np.random.default_rng(split.seed)
    fold = split.fold - 1 if split.kind == "fold" and cv_fold is None else cv_fold
    in_file_order = split.kind in ("random", "fold") and fold is not None and not split.shuffle
    order = np.arange(len(user)) if in_file_order else rng.permutation(len(user))
    history = np.zeros(len(user), bool)
    if split.kind == "users":
        present = np.bincount(user) > 0
        held = _hold_out(rng.permutation(present.sum()), split, fold)[np.cumsum(present) - 1][user]
        test = held & _last_of_each_user(user, order, 1 - REVEALED_SHARE)
        history = held & ~test
    elif split.kind == "user_random" and fold is None:
        test = _last_of_each_user(user, order, split.test_fraction)
    elif split.kind == "user_random":
        test = (rank_in_group(user, order) + user) % split.folds == fold
    else:
        test = _hold_out(order, split, fold)
    return Partition(~(test | history), test, history)


def _by_time(rows: Interactions, split: Split, cv_fold: int | None) -> tuple[Array, Array]:
    """Return the training and test rows. In cross-validation, later rows are in neither."""
    if rows.timestamp is None:
        raise LensfmError(f"split method {split.kind} needs timestamps; the data has none")
    if len(rows) > 1 and not rows.times_differ and split.ties == "random":
        raise LensfmError(f"split method {split.kind} needs timestamps that differ; all are equal")
    order = rows.time_order(split.tie_seed)
    if split.kind == "last":
        position = rank_in_group(rows.user, order)
        steps_back = 1 if cv_fold is None else split.folds - cv_fold
        tested = (np.bincount(rows.user) - steps_back)[rows.user]
        return position < np.maximum(tested, 1), (position == tested) & (tested > 0)
    if cv_fold is not None:
        # Rolling cuts: of folds + 1 periods, fold n trains on the first n + 1 and tests the next.
        group = rows.user if split.kind == "user_temporal" else np.zeros_like(rows.user)
        position = rank_in_group(group, order).astype(np.int64)
        period = position * (split.folds + 1) // np.bincount(group)[group]
        return period <= cv_fold, period == cv_fold + 1
    if split.kind == "user_temporal":
        test = _last_of_each_user(rows.user, order, split.test_fraction)
    else:
        test = _hold_out(order, split, None)
    return ~test, test
