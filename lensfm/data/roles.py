"""Which columns of a table of ratings, events or impressions play which role."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from lensfm.core.errors import LensfmError
from lensfm.data.conditions import Condition
from lensfm.data.descriptor import Descriptor
from lensfm.data.feedback import find_feedback
from lensfm.data.labels import binary_values
from lensfm.data.tables import Column, Table
from lensfm.data.times import find_times


class Columns(NamedTuple):
    """The columns of a table of ratings, by their roles."""

    user: Column | None  # only impressions may lack these two
    item: Column | None
    feedback: Column | None
    is_log: bool
    time: Column | None
    context: list[Column]
    others: Table


def find_columns(table: Table, descriptor: Descriptor) -> Columns:
    for role, name in table.roles.items():
        if name and role != "title":
            table.require_named(name, f"the {role}")
    takes_all = descriptor.context == ["all"]
    named = [] if takes_all else descriptor.context
    context = [table.require_named(name, "context") for name in named]
    rest = table.without(*context)
    user, item = _id_column(rest, "user"), _id_column(rest, "item")
    feedback, is_log = find_feedback(rest, descriptor)
    time = find_times(rest.without(*map(rest.named, descriptor.attributes)))
    in_conditions = (rest.named(Condition.parse(each).name) for each in descriptor.where)
    others = rest.without(user, item, feedback, time, *in_conditions)
    if takes_all:
        kinds = descriptor.attributes.items()
        apart = [name for name, kind in kinds if kind not in ("category", "number")]
        apart.append(table.roles.get("title") or "")
        context = [each for each in others.without(*map(others.named, apart)).columns if each.name]
        others = others.without(*context)
    if not (user or item or context):
        cause = f"{table.source} has no user and no item, and no other column is a feature"
        raise LensfmError(cause, [{"context": "all"}])
    return Columns(user, item, feedback, is_log, time, context, others)


def _id_column(table: Table, side: str) -> Column | None:
    if table.roles.get("label"):
        return table.find(side)
    if not any(map(table.find, ("user", "item"))):
        labels = [{"columns": {"label": c.name}} for c in table.columns if binary_values(c)]
        if labels:
            cause = f"{table.source} has no user and no item, which only impressions may lack"
            raise LensfmError(cause, labels[:3])
    return table.require(side)


def detail_columns(
    others: Table,
    descriptor: Descriptor,
    described_in_log: Sequence[str],
    items: Table | None,
    users: Table | None,
) -> dict[str, Table]:
    """Return the columns of the log that describe its users or its items, by side.

    A title or an attribute that dataset.yaml names is the items', unless the items table has that
    column, or for an attribute the users table.
    """
    details = dict.fromkeys(described_in_log, others)
    if "item" not in details:
        declared = [name for name, kind in descriptor.attributes.items() if kind != "ignore"]
        names = [
            others.roles.get("title"),
            *(n for n in declared if not (users and users.named(n))),
        ]
        lacking = [name for name in names if name and not (items and items.named(name))]
        if named := list(filter(None, map(others.named, lacking))):
            details["item"] = replace(others, columns=named)
    return details
