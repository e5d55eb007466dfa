"""Feature groups: the columns that describe a user or an item."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lensfm.core.arrays import Array, Lists
from lensfm.core.errors import LensfmError, suggest
from lensfm.features.attributes import Attribute, Entities
from lensfm.features.contexts import CONTEXT_GROUPS, SESSIONS

SIDES = ("user", "item")
POOLED = {"user": "history", "item": "audience"}
FROM_RATINGS = ("history", "audience", "user_count", "item_count")
FAMILIAR_SHARE = 0.07  # of the ratings, held by users or items that have no other
# MovieLens's own columns are no typos on a dataset that lacks them.
MOVIELENS_ATTRIBUTES = ("genres", "year", "age", "gender", "occupation", "zip_region")


@dataclass(frozen=True)
class Group:
    """`table` has a column for each label, and a row for each user or item and for UNKNOWN."""

    name: str
    labels: Sequence[Any] | Array
    table: csr_array


@dataclass(frozen=True)
class Profiles:
    """All that the groups of one side are computed from."""

    entities: Entities
    counts: Array  # of training ratings
    trained: int  # the first so many have an id column
    partner_ids: Sequence[str] = ()
    partners: Callable[[], Lists] | None = None  # what each rated, or was rated by
    # A training row counts itself in `history`, `audience` and the counts, so a query does too.
    queried: bool = False


def familiarity(counts: Array, trained_counts: Array) -> Array:
    """From 0 to 1: how far a newcomer with so many ratings is like those that were trained.

    If many were rated just once, an unrated one is most likely as obscure. If few were, it is new,
    and the groups computed from ratings would lie far outside what their weights were fitted on.
    """
    single = np.count_nonzero(trained_counts == 1) / trained_counts.sum()
    novelty = max(0, 1 - single / FAMILIAR_SHARE)
    return np.asarray(1 - novelty / np.sqrt(counts + 1), np.float32)


def unit_rows(lists: Lists, width: int, lengths: Array | None = None) -> csr_array:
    """A row for each list, with n values of 1/sqrt(n), and an empty last row."""
    lengths = lists.sizes if lengths is None else lengths
    values = np.repeat(np.maximum(lengths, 1).astype(np.float32) ** -0.5, lists.sizes)
    starts = np.append(lists.starts, lists.starts[-1]).astype(np.int32)
    return csr_array((values, lists.members, starts), shape=(len(lists) + 1, width))


def one_each(rows: int, width: int) -> csr_array:
    """The identity for the first `width` rows."""
    starts = np.minimum(np.arange(rows + 1), width)
    return unit_rows(Lists(starts, np.arange(width, dtype=np.int32)), width)


def _ids(name: str, profiles: Profiles) -> Group:
    labels = profiles.entities.ids[: profiles.trained]
    return Group(name, labels, one_each(len(profiles.entities), profiles.trained))


def _partners(name: str, profiles: Profiles) -> Group:
    lists = profiles.partners() if profiles.partners else Lists.of([()] * len(profiles.entities))
    table = unit_rows(lists, len(profiles.partner_ids), profiles.counts + profiles.queried)
    return Group(name, profiles.partner_ids, table)


def _count(name: str, profiles: Profiles) -> Group:
    counts = np.maximum(np.append(profiles.counts, 0) + profiles.queried, 1)
    values = np.log(counts / 30, dtype=np.float32) / 2  # near zero mean and unit size
    return Group(name, ["log"], csr_array(values[:, None]))


GROUPS: dict[str, tuple[str, Callable[[str, Profiles], Group]]] = {
    "user": ("user", _ids),
    "history": ("user", _partners),
    "user_count": ("user", _count),
    "item": ("item", _ids),
    "audience": ("item", _partners),
    "item_count": ("item", _count),
}


def build_groups(names: Sequence[str], profiles: Profiles) -> list[Group]:
    attributes = {attribute.name: attribute for attribute in profiles.entities.attributes}

    def one_hot(attribute: Attribute) -> Group:
        table = unit_rows(attribute.members, len(attribute.labels))
        return Group(attribute.name, attribute.labels, table)

    return [
        GROUPS[name][1](name, profiles) if name in GROUPS else one_hot(attributes[name])
        for name in names
    ]


def resolve(
    asked: Sequence[str], users: Entities, items: Entities, timed: bool
) -> tuple[dict[str, list[str]], list[str]]:
    """The groups meant, under "user", "item" and "context", and the names that the data lacks.

    The groups come in one fixed order, so the order of `features:` changes nothing.
    """
    names = {name.strip().lower() for name in asked}
    reserved = [*GROUPS, *CONTEXT_GROUPS, "user_attributes", "item_attributes"]
    chosen = {"context": [name for name in CONTEXT_GROUPS if name in names and timed]}
    found = set(chosen["context"])
    known = [*reserved]
    for side, entities in zip(SIDES, (users, items), strict=True):
        columns = [attribute.name for attribute in entities.attributes]
        if taken := sorted(set(columns) & {*reserved, *SESSIONS}):
            raise LensfmError(
                f"the {side}s column {taken[0]!r} has a feature group's name; rename it"
            )
        every = f"{side}_attributes"
        chosen[side] = [
            name for name, (home, _) in GROUPS.items() if home == side and name in names
        ]
        chosen[side] += [name for name in columns if name in names or every in names]
        found.update(chosen[side], [every] if columns else [])
        known += columns
    if unknown := sorted(names - {*known, *MOVIELENS_ATTRIBUTES}):
        raise LensfmError(f"unknown feature group {unknown[0]!r}; {suggest(unknown[0], known)}")
    if not found:
        raise LensfmError(f"the data has none of the features {', '.join(sorted(names))}")
    return chosen, sorted(names - found)
