"""What a recommender is fitted on."""

from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from lensfm.core.arrays import Array
from lensfm.data.interactions import Interactions
from lensfm.data.relevance import TARGET_WEIGHTS, Grades, interpolate
from lensfm.data.splits import Split
from lensfm.features.encoded import EncodedDataset
from lensfm.features.holdout import Holdout
from lensfm.features.recency import PERIODS, Trend
from lensfm.interface.histories import Histories
from lensfm.interface.queries import ModelIndex

SMALL_CATALOG_DENSITY = 0.01
LARGE_CATALOG = 20_000
SPARSE_HISTORY = 30  # events for each user, below which models need more regularization


@dataclass(frozen=True)
class DataShape:
    """The one description of the training data from which `auto` settings are derived."""

    users: int  # who have training rows
    items: int  # likewise
    rows: int

    @property
    def rows_per_user(self) -> float:
        return self.rows / self.users

    @property
    def density_ratio(self) -> float:
        """The share of all pairs that have a row, over that of a small catalogue; at most 1."""
        return min(1.0, self.rows / self.users / self.items / SMALL_CATALOG_DENSITY)

    @property
    def has_long_tail(self) -> bool:
        """Whether the catalogue is both large and thinly filled."""
        return self.items > LARGE_CATALOG and self.density_ratio < 0.1

    @property
    def is_sparse(self) -> bool:
        return self.rows_per_user < SPARSE_HISTORY


@dataclass(frozen=True)
class TrainingData:
    """The training rows, and the protocol by which the model will be judged.

    Most models need only `interactions` or `to_csr()`. Users and items are numbered from 0, and
    `dataset` has their ids and attributes.
    """

    dataset: EncodedDataset
    split: Split = field(default_factory=lambda: Split(method="given"))  # for unknown test rows
    repeats: bool = False  # items that the user already has may be recommended
    # What the fit reports, such as its `epochs` and learning `curve`; it is saved with the model.
    log: dict[str, Any] = field(default_factory=dict)
    # Validation rows that are not among the dataset's, with `split.train_on_validation: false`.
    held_out: Holdout | None = None

    def with_new_log(self) -> "TrainingData":
        """Return a copy for another fit, which shares all that has been computed so far."""
        twin = copy(self)
        vars(twin)["log"] = {}
        return twin

    @property
    def n_users(self) -> int:
        return len(self.dataset.users)

    @property
    def n_items(self) -> int:
        return len(self.dataset.items)

    @property
    def shape(self) -> DataShape:
        dataset = self.dataset
        users, items = (
            int(np.count_nonzero(c)) for c in (dataset.user_counts, dataset.item_counts)
        )
        return DataShape(users, items, len(dataset.ratings))

    @cached_property
    def interactions(self) -> Interactions:
        """Every event or impression, or each pair's latest rating by context, in no set order."""
        if self.dataset.may_repeat and self.dataset.lacks_ratings:
            return self.dataset.ratings
        return self.dataset.one_per_pair(by_context=True).ratings

    @cached_property
    def histories(self) -> Histories:
        """Each user's `interactions` in time order, with equal times as `split.ties` says."""
        return Histories.in_time_order(self.interactions, self.n_users, self.split.tie_seed)

    @cached_property
    def pairs(self) -> EncodedDataset:
        """The dataset with one row for each (user, item) pair."""
        return self.dataset.one_per_pair()

    def to_csr(self) -> Any:
        """Return a SciPy matrix of [users, items], with each pair's rating or highest weight."""
        return Histories.by_user(self.pairs.ratings, self.n_users).to_csr(self.n_items)

    @cached_property
    def grades(self) -> Grades:
        values = self.pairs.ratings.value
        if self.dataset.is_log:
            return Grades.of_weights(values)
        if self.split.filter.min_rating is not None:
            return Grades.of_positives(values)
        return Grades.of_ratings(values, self.dataset.scale)

    def target_weights(self, values: Array) -> Array:
        """Return how much events of these ratings or weights count as something to predict."""
        return interpolate(values, self.grades.to_targets(TARGET_WEIGHTS))

    @cached_property
    def trend(self) -> Trend:
        """The items' events over time, each weighted by how much it was liked. It needs times."""
        rows = self.interactions
        assert rows.timestamp is not None
        return Trend.of(rows.item, rows.timestamp, self.target_weights(rows.value))

    @cached_property
    def trending_half_life(self) -> float:
        return self.trend.best_half_life(self.n_items)

    @cached_property
    def trending(self) -> Array:
        """Each item's share of the recent events, as of the last row."""
        return np.asarray(
            self.trend.shares(self.n_items, self.trending_half_life, np.array([PERIODS]))[0]
        )

    @property
    def looks_ahead(self) -> bool:
        """Whether the model is for later events, and the rows' times say which are later."""
        return self.split.predicts_future and self.dataset.ratings.timestamp is not None

    def index(self, in_time_order: bool) -> ModelIndex:
        dataset, times = self.dataset, self.dataset.ratings.timestamp
        if dataset.has_labels:  # a user has had only what they clicked
            rows = replace(dataset.ratings, context={})
            clicks = rows.take(slice(0) if dataset.lacks_pairs else rows.value > 0)
            histories = Histories.in_time_order(clicks, self.n_users, self.split.tie_seed)
        elif in_time_order:
            histories = self.histories
        else:
            histories = Histories.by_user(self.interactions, self.n_users)
        now = None if times is None else int(times.max())
        by_user = self.looks_ahead and self.split.kind != "temporal"
        return ModelIndex(
            dataset.users, dataset.items, histories, self.grades.dislike, now, by_user
        )
