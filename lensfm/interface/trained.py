"""A scorer, with the ids, histories and facts that it needs to be used: what a saved model is."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array
from lensfm.core.errors import LensfmError
from lensfm.data.dataset import Reading
from lensfm.data.interactions import Interactions, Scale
from lensfm.data.splits import Split
from lensfm.features.encoded import EncodedDataset, codes_of
from lensfm.features.entities import Entities
from lensfm.interface.histories import Histories
from lensfm.interface.likelihoods import Likelihood
from lensfm.interface.queries import ModelIndex, NewUsers, Pairs, Queries
from lensfm.interface.recommender import Recommender
from lensfm.interface.scorer import Scorer
from lensfm.interface.training_data import TrainingData


@dataclass(frozen=True)
class Protocol:
    """What a model was fitted for. Serving goes by this, and not by a project's present params."""

    task: str | None = None  # of a ranking model that has one
    repeats: bool = False  # a user's own items may be listed
    tie_seed: int | None = None  # see `Split.tie_seed`
    min_rating: float | None = None  # a lower rating is seen, but is no part of a history
    rating_scale: Scale | None = None  # of the ratings before `min_rating` dropped any


@dataclass(frozen=True)
class OtherRows:
    """Rows that a model was not fitted on, such as those that a filter dropped. They are seen."""

    user_ids: list[str]
    rows: Interactions  # `user` counts through `user_ids`, and `item` is the model's or UNKNOWN

    @staticmethod
    def of(dataset: EncodedDataset, mask: Array, items: Entities) -> "OtherRows":
        rows = dataset.ratings.take(mask)
        is_present = np.bincount(rows.user) > 0
        ids = [dataset.users.ids[row] for row in np.flatnonzero(is_present).tolist()]
        user = (np.cumsum(is_present) - 1)[rows.user]
        item = items.rows_of(dataset.items.ids)[rows.item]
        return OtherRows(ids, replace(rows, user=user, item=item, context={}))

    def updated(self, new: "OtherRows") -> "OtherRows":
        """Return these rows, with `new` in the place of those of its users."""
        ids = list(dict.fromkeys([*self.user_ids, *new.user_ids]))
        user = codes_of(new.user_ids, ids)
        kept, added = (
            self.rows.take(~np.isin(self.rows.user, user)),
            replace(new.rows, user=user[new.rows.user]),
        )
        parts = [kept, added] if kept.timestamp is None else [kept.dated(0), added.dated(0)]
        return OtherRows(ids, Interactions.concatenate(parts))


