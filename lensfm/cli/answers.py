"""What `recommend`, `similar` and `predict` do: read their files, and lay out the answers."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lensfm.cli.output import Batch
from lensfm.core.errors import LensfmError, Unsupported
from lensfm.core.notes import Note
from lensfm.core.parquet import Labelled
from lensfm.core.project import Project
from lensfm.interface.scorer import Contribution
from lensfm.interface.trained import TrainedModel
from lensfm.models.store import INDEX, load_model
from lensfm.serving.arguments import as_table, column_ids
from lensfm.serving.current import current_model, default_model
from lensfm.serving.service import Request, Service
from lensfm.topn.lists import similar_items

if TYPE_CHECKING:
    from lensfm.data.tables import Table

REASONS = 3  # of the largest contributions to a score, that `--explain` shows


@contextmanager
def printing_notes() -> Iterator[list[Note]]:
    """Yield a list for notes, and print them at the end, also after an error."""
    notes: list[Note] = []
    try:
        yield notes
    finally:
        for note in dict.fromkeys(notes):
            logging.getLogger("lensfm").info("%s", note.text)


def open_model(name: str | None, section: str) -> tuple[TrainedModel, Project | None]:
    """Open a saved model's folder, or else the current model of that name in the project."""
    if name and Path(name, INDEX).is_file():
        return load_model(Path(name)), None
    project = Project.find()
    with printing_notes() as notes:
        return current_model(
            project, name or default_model(project, section, notes), notes
        ), project


def read_file(
    path: Path, columns: tuple[str, ...], model: TrainedModel, notes: list[Note]
) -> "Table":
    """Read a file that a command was given. Without a header, it has these columns."""
    from lensfm.data.descriptor import Layout
    from lensfm.data.files import read_table
    from lensfm.data.headers import ratings_header

    roles = {role: name for role, name in model.reading.roles.items() if name}
    table = read_table(path, ratings_header(path, columns, roles, list(model.contexts)), Layout())
    notes += map(Note, table.notes)
    if not len(table):
        raise LensfmError(f"{path} has no rows of data")
    return as_table(table, str(path), model)


def read_users(paths: list[Path], model: TrainedModel, notes: list[Note]) -> list[str]:
    tables = (read_file(path, ("user",), model, notes) for path in paths)
    return list(dict.fromkeys(each for table in tables for each in column_ids(table, "user")))


def parse_context(settings: list[str]) -> dict[str, str]:
    context: dict[str, str] = {}
    for setting in settings:
        name, sign, value = setting.partition("=")
        if not sign or name in context:
            raise LensfmError(
                f"--context is {setting!r}: should be like device=phone, once for each name"
            )
        context[name] = value
    return context


def _reason(term: Contribution) -> str:
    speaks_for_itself = term.group in ("history", "item", "other", "trend", "repeat")
    name = term.feature if speaks_for_itself else f"{term.group}={term.feature}"
    return f"{name} ({term.value:+.2g})"


def list_batches(
    service: Service, request: Request, layout: list[str], notes: list[Note]
) -> Iterator[Batch]:
    """Yield the lists in batches, with the columns that `layout` names."""
    asked, items = service.ask(request, notes), service.model.items
    for batch in service.lists(request, asked, notes):
        columns = {
            "user": Labelled(batch.query, request.users),
            "rank": batch.rank,
            "item": Labelled(batch.item, items.ids),
            "title": Labelled(batch.item, items.titles),
            "score": batch.score,
        }
        if "because" in layout:
            terms = map(asked.contributions, batch.query.tolist(), batch.item.tolist())
            reasons = ["; ".join(map(_reason, each[:REASONS])) for each in terms]
            columns["because"] = Labelled(np.arange(len(reasons)), reasons)
        yield {name: columns[name] for name in layout}


def similar(service: Service, item: str, k: int, notes: list[Note]) -> Batch:
    row, items = service.lookup.find(item), service.model.items
    notes.append(Note(f"items like {items.label(row)!r} (id {items.ids[row]!r})"))
    rows, scores = similar_items(service.model, row, k)
    return {
        "rank": np.arange(1, len(rows) + 1),
        "item": Labelled(rows, items.ids),
        "title": Labelled(rows, items.titles),
        "score": scores,
    }


def predictions(service: Service, path: Path, notes: list[Note]) -> Batch:
    model = service.model
    table = read_file(path, ("user", "item", "timestamp"), model, notes)
    try:
        values, std = service.predict(table, True, None, notes)
    except Unsupported:
        values, std = service.predict(table, False, None, notes)
    ids = {s: column_ids(table, s) for s in ("user", "item") if s not in model.reading.absent}
    columns: dict[str, Any] = {side: np.array(own, object) for side, own in ids.items()}
    if "item" in ids:
        columns["title"] = Labelled(model.items.rows_of(ids["item"]), [*model.items.titles, None])
    columns["prediction" if model.likelihood else "score"] = values
    return columns if std is None else columns | {"std": std}
