"""A fitted model, as evaluation, top-N lists, storage and serving see it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array, Csr, dot
from lensfm.core.bundle import fields_of
from lensfm.core.errors import LensfmError, Unsupported
from lensfm.core.threads import parallel_map, serial_blas, slices
from lensfm.features.entities import Entities
from lensfm.interface.bounds import ProductBounds, ScoreBounds
from lensfm.interface.queries import ModelIndex, NewUsers, Pairs, Queries

SCORES_IN_CACHE = 1 << 20
MAX_SCORES = 1 << 22  # that one thread holds at a time


def query_batches(n_queries: int, n_items: int) -> list[slice]:
    """Cut queries into batches that are long enough for a fast product, and bounded in memory."""
    return slices(
        n_queries, max(1, min(max(256, SCORES_IN_CACHE // n_items), MAX_SCORES // n_items))
    )


class Contribution(NamedTuple):
    """One term of a score."""

    group: str  # such as "history", "genres" or "bias"
    feature: str  # such as a title or "Drama"
    value: float


class Scorer:
    """A fitted model. A subclass implements `score_items` or `predict`; each defaults to the other.

    The other methods are optional. A dataclass of arrays and JSON values is saved as it is.
    """

    def score_items(self, queries: Queries) -> Array:
        """Return a new array of [queries, items], in which a higher score is a better item."""
        return self.predict(queries.pairs()).reshape(-1, queries.n_items)

    def predict(self, pairs: Pairs) -> Array:
        """Return each pair's score, which the model's likelihood turns into a prediction."""
        if type(self).score_items is Scorer.score_items:
            raise LensfmError(f"{type(self).__name__} needs a method score_items or predict")

        def look_up(queries: Queries, query: Array, item: Array) -> Array:
            scores = self.score_items(queries)
            return np.where(item == UNKNOWN, scores.mean(axis=1)[query], scores[query, item])

        return predict_by_query(pairs, look_up)

    def as_product(self, queries: Queries) -> tuple[Array, Array] | None:
        """Return arrays of [queries, width] and [width, items] whose product is `score_items`.

        The second is the same for all queries. With these, long requests skip most of the items.
        """
        return None

    def score_bounds(self, sample: Queries) -> ScoreBounds | None:
        """Return bounds on the scores, which are tightest for queries like these, if it has any."""
        if (product := self.as_product(sample)) is None:
            return None

        def vectors_of(queries: Queries) -> Array:
            own = self.as_product(queries)
            assert own
            return own[0]

        return ProductBounds(*product, vectors_of)

    def can_personalize(self, queries: Queries) -> Array:
        """Tell which users it has anything to rank by. The others get the most popular items."""
        return queries.history_sizes > 0

    def predict_with_std(self, pairs: Pairs) -> tuple[Array, Array]:
        """Return `predict`, and the standard deviation of each rating."""
        raise Unsupported("this model gives no standard deviation; one with `solver: gibbs` does")

    def similar_items(self, item: int) -> Array:
        """Return every item's similarity to this one, with NaN where it can't tell."""
        if self.item_factors is None:
            raise Unsupported("this model can't tell which items are alike")
        return np.asarray(self.similarities(np.array([item]))[0])

    @property
    def item_factors(self) -> Array | None:
        """The [items, factors] whose cosines say which items are alike, if it has such."""
        return None

    def similarities(self, items: Array) -> Array:
        """Return `similar_items` of several items, as [these, items up to the last one known]."""
        if (vectors := self.item_factors) is None:
            return np.array([self.similar_items(item) for item in items.tolist()], np.float32)
        if not vectors.shape[1]:
            raise Unsupported("this model has no factors, so it can't tell which items are alike")
        with np.errstate(invalid="ignore", divide="ignore"):
            inverse_lengths = 1 / np.sqrt(dot(vectors, vectors))
            cosines = (vectors[items] * inverse_lengths[items, None]) @ vectors.T
            return np.asarray(np.multiply(cosines, inverse_lengths, out=cosines))

    def explain(self, query: Queries, item: int) -> list[Contribution]:
        """Return terms that sum to one item's score for one query."""
        raise Unsupported("this model can't explain its scores")

    def fold_in(self, new: NewUsers) -> "Scorer":
        """Return a scorer that has these users too. By default they have only histories."""
        return FoldedByHistory(self, new.rows)

    def with_histories(self, index: ModelIndex) -> "Scorer":
        """Return a scorer for the same users with longer histories. It fits nothing anew."""
        return self

    def with_items(self, items: Entities, rows: Array) -> "Scorer":
        """Return a scorer that has these unrated items too, in these rows."""
        raise Unsupported("this model can't take new items")

    @property
    def ranks_new_items(self) -> bool:
        """Whether `with_items` gives them scores that mean something, and not just zeros."""
        return True

    def state(self) -> dict[str, Any]:
        """Return JSON values, arrays and other scorers, from which `from_state` rebuilds it."""
        return fields_of(self)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**state)


def predict_by_query(
    pairs: Pairs, score: Callable[[Queries, Array, Array], Array], row_length: int | None = None
) -> Array:
    """Score pairs in batches of users, by `score(queries, each pair's query, each pair's item)`.

    `row_length` is the number of floats that `score` holds for each query, if not one an item.
    """
    queries, positions = pairs.by_query()
    out = np.empty(len(pairs))

    def work(part: slice) -> None:
        own: Csr = positions.take(np.arange(part.start, part.stop))
        out[own.indices] = score(queries.take(part), own.entry_rows, pairs.item[own.indices])

    with serial_blas():
        parallel_map(work, query_batches(len(queries), row_length or queries.n_items))
    return out


@dataclass(frozen=True)
class FoldedByHistory(Scorer):
    """A scorer with users that it was not fitted on. It may read their histories, not `user`."""

    inner: Scorer
    rows: Array

    def score_items(self, queries: Queries) -> Array:
        return self.inner.score_items(replace(queries, unfitted_rows=self.rows))

    def predict(self, pairs: Pairs) -> Array:
        return self.inner.predict(replace(pairs, unfitted_rows=self.rows))

    def predict_with_std(self, pairs: Pairs) -> tuple[Array, Array]:
        return self.inner.predict_with_std(replace(pairs, unfitted_rows=self.rows))

    def can_personalize(self, queries: Queries) -> Array:
        return self.inner.can_personalize(replace(queries, unfitted_rows=self.rows))

    def explain(self, query: Queries, item: int) -> list[Contribution]:
        return self.inner.explain(replace(query, unfitted_rows=self.rows), item)

    def similarities(self, items: Array) -> Array:
        return self.inner.similarities(items)

    def fold_in(self, new: NewUsers) -> Scorer:
        return replace(self, rows=np.union1d(self.rows, new.rows))

    def with_items(self, items: Entities, rows: Array) -> Scorer:
        return replace(self, inner=self.inner.with_items(items, rows))

    @property
    def ranks_new_items(self) -> bool:
        return self.inner.ranks_new_items
