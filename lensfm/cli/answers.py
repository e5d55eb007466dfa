"""What `recommend`, `similar` and `predict` print, as columns."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lensfm import ranking
from lensfm.core.arrays import UNKNOWN, Array, Lists, Ratings
from lensfm.core.command import without_pandas
from lensfm.core.errors import LensfmError, blame
from lensfm.core.project import FEATURES, MODELS, Project
from lensfm.core.settings import Settings, as_numbers
from lensfm.features.encoded import load_features
from lensfm.model import scoring
from lensfm.model.fitted import Fitted
from lensfm.model.store import INDEX, load_model
from lensfm.serving.titles import Titles

if TYPE_CHECKING:
    from lensfm.datasets.tables import Table

log = logging.getLogger(__name__)

Columns = dict[str, list[Any]]


class Serving(Settings):
    """`recommend:` or `predict:` in params.yaml."""

    model: str


def open_model(name: str | None, section: str = "recommend") -> tuple[Fitted, Project | None]:
    """The model, and its project unless it was given as a folder."""
    if name and Path(name, INDEX).is_file():
        return load_model(Path(name)), None
    project = Project.find()
    name = name or project.section(section, Serving).model
    entry, model = as_numbers(project.entry(name)), load_model(project.root / MODELS / name)
    if isinstance(entry, dict) and not entry.items() <= model.training["settings"].items():
        log.warning("%s was not fitted with the params in params.yaml; run `dvc repro`", name)
    return model, project


def _listed(model: Fitted, items: Array, scores: Array) -> Columns:
    entities, rows = model.items.entities, items.tolist()
    return {
        "rank": list(range(1, len(rows) + 1)),
        "item": [entities.ids[row] for row in rows],
        "title": [entities.titles[row] for row in rows],
        "score": scores.tolist(),
    }


def for_user(model: Fitted, project: Project | None, user: str, k: int) -> Columns:
    row = model.users.entities.rows_of([user])
    if ranking.is_new(model, row).all():
        log.warning("user %r has no ratings in the model, so these are the most rated items", user)
    rated = model.rated.take(row).members
    if project:  # which knows the test rows too
        features = load_features(project.root / FEATURES)
        own = features.ratings.item[features.ratings.user == features.users.rows_of([user])]
        rated = np.append(rated, model.items.entities.rows_of([features.items.ids[n] for n in own]))
    _, items, scores, _ = ranking.top_items(
        model, row, k, Lists.of([rated[rated != UNKNOWN].tolist()])
    )
    return _listed(model, items, scores)


def _read(path: Path, roles: tuple[str, ...], given: dict[Any, str]) -> "Table":
    from lensfm.datasets.descriptor import Layout
    from lensfm.datasets.files import read_table
    from lensfm.datasets.headers import ratings_header

    with without_pandas():
        table = read_table(path, ratings_header(path, roles, given), Layout())
    for note in table.notes:
        log.warning(note)
    return table


def for_newcomer(model: Fitted, path: Path, k: int) -> Columns:
    from lensfm.datasets.values import read_ids
    from lensfm.serving.newcomers import add_users
    from lensfm.serving.queries import read_new_ratings

    table = _read(path, ("item", "rating"), {})
    if (users := table.find("user")) and len(users.values.unique()) > 1:
        raise LensfmError(f"{path} has the ratings of several users; give one person's")
    by_id, by_title = table.find("item") or table.find("id"), table.find("title")
    column = by_id or by_title or table.require("item")
    titles, rated = Titles(model.items.entities), {}
    values, (codes, names) = read_new_ratings(table, model.scale), read_ids(column)
    for row, code in enumerate(codes):
        try:
            rated[titles.find(names[code], title_first=column is by_title)] = values[row]
        except LensfmError:
            with blame(column.locate(row)):
                raise
    if len(rated) < len(table):
        log.warning("%s rates an item more than once; the last rating is kept", path)
    stars = model.prior.preferences if model.prior else None
    if stars and np.interp(values.max(), stars[0], stars[1]) < 1:
        log.warning("no rating here is high, and this model goes by likes; add some favourites")
    user = model.users.entities.encode("user", {"user": [""]}, False)  # no real id is empty
    items = np.array(list(rated), np.int32)
    model = add_users(
        model, user, Ratings(np.zeros_like(items), items, np.array(list(rated.values())))
    )
    return for_user(model, None, "", k)


def similar(model: Fitted, item: str, k: int) -> Columns:
    row = Titles(model.items.entities).find(item)
    entities = model.items.entities
    log.info("items like %r (id %r)", entities.titles[row] or item, entities.ids[row])
    return _listed(model, *ranking.similar_items(model, row, k))


def predictions(model: Fitted, project: Project | None, path: Path) -> Columns:
    from lensfm.datasets.descriptor import Descriptor, read_descriptor
    from lensfm.datasets.values import read_ids
    from lensfm.serving.queries import read_pairs

    descriptor = read_descriptor(project.source) if project else Descriptor()
    table = _read(path, ("user", "item", "timestamp"), descriptor.columns)
    pairs = read_pairs(table, model.users.entities, model.items.entities, descriptor)
    if unknown := ((pairs.user == UNKNOWN) | (pairs.item == UNKNOWN)).sum():
        log.warning("%d of the pairs have a user or item that the model does not know", unknown)
    columns: Columns = {}
    for side in ("user", "item"):
        codes, ids = read_ids(table.require(side, descriptor.columns.get(side)))
        columns[side] = np.array(ids, object)[codes].tolist()
    columns["title"] = np.array([*model.items.entities.titles, None], object)[pairs.item].tolist()
    query = model, pairs.user, pairs.item, pairs.timestamp
    name = "score" if model.ranks_only else "prediction"
    if model.users.variance is None:
        return columns | {name: scoring.clip(model, scoring.score(*query)).tolist()}
    scores, std = scoring.score_with_std(*query)
    return columns | {name: scoring.clip(model, scores).tolist(), "std": std.tolist()}
