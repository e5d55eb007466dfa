"""The most popular items, and "buy it again"."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from pydantic import Field

from lensfm.core.arrays import UNKNOWN, Array, with_rows
from lensfm.core.errors import LensfmError
from lensfm.features.entities import Entities
from lensfm.features.names import Selection
from lensfm.interface.queries import NewUsers, Pairs, Queries
from lensfm.interface.recommender import Recommender
from lensfm.interface.scorer import Contribution, Scorer
from lensfm.interface.training_data import TrainingData


@dataclass(frozen=True, eq=False)
class PopularityModel(Scorer):
    shares: Array  # of the users who have each item, and a zero for UNKNOWN
    counts_repeats: bool = False

    def score_items(self, queries: Queries) -> Array:
        scores = np.tile(self.shares[:UNKNOWN], (len(queries), 1))
        if self.counts_repeats:
            history = queries.history.items
            np.add.at(scores, (history.entry_rows, history.indices), 1)
        return scores

    def predict(self, pairs: Pairs) -> Array:
        return (
            super().predict(pairs) if self.counts_repeats else self.shares[pairs.item].astype(float)
        )

    def explain(self, query: Queries, item: int) -> list[Contribution]:
        terms = [Contribution("item", "popularity", float(self.shares[item]))]
        if self.counts_repeats and (times := np.count_nonzero(query.history.items.indices == item)):
            terms.append(Contribution("history", query.items.label(item), float(times)))
        return terms

    def fold_in(self, new: NewUsers) -> Scorer:
        return self

    def with_items(self, items: Entities, rows: Array) -> Scorer:
        """Zero is the popularity of an item that nobody has."""
        return replace(self, shares=with_rows(self.shares, rows, self.shares[UNKNOWN]))

    @property
    def ranks_new_items(self) -> bool:
        return False


class Popularity(Recommender):
    """Score: the share of the training users who have the item."""

    counts_repeats: ClassVar[bool] = False

    epochs: int = Field(default=1, ge=1)  # which any entry may have; counting takes one pass

    def check_features(self, selection: Selection) -> None:
        if selection.names not in (["item"], ["user", "item"]):
            raise LensfmError(f"{self.solver} takes `features: [item]`")

    def uses_order(self, data: TrainingData) -> bool:
        return False

    def fit(self, data: TrainingData) -> Scorer:
        shares = np.append(data.pairs.item_counts, 0) / np.count_nonzero(data.pairs.user_counts)
        return PopularityModel(shares.astype(np.float32), self.counts_repeats)


class Repeat(Popularity):
    """Score: how often the user has had the item, plus its popularity, which breaks the ties."""

    counts_repeats: ClassVar[bool] = True
