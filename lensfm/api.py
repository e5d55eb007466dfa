"""The Python interface: DataFrames in, a model out."""

import logging
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np
import pandas as pd

from lensfm import ranking
from lensfm.core.arrays import UNKNOWN, Array, Ratings
from lensfm.core.errors import LensfmError, blame, suggest
from lensfm.core.limits import check_memory
from lensfm.datasets.attributes import read_attributes
from lensfm.datasets.descriptor import Descriptor
from lensfm.datasets.tables import Column, as_text, from_frame, to_arrow
from lensfm.datasets.validate import build_dataset
from lensfm.datasets.values import are_integers, read_ids
from lensfm.features.attributes import Entities
from lensfm.features.encoded import encode
from lensfm.model import scoring
from lensfm.model.fitted import Fitted
from lensfm.model.store import load_model, save_model
from lensfm.serving.queries import like_training, read_new_ratings, read_pairs


def fit(
    ratings: pd.DataFrame,
    items: pd.DataFrame | None = None,
    users: pd.DataFrame | None = None,
    *,
    scale: tuple[float, float] | None = None,
    split: dict[str, Any] | None = None,
    **entry: Any,
) -> "Model":
    """Fit one model on all of `ratings`. `entry` is as under `models:` in params.yaml.

    `scale` is what predictions are clipped to, by default the range of the ratings. `split`, as
    in params.yaml, says how validation rows are carved for early stopping.
    """
    from lensfm.solvers import parse_entry
    from lensfm.solvers.training import train
    from lensfm.splits import Split

    solver = parse_entry(entry)
    with blame("split"):
        carving = Split.parse(split)
    dataset = build_dataset(
        from_frame(ratings, "ratings"),
        None if items is None else from_frame(items, "items"),
        None if users is None else from_frame(users, "users"),
        Descriptor.parse({"scale": scale}),
    )
    for note in dataset.notes:
        logging.getLogger(__name__).info(note)
    if dataset.repeated_pairs:
        warnings.warn(dataset.notes[-1], stacklevel=2)
    return Model(train(encode(dataset).select(), solver, carving))


def load(path: str | Path) -> "Model":
    return Model(load_model(Path(path)))


def _encode(
    known: Entities, side: str, columns: dict[str, list[Any]], integer_ids: bool
) -> Entities:
    """Newcomers in the model's columns. One that is not described keeps what the model knows."""
    names = [attribute.name for attribute in known.attributes]
    if strange := sorted(columns.keys() - {side, "title", *names}):
        hint = f"; {suggest(strange[0], names)}" if names else ""
        warnings.warn(f"the model has no {side} attribute {strange[0]!r}{hint}", stacklevel=3)
    new = known.encode(side, columns, integer_ids)
    rows = known.rows_of(new.ids)
    rows = np.where(new.described | (rows == UNKNOWN), len(known) + np.arange(len(new)), rows)
    return known.joined(new).take(rows)


