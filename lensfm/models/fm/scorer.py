"""Scores from a fitted FM's embeddings."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array, dot
from lensfm.core.errors import Unsupported
from lensfm.core.threads import parallel_map, slices
from lensfm.features.contexts import COLUMN_PREFIX, context_rows
from lensfm.features.entities import Entities
from lensfm.interface.queries import NewUsers, Pairs, Queries
from lensfm.interface.scorer import Contribution, Scorer
from lensfm.models.fm.embeddings import (
    ContextEmbeddings,
    Embeddings,
    EntityEmbeddings,
    FMEmbeddings,
)
from lensfm.models.fm.scaling import TargetScaling, probit_to_logit
from lensfm.models.fm.weights import Prior

FLOATS_AT_ONCE = 1 << 18  # of gathered factors, so that they stay in the processor's cache
PAIRS_FOR_THREADS = 10_000


@dataclass(frozen=True, eq=False)
class FMModel(FMEmbeddings, Scorer):
    """The output is b_u + b_i + <p_u, q_i>, averaged over the snapshots.

    Each context c adds b_c + <v_c, p_u + q_i>, and each two contexts add their product.
    """

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(
            EntityEmbeddings(**state["users"]),
            EntityEmbeddings(**state["items"]),
            {name: ContextEmbeddings(**each) for name, each in state["contexts"].items()},
            TargetScaling(**state["scaling"]),
            state["within_block_pairs"],
            state["prior"] and Prior(**state["prior"]),
        )

    def can_personalize(self, queries: Queries) -> Array:
        if self.is_implicit:  # a user without likes has a vector of zero, but for rounding
            return queries.has_likes & (
                np.abs(self.users.factors[queries.user]).max(axis=(1, 2)) > 1e-8
            )
        return (queries.history_sizes > 0) | queries.has_attributes(self.users.attributes)

    def query_vectors(self, queries: Queries) -> tuple[Array, Array]:
        """Return what multiplies q_i, as [queries, snapshots, width], and the terms without i."""
        factors, constant = self.users.factors[queries.user], self.users.bias[queries.user]
        for name, table in self.contexts.items():
            if name.startswith(COLUMN_PREFIX):
                rows = context_rows(name, table.keys, queries)
                own = table.factors[rows]
                constant += table.bias[rows] + dot(own, factors[..., : self.rank])
                factors[..., : self.rank] += own
        return factors, constant.mean(axis=1)

    def as_product(self, queries: Queries) -> tuple[Array, Array] | None:
        return None if self.scaling.link == "probit" else self._product(queries)

    def _product(self, queries: Queries) -> tuple[Array, Array]:
        factors, constant = self.query_vectors(queries)
        scale = self.scaling.output_scale
        vectors = np.empty((len(queries), len(self.items.columns)), np.float32)
        vectors[:, :-2] = scale * factors.reshape(len(queries), vectors.shape[1] - 2)
        vectors[:, -2], vectors[:, -1] = scale, self.scaling.intercept + scale * constant
        return vectors, self.items.columns

    def score_items(self, queries: Queries) -> Array:
        scores = np.matmul(*self._product(queries))
        return probit_to_logit(scores) if self.scaling.link == "probit" else np.asarray(scores)

    def predict(self, pairs: Pairs) -> Array:
        return self._moments(pairs, with_std=False)[0]

    def predict_with_std(self, pairs: Pairs) -> tuple[Array, Array]:
        """The variance is that between the snapshots, that within them, and that of the noise."""
        if self.users.variance is None or self.scaling.link:
            return super().predict_with_std(pairs)
        return self._moments(pairs, with_std=True)

    def _moments(self, pairs: Pairs, with_std: bool) -> tuple[Array, Array]:
        names = list(self.contexts)
        mapper = parallel_map if len(pairs) >= PAIRS_FOR_THREADS else map
        found = mapper(lambda name: context_rows(name, self.contexts[name].keys, pairs), names)
        rows = {"user": pairs.user, "item": pairs.item} | dict(zip(names, found, strict=True))
        tables: dict[str, Embeddings] = {"user": self.users, "item": self.items, **self.contexts}
        with_factors = [name for name in names if self.contexts[name].factors.shape[2]]
        mean, variance = np.empty(len(pairs)), np.zeros(len(pairs) if with_std else 0)

        def work(part: slice) -> None:
            here = {name: each[part] for name, each in rows.items()}
            users, items, *contexts = (
                tables[name].factors.take(here[name], axis=0)
                for name in ("user", "item", *with_factors)
            )
            total = dot(users, items)
            for name, table in tables.items():
                total += table.bias.take(here[name], axis=0)
            earlier = users[..., : self.rank] + items[..., : self.rank] if contexts else users
            for own in contexts:
                total += dot(earlier, own)
                earlier += own
            mean[part] = total.mean(axis=1) if self.snapshots > 1 else total[:, 0]
            if with_std:
                within = [t.variance[here[n]] for n, t in tables.items() if t.variance is not None]
                noise = [
                    t.noise_factor[here[n]] for n, t in tables.items() if t.noise_factor is not None
                ]
                variance[part] = total.var(axis=1) + sum(within) + np.prod(noise, axis=0)

        parallel_map(
            work, slices(len(pairs), FLOATS_AT_ONCE // (16 + self.users.factors[0].size) + 1)
        )
        scaling = self.scaling
        std = scaling.scale * scaling.std_factor * np.sqrt(variance)
        return scaling.scores(mean), std

    @cached_property
    def item_factors(self) -> Array:
        factors = self.items.factors[:UNKNOWN, :, : self.rank]
        return factors.reshape(len(factors), self.snapshots * self.rank)

    # These three need SciPy, which scoring is spared the import of.

    def explain(self, query: Queries, item: int) -> list[Contribution]:
        from lensfm.models.fm.explain import contributions

        return contributions(self, query, item, float(self.score_items(query)[0, item]))

    def fold_in(self, new: NewUsers) -> Scorer:
        from lensfm.models.fm.fold_in import fold_in_users

        if self.scaling.link:
            raise Unsupported("a click model can't take a new user's rows; a ranking model can")
        users, sessions = fold_in_users(self, new)
        return replace(self, users=users, contexts=self.contexts | sessions)

    def with_items(self, items: Entities, rows: Array) -> Scorer:
        from lensfm.models.fm.fold_in import fold_in_items

        return replace(self, items=fold_in_items(self, items, rows))

    @property
    def ranks_new_items(self) -> bool:
        return bool(self.items.attributes)
