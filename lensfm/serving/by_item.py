"""Requests that start from items: those that are like them, their best users, and vectors."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array
from lensfm.core.errors import LensfmError, Unsupported
from lensfm.core.notes import Note
from lensfm.core.threads import serial_blas, slices
from lensfm.interface.trained import TrainedModel
from lensfm.serving.arguments import read_context_values
from lensfm.serving.candidates import read_candidates, read_caps
from lensfm.serving.service import Request, Service
from lensfm.topn.lists import Recommendations, best_users, similar_items
from lensfm.topn.ranking import Candidates


def find_items(service: Service, names: Sequence[Any] | None) -> Array:
    """Return the rows of items that are named by id or title, or of all."""
    if names is None:
        return np.arange(len(service.model.items))
    if not len(names):
        raise LensfmError("no item is given")
    return np.array([service.lookup.find(name) for name in names])


def similar_lists(
    service: Service, rows: Array, request: Request, notes: list[Note]
) -> Iterator[Recommendations]:
    """Yield the items that are most like each of these, under the request's length and filters."""
    model = service.model
    allowed, pairs = read_candidates(
        model, service.lookup, request.items, request.exclude, request.where, notes
    )
    if pairs:
        raise LensfmError("similar items are for no user, so the items to exclude can have none")
    candidates = Candidates(allowed=allowed, caps=read_caps(model.items, request.max_per))
    unknown: list[int] = []
    for batch in similar_items(model, rows, request.k, candidates):
        unknown += rows[batch.fallbacks].tolist()
        if len(unknown) == len(rows):
            raise LensfmError(f"the model knows nothing about item {model.items.ids[rows[0]]!r}")
        yield batch
    if unknown:
        example = model.items.ids[unknown[0]]
        notes.append(Note(f"{len(unknown):,} items, such as {example!r}, are unknown to the model"))


def audience(
    service: Service, item: int, k: int, context: Mapping[str, Any] | None, repeats: bool | None
) -> tuple[list[str], Array]:
    """Return the ids of the k users with the highest scores for an item, and those scores."""
    if "user" in service.model.reading.absent:
        raise LensfmError("this model's data had no user column, so it has no users to list")
    model = service.with_unfitted_users(service.user_ids)
    allowed = np.ones(len(model.users), bool)
    if not (model.protocol.repeats if repeats is None else repeats):
        own = model.index.histories.items
        allowed[own.entry_rows[own.indices == item]] = False
        if others := model.other_rows:
            rows = model.users.rows_of(others.user_ids)[others.rows.user[others.rows.item == item]]
            allowed[rows[rows != UNKNOWN]] = False
    users, scores = best_users(model, item, k, allowed, read_context_values(model, context, 1))
    return [model.users.ids[row] for row in users.tolist()], model.listed_scores(scores)


def vectors(model: TrainedModel) -> tuple[Array, Array]:
    """Return the users' and the items' vectors, whose inner products are the scores."""
    users = np.arange(len(model.users))
    with serial_blas():
        parts = [model.scorer.as_product(model.queries(users[p])) for p in slices(len(users), 4096)]
    if not (products := [part for part in parts if part]):
        raise Unsupported(
            "this model's scores are no inner products of vectors; choose another model, "
            "such as ials, mf, or rank_fm without `repeat`"
        )
    return np.concatenate([rows for rows, _ in products]), np.ascontiguousarray(products[0][1].T)
