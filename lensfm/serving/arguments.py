"""The arguments of `Model`'s methods, as ids, tables and codes."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array
from lensfm.core.errors import LensfmError, suggest
from lensfm.data.ids import as_id, feature_name
from lensfm.features.pooling import context_codes
from lensfm.interface.trained import TrainedModel

if TYPE_CHECKING:
    from lensfm.data.tables import Table


def as_list(values: Any) -> Any:
    """Return one value or several as a list, or as the array or Series that they are."""
    is_several = isinstance(values, Iterable) and not isinstance(values, str | bytes)
    return (values if hasattr(values, "tolist") else list(values)) if is_several else [values]


def as_ids(values: Any, what: str) -> list[str]:
    """Read one id or several by the rule for ids."""
    values = as_list(values)
    cells = values if isinstance(values, list) else values.tolist()
    ids = [str(cell) if type(cell) is int else as_id(cell) for cell in cells]
    if "" in ids:
        raise LensfmError(f"{what}[{ids.index('')}] is empty")
    return ids


def is_table(values: Any) -> bool:
    return hasattr(values, "columns")


def as_table(values: Any, what: str, model: TrainedModel) -> "Table":
    """Return a DataFrame or a file's table, whose columns may be named as in training."""
    from lensfm.data.tables import from_frame

    named = {role: name for role, name in model.reading.roles.items() if name}
    return replace(from_frame(values, what), roles=named)


def column_ids(table: "Table", side: str) -> list[str]:
    """Return the id in each row of a table of users or items."""
    from lensfm.data.attributes import find_key
    from lensfm.data.values import read_ids

    codes, ids = read_ids(find_key(table, side))
    return [ids[code] for code in codes.tolist()]


def read_context_values(
    model: TrainedModel, context: Mapping[str, Any] | None, n_users: int
) -> dict[str, Array]:
    """Return each context column's codes. A value is one for all users, or one for each."""
    codes = {}
    for given, value in (context or {}).items():
        if (name := feature_name(given)) not in model.contexts:
            hint = suggest(name, model.contexts) if model.contexts else "its data had none"
            raise LensfmError(f"the model has no context column {given!r}; {hint}")
        if name in model.training.get("unused_contexts", ()):
            raise LensfmError(f"{given!r} is not among this model's features; add `context` there")
        values, labels = [as_id(each) for each in as_list(value)], model.contexts[name]
        if len(values) not in (1, n_users):
            raise LensfmError(f"the context {given!r} has {len(values)} values for {n_users} users")
        found = context_codes(values, labels)
        if (found == UNKNOWN).any():
            unseen = values[found.argmin()]
            raise LensfmError(
                f"the model never saw the {name} {unseen!r}; {suggest(unseen, labels)}"
            )
        codes[name] = np.broadcast_to(found, n_users)
    return codes
