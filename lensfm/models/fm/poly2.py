"""Degree-2 polynomial regression (Chang and others, 2010): what factorization improves on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import Field
from scipy import sparse

from lensfm.core.arrays import UNKNOWN, Array, find, indptr_of, with_rows
from lensfm.core.errors import LensfmError, Unsupported
from lensfm.core.limits import check_count, check_memory
from lensfm.core.threads import parallel_map, slices
from lensfm.features.contexts import context_rows
from lensfm.features.entities import Entities
from lensfm.features.groups import GroupInputs, build_groups, one_hot
from lensfm.features.matrix import build_matrix, group_inputs, join_tables
from lensfm.features.names import IMPLICIT_GROUP, SIDE_GROUPS, SIDES, Selection
from lensfm.interface.queries import NewUsers, Pairs, Queries
from lensfm.interface.scorer import Scorer
from lensfm.interface.training_data import TrainingData
from lensfm.models.fitting.iterative import Epoch
from lensfm.models.fm.scaling import TargetScaling
from lensfm.models.fm.sgd import GradientSolver

BYTES_FOR_A_TERM = 80


def pair_products(flat: sparse.csr_array) -> tuple[Array, Array, Array]:
    """Return the products of each two features of each row, as (indptr, keys, values).

    The key of the columns j < l is `j * width + l`. The linear term of j has the key of (j, j).
    """
    flat = flat.sorted_indices()
    sizes = np.diff(flat.indptr).astype(np.int64)
    entries = np.arange(flat.nnz)
    from_here = np.repeat(flat.indptr[1:], sizes) - entries
    first = np.repeat(entries, from_here)
    second = first + np.arange(len(first)) - np.repeat(indptr_of(from_here)[:-1], from_here)
    keys = flat.indices[first].astype(np.int64) * flat.shape[1] + flat.indices[second]
    values = flat.data[first] * np.where(first == second, np.float32(1), flat.data[second])
    return indptr_of(sizes * (sizes + 1) // 2), keys, values


@dataclass(frozen=True)
class FeatureTable:
    """The features of each user or item and of UNKNOWN, as the parts of a CSR matrix."""

    groups: list[str]
    width: int
    data: Array
    indices: Array
    indptr: Array

    @cached_property
    def matrix(self) -> sparse.csr_array:
        shape = len(self.indptr) - 1, self.width
        return sparse.csr_array((self.data, self.indices, self.indptr), shape=shape)


def feature_table(groups: Sequence[str], inputs: GroupInputs) -> FeatureTable:
    tables = [group.table for group in build_groups(groups, inputs)]
    table = join_tables(tables, len(inputs.entities) + 1)
    parts = table.data, table.indices, table.indptr
    return FeatureTable(list(groups), int(table.shape[1]), *parts)


@dataclass(frozen=True, eq=False)
class Poly2Model(Scorer):
    """Has a weight for each key of `pair_products` that training saw. Any other pair adds zero."""

    tables: dict[str, FeatureTable]
    context_keys: dict[str, Array]
    pair_keys: Array
    pair_weights: Array
    scaling: TargetScaling

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        tables = {side: FeatureTable(**each) for side, each in state["tables"].items()}
        return replace(cls(**state), tables=tables, scaling=TargetScaling(**state["scaling"]))

    @cached_property
    def _blocks(self) -> dict[str, sparse.csr_array]:
        contexts = {name: one_hot(len(keys), len(keys)) for name, keys in self.context_keys.items()}
        return {side: self.tables[side].matrix for side in SIDES} | contexts

    @cached_property
    def _weights_with_items(self) -> sparse.csr_array:
        """The weight of each column's pair with each item column: [columns, item columns]."""
        width = sum(table.shape[1] for table in self._blocks.values())
        upper = sparse.csr_array(
            (self.pair_weights, np.divmod(self.pair_keys, width)), (width, width)
        )
        first = self.tables["user"].width
        return sparse.csr_array((upper + upper.T)[:, first : first + self.tables["item"].width])

    def _flat(self, rows: Mapping[str, Array]) -> sparse.csr_array:
        """Return the flat matrix of these rows of the blocks. A block left out is UNKNOWN."""
        unknown = np.full(len(next(iter(rows.values()))), UNKNOWN)
        parts = [table[rows.get(name, unknown)] for name, table in self._blocks.items()]
        return sparse.hstack(parts, format="csr")

    def _output(self, flat: sparse.csr_array) -> Array:
        indptr, keys, values = pair_products(flat)
        places = find(self.pair_keys, keys)
        terms = np.where(places == UNKNOWN, 0, values * self.pair_weights[places])
        return np.bincount(
            np.repeat(np.arange(flat.shape[0]), np.diff(indptr)), terms, flat.shape[0]
        )

    def _rows(self, asked: Pairs | Queries) -> dict[str, Array]:
        contexts = {
            name: context_rows(name, keys, asked) for name, keys in self.context_keys.items()
        }
        return {"user": asked.user} | contexts

    def predict(self, pairs: Pairs) -> Array:
        rows = self._rows(pairs) | {"item": pairs.item}

        def work(part: slice) -> Array:
            return self._output(self._flat({name: each[part] for name, each in rows.items()}))

        output = np.concatenate([np.zeros(0), *parallel_map(work, slices(len(pairs), 1 << 16))])
        return self.scaling.scores(output)

    def score_items(self, queries: Queries) -> Array:
        """Add the terms without an item feature, those with only such, and those with one."""
        items, first = self._blocks["item"][:UNKNOWN], self.tables["user"].width
        is_item = np.zeros(self._weights_with_items.shape[0], bool)
        is_item[first : first + items.shape[1]] = True
        query_side = sparse.csr_array(self._flat(self._rows(queries)) * ~is_item)
        item_side = sparse.csr_array(self._flat({"item": np.arange(items.shape[0])}) * is_item)
        output = (query_side @ self._weights_with_items @ items.T).toarray()
        output = output + self._output(query_side)[:, None] + self._output(item_side)
        return self.scaling.scores(output)

    def can_personalize(self, queries: Queries) -> Array:
        return (queries.history_sizes > 0) | queries.has_attributes(self.tables["user"].groups)

    def fold_in(self, new: NewUsers) -> Scorer:
        raise Unsupported("a poly2 model has no factors to fold a new user into, or a held-out one")

    def with_items(self, items: Entities, rows: Array) -> Scorer:
        old = self.tables["item"]
        inputs = GroupInputs(items, np.zeros(len(items), int), 0, for_query=True)
        new = feature_table(old.groups, inputs).matrix
        no_id = sparse.csr_array((new.shape[0], old.width - new.shape[1]), dtype=np.float32)
        n_old = old.matrix.shape[0]
        source = with_rows(np.arange(n_old), rows, n_old + np.arange(len(rows)))
        table = sparse.vstack([old.matrix, sparse.hstack([no_id, new])], format="csr")[source]
        updated = replace(old, data=table.data, indices=table.indices, indptr=table.indptr)
        return replace(self, tables=self.tables | {"item": updated})

    @property
    def ranks_new_items(self) -> bool:
        return bool(set(self.tables["item"].groups) - set(SIDE_GROUPS["item"]))


