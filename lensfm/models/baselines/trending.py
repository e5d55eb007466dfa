"""Popularity that decays with time."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from lensfm.core.arrays import Array
from lensfm.core.errors import LensfmError
from lensfm.features.encoded import EncodedDataset
from lensfm.features.entities import Entities
from lensfm.features.names import Selection
from lensfm.features.recency import PERIODS, Trend
from lensfm.interface.queries import NewUsers, Queries
from lensfm.interface.recommender import Recommender
from lensfm.interface.scorer import Contribution, Scorer
from lensfm.interface.training_data import TrainingData


@dataclass(frozen=True, eq=False)
class TrendingModel(Scorer):
    trend: Trend
    half_life: float  # in periods

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return replace(cls(**state), trend=Trend.from_state(state["trend"]))

    def score_items(self, queries: Queries) -> Array:
        assert queries.time is not None
        periods, row = np.unique(self.trend.periods_before(queries.time), return_inverse=True)
        return np.asarray(self.trend.shares(queries.n_items, self.half_life, periods)[row])

    def can_personalize(self, queries: Queries) -> Array:
        return np.ones(len(queries), bool)

    def explain(self, query: Queries, item: int) -> list[Contribution]:
        return [Contribution("trend", "trending", float(self.score_items(query)[0, item]))]

    def fold_in(self, new: NewUsers) -> Scorer:
        return self

    def with_items(self, items: Entities, rows: Array) -> Scorer:
        return self

    @property
    def ranks_new_items(self) -> bool:
        return False


class Trending(Recommender):
    """Score: the item's share of the events before the query, each decayed by its age.

    An event weighs as much as it was liked. `half_life` is a share of the training events.
    """

    half_life: Annotated[float, Field(gt=0)] | Literal["auto"] = "auto"

    def check_features(self, selection: Selection) -> None:
        if set(selection.names) - {"item", "trend"}:
            raise LensfmError("trending takes no features but `item` and `trend`")

    def why_not(self, dataset: EncodedDataset) -> str | None:
        return "the data has no timestamps" if dataset.ratings.timestamp is None else None

    def resolve(self, data: TrainingData) -> Self:
        if self.half_life != "auto":
            return self
        return self.model_copy(update={"half_life": data.trending_half_life / PERIODS})

    def fit(self, data: TrainingData) -> Scorer:
        return TrendingModel(data.trend, float(self.half_life) * PERIODS)
