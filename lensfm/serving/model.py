"""A trained model as Python's users call it, with DataFrames in and out."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.errors import LensfmError
from lensfm.core.limits import check_memory
from lensfm.core.notes import warning_of_notes
from lensfm.core.threads import parallel_map, serial_blas
from lensfm.data.ids import are_integers, as_id
from lensfm.interface.scorer import query_batches
from lensfm.interface.trained import TrainedModel
from lensfm.models.store import save_model
from lensfm.serving import by_item
from lensfm.serving.arguments import as_ids, as_list, as_table, is_table
from lensfm.serving.lookup import Conditions
from lensfm.serving.service import VISITOR, Request, Service
from lensfm.topn.lists import Recommendations
from lensfm.topn.ranking import item_scores

if TYPE_CHECKING:
    import pandas as pd


class Model:
    """A fitted model. It never changes: `fold_in` and `with_items` return another."""

    def __init__(self, trained: TrainedModel) -> None:
        self.trained, self._service = trained, Service(trained)

    def __repr__(self) -> str:
        users, items = len(self.trained.users), len(self.trained.items)
        return f"<Model {self.settings['solver']}, {users} users, {items} items>"

    @property
    def settings(self) -> dict[str, Any]:
        """The entry that it was fitted with, defaults included."""
        return dict(self.trained.training["settings"])

    @property
    def chosen(self) -> dict[str, Any]:
        """The settings that the fit chose for this data, such as those that were `auto`."""
        return dict(self.trained.training.get("chosen", {}))

    @property
    def curve(self) -> "pd.DataFrame":
        """The training and any validation metric by epoch: RMSE, say, or NDCG if it only ranks."""
        import pandas as pd

        return pd.DataFrame(self.trained.training["curve"])

    @cached_property
    def users(self) -> "pd.Index":
        """Every user who has rows or is listed in the users table."""
        return _as_index(self._service.user_ids, self.trained.users.integer_ids, "user")

    @cached_property
    def items(self) -> "pd.Index":
        """The catalogue: every item that has training rows or is listed in the items table."""
        return _as_index(self.trained.items.ids, self.trained.items.integer_ids, "item")

    @overload
    def predict(
        self,
        pairs: "pd.DataFrame",
        return_std: Literal[False] = False,
        date_format: str | None = None,
    ) -> Array: ...
    @overload
    def predict(
        self,
        pairs: "pd.DataFrame",
        return_std: Literal[True],
        date_format: str | None = None,
    ) -> tuple[Array, Array]: ...
    def predict(
        self,
        pairs: "pd.DataFrame",
        return_std: bool = False,
        date_format: str | None = None,
    ) -> Any:
        """Predict each row of user and item, and optionally timestamp and context."""
        with warning_of_notes() as notes:
            predictions, std = self._service.predict(pairs, return_std, date_format, notes)
        return (predictions, std) if return_std else predictions

    def recommend(
        self,
        users: Any = None,
        k: int = 10,
        items: Any = None,
        exclude: Any = None,
        *,
        history: Any = None,
        attributes: Mapping[str, Any] | None = None,
        where: Conditions | None = None,
        context: Mapping[str, Any] | None = None,
        repeats: bool | None = None,
        max_repeats: int | None = None,
        max_per: Mapping[str, int] | None = None,
        titles: bool = False,
    ) -> "pd.DataFrame":
        """Return each user's best k items, as user, item, score and rank.

        A visitor is given by their `history`, as items or a table of ratings, and `attributes`.
        `items` are the only candidates, and `where` chooses candidates by attribute. `exclude` is
        items, or a DataFrame of (user, item) pairs. `repeats` allows the user's own items; by
        default it is as in the fit. `max_repeats` allows so many of them in a list, and
        `max_per` so many items for each value of an attribute. `titles` adds a column of those.
        """

        has_users = "user" not in self.trained.reading.absent
        if has_users and users is None and history is None and not attributes:
            raise LensfmError("give `users`, or a visitor's `history`")
        given = self._visitor if users is None else self._as_users(users)
        request = Request(
            users=as_ids(given, "users"),
            k=k,
            history=_none_or_one(history),
            attributes=attributes,
            items=_none_or_one(items),
            exclude=_none_or_one(exclude),
            where=where,
            context=context,
            repeats=repeats,
            max_repeats=max_repeats,
            max_per=max_per,
        )
        with warning_of_notes() as notes:
            batches = list(self._service.lists(request, self._service.ask(request, notes), notes))
        return self._as_frame("user", given, batches, titles)

    def _as_frame(
        self, name: str, owners: "pd.Index", batches: list[Recommendations], titles: bool
    ) -> "pd.DataFrame":
        """Join batches of lists, with each list's owner in a first column of this name."""
        import pandas as pd

        query, item, score, rank, _ = map(np.concatenate, zip(*batches, strict=True))
        columns = {name: owners.array.take(query), "item": self.items.array.take(item)}
        columns |= {"score": score, "rank": rank}
        if titles:
            columns["title"] = [self.trained.items.titles[row] for row in item.tolist()]
        return pd.DataFrame(columns, copy=False)

    @cached_property
    def _visitor(self) -> "pd.Index":
        return self._as_users(VISITOR)

    def _as_users(self, users: Any) -> "pd.Index":
        """Return one user, several, or a table's, as an index with the ids as they were given."""
        import pandas as pd

        if not is_table(users):
            return pd.Index(as_list(users))
        from lensfm.data.attributes import find_key

        column = find_key(as_table(users, "users", self.trained), "user")
        return pd.Index(column.values.to_pylist()).unique()

    def scores(self, users: Any, context: Mapping[str, Any] | None = None) -> "pd.DataFrame":
        """Return unclipped scores, with a row for each user and a column for every item."""
        import pandas as pd

        given, n_items = self._as_users(users), len(self.trained.items)
        asked = self._service.ask(Request(users=as_ids(given, "users"), context=context), [])
        check_memory(4 * len(given) * n_items, "this matrix", "ask for fewer users")
        matrix = np.empty((len(given), n_items), np.float32)

        def fill(part: slice) -> None:
            matrix[part] = item_scores(asked.model, asked.queries.take(part))

        with serial_blas():
            parallel_map(fill, query_batches(len(given), n_items))
        return pd.DataFrame(matrix, given.rename("user"), self.items, copy=False)

    def similar(
        self,
        item: Any = None,
        k: int = 10,
        items: Any = None,
        exclude: Any = None,
        *,
        where: Conditions | None = None,
        max_per: Mapping[str, int] | None = None,
        titles: bool = False,
    ) -> "pd.DataFrame":
        """Return the k items most like the one of this id or title, as item, score and rank.

        For a list of items, or by default for all, a first column `similar_to` says which list a
        row is in. The other arguments are those of `recommend`.
        """

        rows = by_item.find_items(self._service, None if item is None else list(as_list(item)))
        request = Request(
            users=[],
            k=k,
            items=_none_or_one(items),
            exclude=_none_or_one(exclude),
            where=where,
            max_per=max_per,
        )
        with warning_of_notes() as notes:
            batches = list(by_item.similar_lists(self._service, rows, request, notes))
        lists = self._as_frame("similar_to", self.items.take(rows), batches, titles)
        return lists.drop(columns="similar_to") if np.isscalar(item) else lists

    def audience(
        self,
        item: Any,
        k: int = 10,
        *,
        context: Mapping[str, Any] | None = None,
        repeats: bool | None = None,
    ) -> "pd.DataFrame":
        """Return the k users with the highest scores for an item, as user, score and rank."""
        import pandas as pd

        row = self._service.lookup.find(item)
        ids, scores = by_item.audience(self._service, row, k, context, repeats)
        users = _as_index(ids, self.trained.users.integer_ids, "user")
        return pd.DataFrame({"user": users, "score": scores, "rank": np.arange(len(ids)) + 1})

    def vectors(self) -> tuple["pd.DataFrame", "pd.DataFrame"]:
        """Return the users' and the items' vectors by id. Their inner products are the scores."""
        import pandas as pd

        users, items = by_item.vectors(self.trained)
        return pd.DataFrame(users, self.users[: len(users)]), pd.DataFrame(items, self.items)

    def explain(
        self, user: Any, item: Any, context: Mapping[str, Any] | None = None
    ) -> "pd.DataFrame":
        """Return the terms that sum to an item's score, as group, feature and contribution."""
        import pandas as pd

        asked = self._service.ask(Request(users=[as_id(user)], context=context), [])
        terms = asked.contributions(0, self._service.lookup.find(item))
        return pd.DataFrame(terms, columns=["group", "feature", "contribution"])

    def fold_in(
        self, ratings: Any = None, users: "pd.DataFrame | None" = None, *, user: Any = None
    ) -> "Model":
        """Return a model that also has the users of these ratings. One that it had is replaced.

        With `user`, the ratings are that one person's, and need no user column. They may then be a
        list of items, which count as liked. `users` has attributes, and needs no ratings.
        """
        if ratings is None and users is None:
            raise LensfmError("give `ratings`, or a table of `users`")
        with warning_of_notes() as notes:
            folded = self._service.fold_in(
                ratings, users, None if user is None else as_id(user), notes
            )
        return Model(folded)

    def with_items(self, items: "pd.DataFrame") -> "Model":
        """Return a model that also has these unrated items, scored from their attributes."""
        from lensfm.serving.inputs import read_entities

        with warning_of_notes() as notes:
            new = read_entities(as_table(items, "items", self.trained), "item", self.trained, notes)
            extended = self.trained.with_items(new)
        return Model(extended)

    def save(self, path: str | Path) -> None:
        """Save the model as a folder. It replaces an earlier model there, and nothing else."""
        save_model(self.trained, Path(path))


def _none_or_one(value: Any) -> list[Any]:
    return [] if value is None else [value]


def _as_index(ids: list[str], as_integers: bool, name: str) -> "pd.Index":
    import pandas as pd

    return pd.Index(list(map(int, ids)) if as_integers and are_integers(ids) else ids, name=name)