@dataclass(frozen=True, eq=False)
class TrainedModel:
    scorer: Scorer
    index: ModelIndex
    item_counts: Array  # of the users who have each item in training
    n_trained_users: int
    contexts: dict[str, list[str]]  # each context column's values
    scale: Scale
    is_log: bool
    likelihood: Likelihood | None  # None if its scores only order items
    training: dict[str, Any]  # the settings, and what the fit reported
    protocol: Protocol = field(default_factory=Protocol)
    reading: Reading = field(default_factory=Reading)
    origin: dict[str, Any] = field(default_factory=dict)  # see serving/current.py
    other_rows: OtherRows | None = None
    baskets: list[str] = field(default_factory=list)  # users whose own items are never listed
    trending: Array | None = None  # each item's score as of now, under a split by time

    @staticmethod
    def of(scorer: Scorer, recommender: Recommender, data: TrainingData) -> "TrainedModel":
        """Wrap a scorer that this resolved recommender fitted on this data."""
        dataset, split = data.dataset, data.split
        return TrainedModel(
            scorer,
            data.index(recommender.uses_order(data)),
            data.pairs.item_counts,
            data.shape.users,
            dataset.contexts,
            dataset.scale,
            dataset.is_log,
            recommender.likelihood(dataset),
            {"curve": []} | data.log,
            Protocol(
                recommender.task_on(data),
                data.repeats,
                split.tie_seed,
                split.filter.min_rating,
            ),
            dataset.reading,
            trending=data.trending if data.looks_ahead else None,
        )

    @property
    def users(self) -> Entities:
        return self.index.users

    @property
    def items(self) -> Entities:
        return self.index.items

    @property
    def fallback(self) -> Array:
        """The items' scores for a user whom the scorer has nothing to rank by.

        They are the items' shares of the recent events, or else of the training users.
        """
        if self.trending is None:
            return np.asarray(self.item_counts / self.n_trained_users)
        return np.pad(self.trending, (0, len(self.items) - len(self.trending)))

    def can_personalize(self, queries: Queries) -> Array:
        """Tell which queries the scorer ranks for. A probability needs no history."""
        if self.reading.is_of_impressions and self.likelihood:
            return np.ones(len(queries), bool)
        return self.scorer.can_personalize(queries)

    def queries(self, rows: Array, context: dict[str, Array] | None = None) -> Queries:
        return self.index.queries(rows, context)

    def pairs(self, rows: Interactions) -> Pairs:
        return self.index.pairs(rows)

    def predictions(self, scores: Array) -> Array:
        """Turn scores into what the likelihood predicts. Scores that only rank stay as they are."""
        return self.likelihood.predictions(scores, self.scale) if self.likelihood else scores

    def listed_scores(self, scores: Array) -> Array:
        """Return what a list shows: probabilities for a click model, and else the scores."""
        return self.predictions(scores) if self.reading.is_of_impressions else scores

    def fold_in(
        self, users: Entities, ratings: Interactions, with_sessions: bool = True
    ) -> "TrainedModel":
        """Return a model that has these users too. One that it had is replaced.

        `ratings` has rows of `users`, and rows of the model's items or UNKNOWN. Without
        `with_sessions`, their times only order the histories, as dates of an export should.
        """
        every_user, rows = self.users.update(users)
        histories = self.index.histories.with_rows(rows, self._histories_of(ratings, len(users)))
        ratings = ratings if with_sessions else replace(ratings, timestamp=None, nanosecond=None)
        return self._with_users(every_user, histories, rows, ratings)

    def with_inputs(self, dataset: EncodedDataset, split: Split) -> "TrainedModel":
        """Return a model whose users have their rows of this dataset as their histories."""
        rows = dataset.renumber(dataset.ratings, self.users, self.items, {})
        rows = rows.take((rows.user != UNKNOWN) & (rows.item != UNKNOWN))
        known = replace(dataset, ratings=rows, users=self.users, items=self.items, contexts={})
        index = TrainingData(known, split).index(in_time_order=True)
        return replace(self, index=index, scorer=self.scorer.with_histories(index))

    def for_visitors(self, users: Entities, ratings: Interactions) -> "TrainedModel":
        """Do `fold_in` without sessions, and keep no other user, so that little is copied."""
        histories = self._histories_of(ratings, len(users))
        ratings = replace(ratings, timestamp=None, nanosecond=None)
        return self._with_users(users, histories, np.arange(len(users)), ratings)

    def _histories_of(self, ratings: Interactions, n_users: int) -> Histories:
        """Put new ratings in time order. Those without a time are taken to be of now."""
        known = ratings.take(ratings.item != UNKNOWN)
        if self.index.now is not None:
            known = known.dated(self.index.now)
        # Sorting by item first leaves nothing of the order of the file to equal times.
        if self.protocol.tie_seed is not None:
            known = known.take(np.argsort(known.item, kind="stable"))
        return Histories.in_time_order(known, n_users, self.protocol.tie_seed)

    def _with_users(
        self, users: Entities, histories: Histories, rows: Array, ratings: Interactions
    ) -> "TrainedModel":
        index = replace(self.index, users=users, histories=histories)
        scorer = self.scorer.fold_in(NewUsers(index, rows, ratings))
        return replace(self, index=index, scorer=scorer)

    def with_items(self, items: Entities) -> "TrainedModel":
        """Return a model that has these unrated items too."""
        if not self.scorer.ranks_new_items:
            raise LensfmError("this model uses no item attributes, so it can't score a new item")
        every_item, rows = self.items.update(items)
        counts = np.pad(self.item_counts, (0, len(every_item) - len(self.items)))
        if counts[rows].any():
            rated = items.ids[counts[rows].argmax()]
            raise LensfmError(f"item {rated!r} has ratings, so it is not new")
        scorer = self.scorer.with_items(every_item.take(rows), rows)
        index = replace(self.index, items=every_item)
        return replace(self, scorer=scorer, index=index, item_counts=counts)