class Poly2(GradientSolver):
    """Prediction: mean + sum_j w_j x_j + sum_{j<l} w_jl x_j x_l.

    That is a linear model of the products, and is fitted as one, with the loss and update of `sgd`.
    """

    learning_rate: float = Field(default=0.002, gt=0)
    regularization: float = Field(default=0.01, ge=0)

    def check_features(self, selection: Selection) -> None:
        super().check_features(selection)
        if set(IMPLICIT_GROUP.values()) & set(selection.names):
            raise LensfmError("poly2 can't take history or audience: they have too many pairs")

    def to_scorer(self, weights: Any, data: TrainingData) -> Scorer:
        return weights

    def run(self, data: TrainingData) -> Iterator[Epoch]:
        from lensfm.models.fm.sgd_state import SgdState, flat_epoch

        matrix = build_matrix(data.dataset, self.features)
        ratings = matrix.features.ratings.value
        n_terms = int(matrix.nonzeros * (matrix.nonzeros / len(ratings) + 2) / 2)
        check_memory(n_terms * BYTES_FOR_A_TERM, "this fit", "use fewer features")
        check_count(n_terms, 2**31 - 1, "products of features")
        indptr, every_key, values = pair_products(matrix.to_csr())
        keys, columns, updates = np.unique(every_key, return_inverse=True, return_counts=True)
        products = sparse.csr_array((values, columns, indptr), shape=(len(ratings), len(keys)))
        scaling = TargetScaling.of(ratings, are_labels=data.dataset.has_labels)
        no_factors, rng = np.zeros((len(keys), 0)), np.random.default_rng(self.seed)
        state = SgdState(no_factors, 1.0, self.penalty(updates, scaling), rng, scaling)
        tables = {
            side: feature_table(
                list(matrix.blocks[side].spans), group_inputs(matrix.features, side, True)
            )
            for side in SIDES
        }

        def scorer() -> Poly2Model:
            return Poly2Model(tables, matrix.keys, keys, state.bias.copy(), scaling)

        run_epoch = flat_epoch(state, [products], scaling.targets(ratings))
        for error in self.descend(state, run_epoch, len(ratings)):
            yield Epoch(error, scorer)
