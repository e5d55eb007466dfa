"""What all blends share, and the blend that is a plain weighted sum."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.errors import Unsupported
from lensfm.features.entities import Entities
from lensfm.interface.queries import ModelIndex, NewUsers, Pairs, Queries
from lensfm.interface.scorer import Contribution, Scorer


@dataclass(frozen=True, eq=False)
class Members(Scorer):
    """Passes on to the members whatever does not need the weights."""

    members: list[Scorer]

    def can_personalize(self, queries: Queries) -> Array:
        known = self.members[0].can_personalize(queries).copy()
        for member in self.members[1:]:
            if len(rest := np.flatnonzero(~known)):
                known[rest] = member.can_personalize(queries.take(rest))
        return known

    @property
    def item_factors(self) -> Array | None:
        return self.members[0].item_factors

    def similarities(self, items: Array) -> Array:
        """Return the similarities of the first member that has any."""
        for member in self.members:
            with suppress(Unsupported):
                return member.similarities(items)
        return super().similarities(items)

    def fold_in(self, new: NewUsers) -> Self:
        return replace(self, members=[member.fold_in(new) for member in self.members])

    def with_histories(self, index: ModelIndex) -> Self:
        return replace(self, members=[member.with_histories(index) for member in self.members])

    def with_items(self, items: Entities, rows: Array) -> Self:
        return replace(self, members=[member.with_items(items, rows) for member in self.members])

    @property
    def ranks_new_items(self) -> bool:
        return any(member.ranks_new_items for member in self.members)


@dataclass(frozen=True, eq=False)
class BlendModel(Members):
    """The score is sum_m weights[m] * (the score of member m)."""

    weights: list[float]

    def _sum(self, score: Callable[[Scorer], Array]) -> Array:
        first, *others = zip(self.members, self.weights, strict=True)
        total = first[1] * score(first[0])
        for member, weight in others:
            total += weight * score(member)
        return total

    def score_items(self, queries: Queries) -> Array:
        return self._sum(lambda member: member.score_items(queries))

    def predict(self, pairs: Pairs) -> Array:
        return self._sum(lambda member: member.predict(pairs))

    def explain(self, query: Queries, item: int) -> list[Contribution]:
        return [
            term._replace(value=weight * term.value)
            for member, weight in zip(self.members, self.weights, strict=True)
            for term in member.explain(query, item)
        ]
