"""What `recommend`, `similar` and `predict` do: read their files, and ask the model for columns."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lensfm.cli.models import Opened
from lensfm.cli.output import Batch
from lensfm.core.errors import LensfmError, Unsupported, advise_settings
from lensfm.serving.model import Model
from lensfm.serving.requests import as_ids, column_ids
from lensfm.topn.lists import similar_items

if TYPE_CHECKING:
    from lensfm.data.tables import Table

log = logging.getLogger(__name__)

NEW_USER = "(you)"
REASONS = 3  # of the largest contributions to a score, that `--explain` shows


def read_file(
    path: Path, columns: tuple[str, ...], roles: dict[str, str | None] | None = None
) -> "Table":
    """Read a file that a command was given. Without a header, it has these columns."""
    from lensfm.data.descriptor import Layout
    from lensfm.data.files import read_table
    from lensfm.data.headers import ratings_header

    table = read_table(path, ratings_header(path, columns, roles or {}), Layout())
    for note in table.notes:
        log.warning(note)
    if not len(table):
        raise LensfmError(f"{path} has no rows of data")
    return replace(table, roles=roles or {})


def dataset_roles(opened: Opened) -> dict[str, str | None]:
    """Return the names that the project's dataset.yaml gives its ratings' columns."""
    from lensfm.data.descriptor import read_descriptor

    if opened.project is None:
        return {}
    descriptor = read_descriptor(opened.project.source)
    return descriptor.roles(descriptor.ratings)


def read_users(opened: Opened, path: Path) -> list[str]:
    return list(
        dict.fromkeys(column_ids(read_file(path, ("user",), dataset_roles(opened)), "user"))
    )


def read_basket(model: Model, names: list[str]) -> list[str]:
    """Return the ids of the items that were named. Show them, since "300" may be an id or title."""
    rows, faults, items = [], [], model.trained.items
    for name in names:
        try:
            rows.append(model.lookup.find(name))
        except LensfmError as error:
            faults.append(str(error))
    if not rows:
        raise LensfmError(faults[0])
    for fault in faults:
        log.warning("passed over: %s", fault)
    log.info("the basket: %s", "; ".join(items.label(row) for row in rows))
    return [items.ids[row] for row in rows]


def parse_context(settings: list[str]) -> dict[str, str]:
    for setting in (each for each in settings if "=" not in each):
        raise LensfmError(f"--context is {setting!r}: should be like device=phone")
    return dict(setting.split("=", 1) for setting in settings)


def list_batches(
    model: Model, users: list[str], layout: list[str], **request: Any
) -> Iterator[Batch]:
    """Yield the lists in batches, with the columns that `layout` names."""
    users, items = as_ids(users, "--user"), model.trained.items
    names, ids, titles = (np.array(each, object) for each in (users, items.ids, items.titles))

    def because(user: str, item: int) -> str:
        terms = model.contributions(user, item, request.get("context"))[:REASONS]
        named = (
            (
                t.feature if t.group in ("history", "item", "other") else f"{t.group}={t.feature}",
                t.value,
            )
            for t in terms
        )
        return "; ".join(f"{name} ({value:+.2g})" for name, value in named)

    for batch in model.lists(users, **request):
        columns = {"user": names[batch.query], "rank": batch.rank, "item": ids[batch.item]}
        columns |= {"title": titles[batch.item], "score": batch.score}
        if "because" in layout:
            columns["because"] = np.array(list(map(because, columns["user"], batch.item)), object)
        yield {name: columns[name].tolist() for name in layout}


def similar(model: Model, item: str, k: int) -> Batch:
    row, items = model.lookup.find(item), model.trained.items
    log.info("items like %r (id %r)", items.label(row), items.ids[row])
    rows, scores = similar_items(model.trained, row, k)
    return {
        "rank": list(range(1, len(rows) + 1)),
        "item": [items.ids[row] for row in rows],
        "title": [items.titles[row] for row in rows],
        "score": scores.tolist(),
    }


def predictions(opened: Opened, path: Path) -> Batch:
    from lensfm.data.descriptor import read_descriptor

    model, project = opened.model, opened.project
    table = read_file(path, ("user", "item", "timestamp"), dataset_roles(opened))
    date_format = read_descriptor(project.source).date_format if project else None
    name, values = "prediction" if model.trained.predicts_ratings else "score", {}
    with advise_settings(None if project else ()):
        try:
            values[name], values["std"] = model.predict(table, True, date_format)
        except Unsupported:
            values[name] = model.predict(table, False, date_format)
    users, items = (column_ids(table, side) for side in ("user", "item"))
    titles = np.array([*model.trained.items.titles, None], object)[
        model.trained.items.rows_of(items)
    ]
    columns = {"user": users, "item": items, "title": titles.tolist()}
    return columns | {name: each.tolist() for name, each in values.items()}
