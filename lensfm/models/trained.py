"""A scorer, with the ids, histories and scale that it needs to be used: what a saved model is."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array
from lensfm.core.errors import LensfmError
from lensfm.data.interactions import Interactions, Scale
from lensfm.features.entities import Entities
from lensfm.features.names import select_features
from lensfm.models.base import Recommender, Scorer, TrainingData
from lensfm.models.queries import Histories, ModelIndex, NewUsers, Pairs, Queries


@dataclass(frozen=True, eq=False)
class TrainedModel:
    scorer: Scorer
    index: ModelIndex
    item_counts: Array  # of the users who have each item in training
    n_trained_users: int
    contexts: dict[str, list[str]]  # each context column's values
    scale: Scale
    is_log: bool
    predicts_ratings: bool
    training: dict[str, Any]  # the settings, and what the fit reported

    @staticmethod
    def of(scorer: Scorer, recommender: Recommender, data: TrainingData) -> "TrainedModel":
        """Wrap a scorer that this recommender fitted on this data."""
        return TrainedModel(
            scorer,
            data.index(recommender.uses_order),
            data.pairs.item_counts,
            int(np.count_nonzero(data.pairs.user_counts)),
            data.dataset.contexts,
            data.dataset.scale,
            data.dataset.is_log,
            recommender.predicts_ratings,
            {"settings": recommender.model_dump(mode="json"), "curve": []} | data.log,
        )

    @property
    def users(self) -> Entities:
        return self.index.users

    @property
    def items(self) -> Entities:
        return self.index.items

    @property
    def popularity(self) -> Array:
        """The share of the training users who have each item, which is the fallback's score."""
        return self.item_counts / self.n_trained_users

    def queries(self, rows: Array, context: dict[str, Array] | None = None) -> Queries:
        return Queries(self.index, rows, context or {})

    def pairs(self, rows: Interactions) -> Pairs:
        return Pairs(self.index, rows.user, rows.item, rows.timestamp, rows.context)

    def clip(self, scores: Array) -> Array:
        """Clip ratings to the scale. Scores that only rank stay as they are."""
        return scores.clip(*self.scale) if self.predicts_ratings else scores

    def fold_in(self, users: Entities, ratings: Interactions) -> "TrainedModel":
        """Return a model that has these users too. One that it had is replaced.

        `ratings` has rows of `users`, and rows of the model's items or UNKNOWN.
        """
        every_user, rows = self.users.update(users)
        histories = Histories.of(ratings.take(ratings.item != UNKNOWN), len(users), True)
        histories = self.index.histories.with_rows(rows, histories)
        index = replace(self.index, users=every_user, histories=histories)
        return replace(
            self, index=index, scorer=self.scorer.fold_in(NewUsers(index, rows, ratings))
        )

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


def train(recommender: Recommender, data: TrainingData) -> TrainedModel:
    """Fit a recommender on all of `data`."""
    recommender.check(data.dataset)
    if recommender.predicts_ratings and data.dataset.is_log:
        raise LensfmError(
            f"{recommender.solver} predicts ratings, and {data.dataset.lacks_ratings}"
        )
    if recommender.features and (
        lacking := select_features(recommender.features, data.dataset).lacking
    ):
        logging.getLogger(__name__).warning(
            "left out, since the data lacks them: %s", ", ".join(lacking)
        )
    data = data.with_new_log()
    resolved = recommender.resolve(data)
    if chosen := {key: value for key, value in resolved if value != getattr(recommender, key)}:
        data.log["chosen"] = chosen
    if unused := [name for name in data.dataset.contexts if not recommender.uses_context(name)]:
        data.log["unused_contexts"] = unused
    scorer = resolved.fit(data)
    if not isinstance(scorer, Scorer):
        raise LensfmError(f"fit should return a lensfm.Scorer, not {type(scorer).__name__}")
    return TrainedModel.of(scorer, recommender, data)


def not_applicable(recommender: Recommender, data: TrainingData) -> str | None:
    """Say why a rating model has nothing to learn from this data, or return None."""
    return data.dataset.lacks_ratings if recommender.predicts_ratings else None
