"""The arguments of a request for lists, as rows and masks: users, context and candidates."""

import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array, Csr
from lensfm.core.errors import LensfmError, suggest
from lensfm.data.ids import as_id
from lensfm.features.encoded import EncodedDataset, codes_of
from lensfm.features.entities import Entities
from lensfm.models.queries import Queries
from lensfm.models.trained import TrainedModel
from lensfm.serving.lookup import Conditions, ItemLookup

if TYPE_CHECKING:
    import pandas as pd

    from lensfm.data.tables import Table


def _as_list(values: Any) -> Any:
    is_several = isinstance(values, Iterable) and not isinstance(values, str | bytes)
    return (values if hasattr(values, "tolist") else list(values)) if is_several else [values]


def as_user_index(users: Any) -> "pd.Index":
    """Return one user or several as an index, with the ids as they were given."""
    import pandas as pd

    return pd.Index(_as_list(users))


def as_index(entities: Entities, name: str) -> "pd.Index":
    import pandas as pd

    return pd.Index(
        list(map(int, entities.ids)) if entities.integer_ids else entities.ids, name=name
    )


def as_ids(values: Any, what: str) -> list[str]:
    """Read one id or several by the rule for ids."""
    values = _as_list(values)
    cells = values if isinstance(values, list) else values.tolist()
    ids = [str(cell) if type(cell) is int else as_id(cell) for cell in cells]
    if "" in ids:
        raise LensfmError(f"{what}[{ids.index('')}] is empty")
    return ids


def as_item_table(items: Iterable[Any]) -> "Table":
    """Return a basket of ids or titles as a table."""
    import pyarrow as pa

    from lensfm.data.tables import Column, Table

    values = pa.chunked_array([as_ids(items, "items")], pa.string())
    return Table("the basket", [Column("item", values, lambda row: f"items[{row}]")])


def queries_of(model: TrainedModel, users: list[str], context: Mapping[str, Any] | None) -> Queries:
    """Return the queries for these users. A context value is one for all, or one for each user."""
    codes = {}
    for given, value in (context or {}).items():
        if (name := given.strip().lower()) not in model.contexts:
            hint = suggest(name, model.contexts) if model.contexts else "its data had none"
            raise LensfmError(f"the model has no context column {given!r}; {hint}")
        if name in model.training.get("unused_contexts", ()):
            raise LensfmError(f"{given!r} is not among this model's features; add `context` there")
        values, labels = [as_id(each) for each in _as_list(value)], model.contexts[name]
        if len(values) not in (1, len(users)):
            raise LensfmError(
                f"the context {given!r} has {len(values)} values for {len(users)} users"
            )
        found = codes_of(values, labels)
        if (found == UNKNOWN).any():
            unseen = values[found.argmin()]
            raise LensfmError(
                f"the model never saw the {name} {unseen!r}; {suggest(unseen, labels)}"
            )
        codes[name] = np.broadcast_to(found, len(users))
    return model.queries(model.users.rows_of(users), codes)


def _as_table(values: Any, what: str) -> "Table | None":
    """Return a DataFrame or a table as a table, and None for anything else."""
    if not hasattr(values, "columns"):
        return None
    from lensfm.data.tables import from_frame

    return from_frame(values, what)


def column_ids(table: "Table", side: str) -> list[str]:
    """Return the id in each row of a table of users or items."""
    from lensfm.data.attributes import find_key
    from lensfm.data.values import read_ids

    codes, ids = read_ids(find_key(table, side))
    return [ids[code] for code in codes.tolist()]


def _item_mask(lookup: ItemLookup, values: Any, what: str) -> Array:
    table = _as_table(values, what)
    items = lookup.items
    if table is not None and table.find("title") and not (table.find("item") or table.find("id")):
        from lensfm.serving.new_ratings import match_items

        return np.isin(np.arange(len(items)), match_items(table, lookup))
    ids = as_ids(values, what) if table is None else column_ids(table, "item")
    rows = items.rows_of(ids)
    for position in np.flatnonzero(rows == UNKNOWN).tolist():
        if not ids[position].isdigit():
            rows[position] = lookup.by_title(ids[position])
    if (unknown := rows == UNKNOWN).any():
        example = ids[unknown.argmax()]
        warnings.warn(
            f"the model lacks {unknown.sum():,} of the {len(ids):,} {what}, such as {example!r}",
            stacklevel=5,
        )
    return np.bincount(rows[~unknown], minlength=len(items)) > 0


def _has_pairs(exclude: Any) -> bool:
    table = _as_table(exclude, "exclude")
    return table is not None and table.find("user") is not None


def allowed_items(
    lookup: ItemLookup, items: Any, exclude: Any, where: Conditions | None
) -> Array | None:
    """Return a mask of the items that may be listed for anyone, or None if all may."""
    masks = [] if items is None else [_item_mask(lookup, items, "candidates")]
    if where:
        masks.append(lookup.where(where))
    if exclude is not None and not _has_pairs(exclude):
        masks.append(~_item_mask(lookup, exclude, "items to exclude"))
    if not masks:
        return None
    if not (allowed := np.all(masks, axis=0)).any():
        raise LensfmError("there are no candidates: no item of the model meets all that was asked")
    return np.asarray(allowed)


def excluded_pairs(
    model: TrainedModel, users: list[str], exclude: Any, also_seen: EncodedDataset | None
) -> Csr | None:
    """Return the further items to leave out for each of these users, or None if there are none."""
    sources: list[tuple[list[str], Array, Array]] = []  # user ids, each pair's user, and its item
    if _has_pairs(exclude) and (table := _as_table(exclude, "exclude")):
        from lensfm.data.values import read_ids
        from lensfm.serving.inputs import read_rows

        codes, ids = read_ids(table.require("user"))
        sources.append((ids, codes, read_rows(table, "item", model.items)))
    if also_seen:
        item = model.items.rows_of(also_seen.items.ids)[also_seen.ratings.item]
        sources.append((also_seen.users.ids, also_seen.ratings.user, item))
    if not sources:
        return None
    distinct = list(dict.fromkeys(users))
    user = np.concatenate([codes_of(ids, distinct)[codes] for ids, codes, _ in sources])
    item = np.concatenate([item for _, _, item in sources])
    kept = (user != UNKNOWN) & (item != UNKNOWN)
    return Csr.from_pairs(user[kept], item[kept], len(distinct)).take(codes_of(users, distinct))
