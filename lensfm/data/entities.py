"""The users or the items of a dataset: every rated or listed id, with its attributes."""

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.errors import LensfmError
from lensfm.data.advice import about_table
from lensfm.data.attributes import find_key, read_attributes
from lensfm.data.dataset import EntityColumns
from lensfm.data.descriptor import Descriptor, Kind
from lensfm.data.ids import in_id_order
from lensfm.data.tables import Table, bare
from lensfm.data.values import read_ids


def _check_key(table: Table, side: str, rated: set[str], listed: list[str]) -> None:
    """Refuse a table that lists none of the rated ids, or most of them only in another column."""
    matched = len(rated.intersection(listed))
    if 2 * matched < len(rated) and side not in table.roles:
        key = find_key(table, side)
        for other in (column for column in table.columns if bare(column.name).endswith("id")):
            if 2 * len(rated.intersection(read_ids(other, optional=True)[1])) > len(rated):
                raise LensfmError(
                    f"{table.source}: {key.name!r} lists {matched:,} of the {len(rated):,} rated "
                    f"{side}s, while {other.name!r} lists most; call the right one {side}_id",
                    [{f"{side}s": {"columns": {side: other.name}}}],
                )
    if not matched:
        raise LensfmError(
            f"{table.source} lists none of the rated {side}s, such as {min(rated)!r}; "
            "ids are text, so 7 is not 007"
        )


def _read_listed(
    table: Table, side: str, rated: set[str], descriptor: Descriptor, notes: list[str]
) -> tuple[EntityColumns, dict[str, Kind]]:
    with about_table(f"{side}s"):
        listed, kinds = read_attributes(table, side, descriptor, notes)
    _check_key(table, side, rated, listed[side])
    if missing := rated - set(listed[side]):
        notes.append(f"{len(missing):,} rated {side}s are not in {table.source}")
    # Such a row is the table's own decoration, such as a rule or a row of units.
    if marks := {each for each in listed[side] if not any(map(str.isalnum, each))} - rated:
        notes.append(f"passed over the row with the id {min(marks)!r} in the {side}s table")
        kept = [row for row, each in enumerate(listed[side]) if each not in marks]
        listed = {name: [values[row] for row in kept] for name, values in listed.items()}
    return listed, kinds


def list_entities(
    side: str,
    coded: tuple[Array, list[str]],
    tables: list[Table],
    descriptor: Descriptor,
    notes: list[str],
) -> tuple[Array, EntityColumns, dict[str, Kind]]:
    """Number every rated or listed id, in an order that does not depend on the rows.

    Returns each row's number, the columns of the users or items in that order, and their kinds.
    Where two tables give a value, the later one counts.
    """
    codes, rated = coded
    read = [_read_listed(table, side, set(rated), descriptor, notes) for table in tables]
    if side == "item" and not any(table.find("title") for table in tables):
        for table in tables:
            if title := table.roles.get("title"):
                table.require_named(title, "the title")
    ids = in_id_order([*rated, *(each for listed, _ in read for each in listed[side])])
    row = dict(zip(ids, range(len(ids)), strict=True))
    columns: EntityColumns = {side: ids}
    for listed, _ in read:
        for name in [name for name in listed if name != side]:
            column = columns.setdefault(name, [None] * len(ids))
            for each, value in zip(listed[side], listed[name], strict=True):
                if value is not None:
                    column[row[each]] = value
    columns.setdefault("title", [None] * len(ids))
    kinds = {name: kind for _, own in read for name, kind in own.items()}
    return np.array([row[each] for each in rated], np.int32).take(codes), columns, kinds
