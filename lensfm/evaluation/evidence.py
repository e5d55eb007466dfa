"""What a model did on the test rows: all that the metrics are computed from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import Field

from lensfm.core.arrays import UNKNOWN, Array, Lists, Ratings, liked_from
from lensfm.core.settings import Settings
from lensfm.evaluation.ndcg import RankedLists
from lensfm.features.encoded import Features
from lensfm.model.fitted import Fitted
from lensfm.model.scoring import clip, score
from lensfm.ranking import Batch, map_rankings


class Evaluation(Settings):
    """`evaluate:` in params.yaml."""

    k: int = Field(default=10, ge=1, le=10_000)
    relevance_threshold: float | Literal["auto"] = "auto"


@dataclass(frozen=True)
class Catalog:
    """For each test user: the relevant test items, and where the top k has them."""

    relevant: Array
    hits: Array
    discounted_hits: Array
    coverage: float


class Evidence:
    def __init__(
        self, model: Fitted, features: Features, test: Array, settings: Evaluation
    ) -> None:
        self.model, self.k = model, settings.k
        self.rows: Ratings = features.ratings_for(model.users.entities, model.items.entities, test)
        self.rating = self.rows.value
        self.score = score(model, self.rows.user, self.rows.item, self.rows.timestamp)
        self.prediction = clip(model, self.score)
        # Test users are numbered apart, since the model may not know them all.
        user = features.ratings.user[test]
        present = np.bincount(user) > 0
        self.users = np.flatnonzero(present)
        self.user = (np.cumsum(present, dtype=np.int32) - 1)[user]
        self.model_rows = np.empty(len(self.users), np.int32)
        self.model_rows[self.user] = self.rows.user
        self.summed_discounts = np.append(0, np.cumsum(1 / np.log2(np.arange(self.k) + 2)))
        given = settings.relevance_threshold
        self.threshold = (
            liked_from(features.ratings.value[~test], model.scale)
            if given == "auto"
            else float(given)
        )
        self.gain = self.rating - min(0.0, model.scale[0], float(self.rating.min()))

    def by_user(self, values: Array | None = None) -> Array:
        return np.bincount(self.user, values, len(self.users)).astype(float)

    @cached_property
    def ranked(self) -> RankedLists:
        return RankedLists(self.user, self.gain, self.score)

    @cached_property
    def catalog(self) -> Catalog:
        model, items = self.model, len(self.model.items.entities)
        relevant = self.rating >= self.threshold
        reachable = relevant & (self.rows.item != UNKNOWN)
        wanted = Lists.grouped(self.user[reachable], self.rows.item[reachable], len(self.users))
        gained = self.summed_discounts
        listed = np.zeros(items, bool)

        def judge(batch: Batch) -> Array:
            listed[batch.top[batch.top_scores > -np.inf]] = True
            own = wanted.take(np.arange(batch.part.start, batch.part.stop))
            user, scores = own.owners, batch.scores[own.owners, own.members]
            last = batch.top_scores[:, -1]
            near = (scores >= last[user]) & (scores > -np.inf)
            user, scores = user[near], scores[near]
            # Tied items share their places, and a tie with the last may reach past the top k.
            above = (batch.top_scores[user] > scores[:, None]).sum(axis=1)
            tied = (batch.top_scores[user] == scores[:, None]).sum(axis=1)
            at_edge = scores == last[user]
            edge_users, back = np.unique(user[at_edge], return_inverse=True)
            tied[at_edge] = (batch.scores[edge_users] == last[edge_users, None]).sum(axis=1)[back]
            end = np.minimum(above + tied, len(gained) - 1)
            shares = (end - above) / tied, (gained[end] - gained[above]) / tied
            return np.array([np.bincount(user, share, len(last)) for share in shares], float)

        hits, discounted = np.hstack(map_rankings(model, self.model_rows, self.k, None, judge))
        return Catalog(self.by_user(relevant), hits, discounted, float(listed.mean()))