class Model:
    """A fitted model. It never changes: `fold_in` and `with_items` return another."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted
        self._users, self._items = fitted.users.entities, fitted.items.entities
        self._item_ids: pd.Index | None = None

    def __repr__(self) -> str:
        solver, rank = self.settings["solver"], self._fitted.rank
        return f"<Model {solver}, rank {rank}, {len(self._users)} users, {len(self._items)} items>"

    @property
    def settings(self) -> dict[str, Any]:
        """The entry that it was fitted with, defaults included."""
        return dict(self._fitted.training["settings"])

    @property
    def curve(self) -> pd.DataFrame:
        """RMSE by epoch, on the training rows and on any validation rows."""
        return pd.DataFrame(self._fitted.training["curve"])

    @property
    def items(self) -> pd.Index:
        """The catalogue: every item that was rated in training or listed in the items table."""
        if self._item_ids is None:
            ids = self._items.ids
            self._item_ids = pd.Index(list(map(int, ids)) if self._items.integer_ids else ids)
        return self._item_ids.rename("item")

    @overload
    def predict(self, pairs: pd.DataFrame, return_std: Literal[False] = False) -> Array: ...
    @overload
    def predict(self, pairs: pd.DataFrame, return_std: Literal[True]) -> tuple[Array, Array]: ...
    def predict(self, pairs: pd.DataFrame, return_std: bool = False) -> Any:
        """The rating for each row of user, item and optionally timestamp, clipped to the scale."""
        rows = read_pairs(from_frame(pairs, "pairs"), self._users, self._items, Descriptor())
        query = self._fitted, rows.user, rows.item, rows.timestamp
        if return_std:
            scores, std = scoring.score_with_std(*query)
            return scoring.clip(self._fitted, scores), std
        return scoring.clip(self._fitted, scoring.score(*query))

    def recommend(self, users: Any, k: int = 10) -> pd.DataFrame:
        """Each user's best k items among those not rated, as user, item, score and rank."""
        given, rows = self._user_rows(users)
        if (new := ranking.is_new(self._fitted, rows)).any():
            warnings.warn(
                f"{new.sum():,} of the users, such as {as_text(given[new][0])!r}, have no ratings "
                "in the model, so they get the most rated items",
                stacklevel=2,
            )
        owner, item, score, rank = ranking.top_items(self._fitted, rows, k)
        columns = {"user": given.take(owner), "item": self.items.take(item), "score": score}
        return pd.DataFrame(columns | {"rank": rank}, copy=False)

    def scores(self, users: Any) -> pd.DataFrame:
        """Unclipped, with a row for each of these users and a column for every item."""
        given, rows = self._user_rows(users)
        check_memory(4 * len(rows) * len(self._items), "this matrix", "ask for fewer users")
        matrix = ranking.score_matrix(self._fitted, rows)
        return pd.DataFrame(matrix, given.rename("user"), self.items, copy=False)

    def similar(self, item: Any, k: int = 10) -> pd.DataFrame:
        """The k items most like this one, as item, score (a cosine) and rank."""
        (row,) = self._items.rows_of([as_text(item)])
        if row == UNKNOWN:
            raise LensfmError(f"the model has no item {item!r}")
        rows, cosines = ranking.similar_items(self._fitted, row, k)
        ranks = np.arange(1, len(rows) + 1)
        return pd.DataFrame({"item": self.items.take(rows), "score": cosines, "rank": ranks})

    def fold_in(self, ratings: pd.DataFrame, users: pd.DataFrame | None = None) -> "Model":
        """A model that also has the users of these ratings. One that it had is replaced."""
        from lensfm.serving.newcomers import add_users

        table = from_frame(ratings, "ratings")
        read_new_ratings(table, self._fitted.scale)
        described = None if users is None else from_frame(users, "users")
        dataset = build_dataset(table, None, described, like_training(self._users))
        rated, user = np.unique(dataset.ratings.user, return_inverse=True)
        newcomers = _encode(self._users, "user", dataset.users, "user" in dataset.integer_ids).take(
            rated
        )
        item = self._items.rows_of(dataset.items["item"])[dataset.ratings.item]
        if (item == UNKNOWN).all():
            raise LensfmError("the model knows none of the rated items")
        if unknown := (item == UNKNOWN).sum():
            warnings.warn(f"{unknown:,} ratings are of items that the model lacks", stacklevel=2)
        rows = Ratings(
            user.astype(np.int32), item, dataset.ratings.value, dataset.ratings.timestamp
        )
        return Model(add_users(self._fitted, newcomers, rows))

    def with_items(self, items: pd.DataFrame) -> "Model":
        """A model that also has these unrated items, scored from their attributes."""
        from lensfm.serving.newcomers import add_items

        columns = read_attributes(
            from_frame(items, "items"), "item", like_training(self._items), []
        )
        newcomers = _encode(self._items, "item", columns, are_integers(columns["item"]))
        return Model(add_items(self._fitted, newcomers))

    def save(self, path: str | Path) -> None:
        """As a folder. It replaces an earlier model there, and nothing else."""
        save_model(self._fitted, Path(path))

    def _user_rows(self, users: Any) -> tuple[pd.Index, Array]:
        several = isinstance(users, Iterable) and not isinstance(users, str | bytes)
        given = pd.Index(list(users) if isinstance(users, set) else users if several else [users])
        codes, ids = read_ids(Column("user", to_arrow(given), lambda row: f"users[{row}]"))
        return given, self._users.rows_of(ids).take(codes)
