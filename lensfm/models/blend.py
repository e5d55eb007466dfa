"""A weighted sum of other models' scores, with the weights chosen on validation rows."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import Field

from lensfm.core.arrays import Array
from lensfm.core.errors import LensfmError, Unsupported, error_context
from lensfm.evaluation.validation import Validation
from lensfm.features.encoded import EncodedDataset
from lensfm.features.entities import Entities
from lensfm.models.base import Contribution, Recommender, Scorer, TrainingData
from lensfm.models.blend_weights import list_weights, rating_weights
from lensfm.models.popularity import Repeat
from lensfm.models.queries import NewUsers, Pairs, Queries
from lensfm.models.registry import parse_entry
from lensfm.models.trained import not_applicable


@dataclass(frozen=True, eq=False)
class BlendModel(Scorer):
    """The score is sum_m weights[m] * (the score of member m)."""

    members: list[Scorer]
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

    def can_personalize(self, queries: Queries) -> Array:
        known = np.zeros(len(queries), bool)
        for member in self.members:
            rest = np.flatnonzero(~known)
            known[rest] = member.can_personalize(queries.take(rest))
        return known

    def similar_items(self, item: int) -> Array:
        """Return the similarities of the first member that has any."""
        for member in self.members:
            with suppress(Unsupported):
                return member.similar_items(item)
        return super().similar_items(item)

    def explain(self, query: Queries, item: int) -> list[Contribution]:
        return [
            term._replace(value=weight * term.value)
            for member, weight in zip(self.members, self.weights, strict=True)
            for term in member.explain(query, item)
        ]

    def fold_in(self, new: NewUsers) -> Scorer:
        return replace(self, members=[member.fold_in(new) for member in self.members])

    def with_items(self, items: Entities, rows: Array) -> Scorer:
        return replace(self, members=[member.with_items(items, rows) for member in self.members])

    @property
    def ranks_new_items(self) -> bool:
        return any(member.ranks_new_items for member in self.members)


class Blend(Recommender):
    """It predicts ratings if all of its members do, and otherwise ranks.

    The members are fitted without the validation rows, the weights are chosen on those, and the
    members are fitted again on all rows.
    """

    members: list[dict[str, Any]] = Field(min_length=1, max_length=16)
    validation_fraction: float = Field(default=0.15, gt=0, le=0.5)

    @cached_property
    def recommenders(self) -> list[Recommender]:
        found = []
        for number, entry in enumerate(self.members, 1):
            with error_context(f"member {number}"):
                member = parse_entry(entry)
            found.append(member.model_copy(update={"seed": member.seed + self.seed}))
        return found

    @property
    def predicts_ratings(self) -> bool:  # type: ignore[override]
        return all(member.predicts_ratings for member in self.recommenders)

    def check(self, dataset: EncodedDataset) -> None:
        if self.features:
            raise LensfmError("a blend has no features of its own; give them to its members")
        for number, member in enumerate(self.recommenders, 1):
            with error_context(f"member {number}"):
                member.check(dataset)

    def uses_context(self, column: str) -> bool:
        return any(member.uses_context(column) for member in self.recommenders)

    def fit(self, data: TrainingData) -> Scorer:
        members = [
            m.resolve(data)
            for m in self.recommenders
            if self.predicts_ratings or not not_applicable(m, data)
        ]
        if data.repeats and data.split.predicts_future and not self.predicts_ratings:
            members.append(Repeat(solver="repeat"))
        weights = np.full(len(members), 1 / len(members))
        if len(members) > 1 and (validation := Validation.of(data, self.validation_fraction)):
            scorers = [member.fit(validation.data.with_new_log()) for member in members]
            found = [validation.predictions(scorer, self) for scorer in scorers]
            weights = rating_weights(found) if self.predicts_ratings else list_weights(found)
            del scorers, found, validation
        data.log["chosen"] = {"weights": [float(f"{weight:.3g}") for weight in weights]}
        used = np.flatnonzero(weights).tolist()
        return BlendModel(
            [members[n].fit(data.with_new_log()) for n in used], weights[used].tolist()
        )
