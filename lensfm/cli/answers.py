"""What the serving commands do: read their files, and lay out the answers."""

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
from lensfm.features.entities import Entities
from lensfm.interface.scorer import Contribution
from lensfm.interface.trained import TrainedModel
from lensfm.models.store import INDEX, load_model
from lensfm.serving import by_item
from lensfm.serving.arguments import as_table, column_ids
from lensfm.serving.current import current_model, default_model
from lensfm.serving.service import Request, Service
from lensfm.topn.lists import Recommendations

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


def read_files(
    paths: list[Path] | None, columns: tuple[str, ...], model: TrainedModel, notes: list[Note]
) -> list["Table"]:
    return [read_file(path, columns, model, notes) for path in paths or ()]


def read_users(paths: list[Path], model: TrainedModel, notes: list[Note]) -> list[str]:
    tables = read_files(paths, ("user",), model, notes)
    return list(dict.fromkeys(each for table in tables for each in column_ids(table, "user")))


def parse_pairs(option: str, example: str, settings: list[str] | None) -> dict[str, str]:
    """Read the values of an option that takes NAME=VALUE."""
    pairs: dict[str, str] = {}
    for setting in settings or ():
        name, sign, value = setting.partition("=")
        if not sign or name in pairs:
            cause = f"should be like {example}, once for each name"
            raise LensfmError(f"{option} is {setting!r}: {cause}")
        pairs[name] = value
    return pairs


def _columns(batch: Recommendations, items: Entities) -> dict[str, Any]:
    return {
        "rank": batch.rank,
        "item": Labelled(batch.item, items.ids),
        "title": Labelled(batch.item, items.titles),
        "score": batch.score,
    }


def _reason(term: Contribution) -> str:
    speaks_for_itself = term.group in ("history", "item", "other", "trend", "repeat", "field")
    name = term.feature if speaks_for_itself else f"{term.group}={term.feature}"
    return f"{name} ({term.value:+.2g})"


def _reasons(terms: list[Contribution]) -> str:
    """Name the largest terms. The remainder, which is much the same for all items, comes last."""
    ordered = sorted(terms, key=lambda term: term.group == "other")
    return "; ".join(map(_reason, ordered[:REASONS]))


def list_batches(
    service: Service, request: Request, layout: list[str], notes: list[Note]
) -> Iterator[Batch]:
    """Yield the lists in batches, with the columns that `layout` names."""
    asked, items = service.ask(request, notes), service.model.items
    for batch in service.lists(request, asked, notes):
        columns = {"user": Labelled(batch.query, request.users)} | _columns(batch, items)
        if "because" in layout:
            terms = map(asked.contributions, batch.query.tolist(), batch.item.tolist())
            reasons = list(map(_reasons, terms))
            columns["because"] = Labelled(np.arange(len(reasons)), reasons)
        yield {name: columns[name] for name in layout}


def similar_batches(
    service: Service,
    names: list[str] | None,
    request: Request,
    layout: list[str],
    notes: list[Note],
) -> Iterator[Batch]:
    """Yield the items most like each of these, or of all, with the columns that `layout` names."""
    rows, items = by_item.find_items(service, names), service.model.items
    if len(rows) == 1:
        notes.append(Note(f"items like {items.label(rows[0])!r} (id {items.ids[rows[0]]!r})"))
    for batch in by_item.similar_lists(service, rows, request, notes):
        columns = {"similar_to": Labelled(rows[batch.query], items.ids)} | _columns(batch, items)
        yield {name: columns[name] for name in layout}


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
