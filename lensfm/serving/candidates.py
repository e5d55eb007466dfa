"""Which items a request allows: for everyone, and for each of its users."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array, Csr
from lensfm.core.errors import LensfmError
from lensfm.core.notes import Note
from lensfm.features.encoded import codes_of
from lensfm.features.entities import Entities
from lensfm.interface.trained import TrainedModel
from lensfm.serving.arguments import as_ids, as_table, is_table
from lensfm.serving.lookup import Conditions, ItemLookup, item_attribute
from lensfm.topn.caps import Cap

if TYPE_CHECKING:
    from lensfm.data.tables import Column, Table


class UserItems(NamedTuple):
    """Pairs of a user, as a position in `ids`, and a row of the model's items or UNKNOWN."""

    ids: list[str]
    user: Array
    item: Array


def _item_rows(
    values: Any, what: str, model: TrainedModel, lookup: ItemLookup, notes: list[Note]
) -> Array:
    """Return the rows of a list or table of items, and note those that the model lacks."""
    if is_table(values):
        from lensfm.serving.matching import match_items

        rows, describe = match_items(as_table(values, what, model), lookup)
    else:
        ids = as_ids(values, what)
        rows, describe = lookup.rows_of(ids), lambda row: (what, ids[row])
    if (unknown := rows == UNKNOWN).any():
        example = describe(int(unknown.argmax()))[1]
        notes.append(
            Note(
                f"the model lacks {unknown.sum():,} of the {len(rows):,} {what}, "
                f"such as {example!r}"
            )
        )
    return rows


def _mask_of(rows: Array, n_items: int) -> Array:
    return np.bincount(rows[rows != UNKNOWN], minlength=n_items) > 0


def _user_column(table: "Table", model: TrainedModel) -> "Column | None":
    """Return the column of users: the one so named, or else one that holds the model's users."""
    from lensfm.data.ids import as_id, feature_name

    if column := table.find("user"):
        return column
    known = {each.name for each in model.items.attributes}
    others = table.without(*map(table.find, ("id", "year", "imdb"))).names_without_role()
    for column in table.columns:
        if column.name in others and feature_name(column.name) not in known:
            ids = [as_id(cell) for cell in column.values[:1000].to_pylist()]
            if 2 * np.count_nonzero(model.users.rows_of(ids) != UNKNOWN) > len(ids):
                if all(each.isdigit() for each in ids):
                    raise LensfmError(
                        f"{table.source}: the numbers in {column.name!r} could be users' ids; "
                        "call that column user, or leave it out"
                    )
                return column
    return None


def read_candidates(
    model: TrainedModel,
    lookup: ItemLookup,
    items: Sequence[Any],
    exclude: Sequence[Any],
    where: Conditions | None,
    notes: list[Note],
) -> tuple[Array | None, list[UserItems]]:
    """Return a mask of the items that anyone may get, or None for all, and the excluded pairs."""
    n_items, masks, pairs = len(model.items), [], []
    if items:
        rows = [_item_rows(each, "candidates", model, lookup, notes) for each in items]
        masks.append(_mask_of(np.concatenate(rows), n_items))
    if where:
        masks.append(lookup.where(where))
    for each in exclude:
        users = is_table(each) and _user_column(table := as_table(each, "exclude", model), model)
        excluded = _item_rows(
            table.without(users) if users else each, "items to exclude", model, lookup, notes
        )
        if users:
            pairs.append(_pairs_to_exclude(users, excluded, model, notes))
        else:
            masks.append(~_mask_of(excluded, n_items))
    if not masks:
        return None, pairs
    if not (allowed := np.all(masks, axis=0)).any():
        raise LensfmError("there are no candidates: no item of the model meets all that was asked")
    return np.asarray(allowed), pairs


def read_caps(items: Entities, max_per: Mapping[str, Any] | None) -> list[Cap]:
    """Return the caps of a mapping from an attribute's name to the most items for each value."""
    caps = []
    for name, most in (max_per or {}).items():
        attribute = item_attribute(items, name)
        if attribute.is_content:
            raise LensfmError(f"{name!r} is a text or a vector, so it has no values to cap")
        if not str(most).isdecimal() or int(most) < 1:
            raise LensfmError(f"the cap on {name!r} is {most!r}: should be a whole number from 1")
        caps.append(Cap(attribute.matrix, int(most)))
    return caps


def _pairs_to_exclude(
    users: "Column", items: Array, model: TrainedModel, notes: list[Note]
) -> UserItems:
    from lensfm.data.values import read_ids

    codes, ids = read_ids(users)
    others = set(model.other_rows.user_ids if model.other_rows else ())
    rows = model.users.rows_of(ids).tolist()
    if unknown := [
        each for each, row in zip(ids, rows, strict=True) if row == UNKNOWN and each not in others
    ]:
        notes.append(
            Note(
                f"the model lacks {len(unknown):,} of the users with items to exclude, "
                f"such as {unknown[0]!r}"
            )
        )
    return UserItems(ids, codes, items)


def by_user(sources: Sequence[UserItems], users: list[str]) -> Csr | None:
    """Return the items that the sources have for each of these users, or None without a source."""
    if not sources:
        return None
    distinct = list(dict.fromkeys(users))
    user = np.concatenate([codes_of(each.ids, distinct)[each.user] for each in sources])
    item = np.concatenate([each.item for each in sources])
    kept = (user != UNKNOWN) & (item != UNKNOWN)
    return Csr.from_pairs(user[kept], item[kept], len(distinct)).take(codes_of(users, distinct))
