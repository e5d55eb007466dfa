"""A trained model as users call it, by ids and titles. The command line goes through it too.

pandas and the table readers are imported only by the methods that need them, since their import
takes longer than a recommendation does.
"""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array
from lensfm.core.limits import check_memory
from lensfm.core.threads import parallel_map, serial_blas
from lensfm.data.ids import are_integers, as_id
from lensfm.features.encoded import EncodedDataset
from lensfm.models.base import Contribution, query_batches
from lensfm.models.store import save_model
from lensfm.models.trained import TrainedModel
from lensfm.serving import requests
from lensfm.serving.lookup import Conditions, ItemLookup
from lensfm.topn.lists import Recommendations, recommend, similar_items
from lensfm.topn.ranking import Candidates, item_scores

if TYPE_CHECKING:
    import pandas as pd

    from lensfm.data.tables import Table


class Model:
    """A fitted model. It never changes: `fold_in` and `with_items` return another."""

    def __init__(self, trained: TrainedModel) -> None:
        self.trained = trained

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
        """The training and any validation metric by epoch: RMSE, or NDCG if it only ranks."""
        import pandas as pd

        return pd.DataFrame(self.trained.training["curve"])

    @cached_property
    def users(self) -> "pd.Index":
        """Every user who has training rows or is listed in the users table."""
        return requests.as_index(self.trained.users, "user")

    @cached_property
    def items(self) -> "pd.Index":
        """The catalogue: every item that has training rows or is listed in the items table."""
        return requests.as_index(self.trained.items, "item")

    @cached_property
    def lookup(self) -> ItemLookup:
        return ItemLookup(self.trained.items, self.trained.item_counts)

    @overload
    def predict(
        self,
        pairs: "pd.DataFrame | Table",
        return_std: Literal[False] = False,
        date_format: str | None = None,
    ) -> Array: ...
    @overload
    def predict(
        self,
        pairs: "pd.DataFrame | Table",
        return_std: Literal[True],
        date_format: str | None = None,
    ) -> tuple[Array, Array]: ...
    def predict(
        self,
        pairs: "pd.DataFrame | Table",
        return_std: bool = False,
        date_format: str | None = None,
    ) -> Any:
        """Return the rating of each row of user and item, and optionally timestamp and context."""
        from lensfm.data.tables import from_frame
        from lensfm.serving.inputs import read_pairs

        model = self.trained
        asked = model.pairs(read_pairs(from_frame(pairs, "pairs"), model, date_format))
        if return_std:
            scores, std = model.scorer.predict_with_std(asked)
            return model.clip(scores), std
        return model.clip(model.scorer.predict(asked))

    def recommend(
        self,
        users: Any,
        k: int = 10,
        items: Any = None,
        exclude: Any = None,
        *,
        where: Conditions | None = None,
        context: Mapping[str, Any] | None = None,
        repeats: bool = False,
    ) -> "pd.DataFrame":
        """Return each user's best k items, as user, item, score and rank.

        `items` are the only candidates, and `where` chooses candidates by attribute. `exclude` is
        items, or a DataFrame of (user, item) pairs. `repeats` allows the user's own items.
        """
        import pandas as pd

        given = requests.as_user_index(users)
        batches = self.lists(
            given, k, items, exclude, where=where, context=context, repeats=repeats
        )
        query, item, score, rank, _ = map(np.concatenate, zip(*batches, strict=True))
        columns = {"user": given.take(query), "item": self.items.take(item), "score": score}
        return pd.DataFrame(columns | {"rank": rank}, copy=False)

    def lists(
        self,
        users: Iterable[Any],
        k: int = 10,
        items: Any = None,
        exclude: Any = None,
        *,
        where: Conditions | None = None,
        context: Mapping[str, Any] | None = None,
        repeats: bool = False,
        also_seen: EncodedDataset | None = None,
    ) -> Iterator[Recommendations]:
        """Do `recommend` in batches of bounded size, with users and items as positions and rows.

        `also_seen` is a dataset whose rows count as seen, though the model may lack them.
        """
        model, ids = self.trained, requests.as_ids(users, "users")
        queries = requests.queries_of(model, ids, context)
        allowed = requests.allowed_items(self.lookup, items, exclude, where)
        excluded = requests.excluded_pairs(model, ids, exclude, None if repeats else also_seen)
        fallbacks = []
        for batch in recommend(model, queries, k, Candidates(repeats, allowed, excluded)):
            fallbacks.append(batch.fallbacks)
            yield batch
        if len(found := np.concatenate(fallbacks)):
            who = (
                f"{len(found):,} of the users, such as {ids[found[0]]!r},"
                if len(ids) > 1
                else f"user {ids[0]!r}"
            )
            is_unknown = (queries.user[found] == UNKNOWN).all()
            cause = f"does not know {who}" if is_unknown else f"knows of nothing that {who} liked"
            warnings.warn(
                f"the model {cause.rstrip(',')}, so they get the most rated items", stacklevel=3
            )

    def scores(self, users: Any, context: Mapping[str, Any] | None = None) -> "pd.DataFrame":
        """Return unclipped scores, with a row for each user and a column for every item."""
        import pandas as pd

        given, n_items = requests.as_user_index(users), len(self.trained.items)
        queries = requests.queries_of(self.trained, requests.as_ids(given, "users"), context)
        check_memory(4 * len(given) * n_items, "this matrix", "ask for fewer users")
        matrix = np.empty((len(given), n_items), np.float32)

        def fill(part: slice) -> None:
            matrix[part] = item_scores(self.trained, queries.take(part))

        with serial_blas():
            parallel_map(fill, query_batches(len(given), n_items))
        return pd.DataFrame(matrix, given.rename("user"), self.items, copy=False)

    def similar(self, item: Any, k: int = 10) -> "pd.DataFrame":
        """Return the k items most like the one of this id or title, as item, score and rank."""
        import pandas as pd

        rows, scores = similar_items(self.trained, self.lookup.find(item), k)
        ranks = np.arange(1, len(rows) + 1)
        return pd.DataFrame({"item": self.items.take(rows), "score": scores, "rank": ranks})

    def explain(
        self, user: Any, item: Any, context: Mapping[str, Any] | None = None
    ) -> "pd.DataFrame":
        """Return the terms that sum to an item's score, as group, feature and contribution."""
        import pandas as pd

        terms = self.contributions(user, self.lookup.find(item), context)
        return pd.DataFrame(terms, columns=["group", "feature", "contribution"])

    def contributions(
        self, user: Any, item_row: int, context: Mapping[str, Any] | None
    ) -> list[Contribution]:
        """Do `explain` for a row of the items. The largest term comes first."""
        model = self.trained
        query = requests.queries_of(model, [as_id(user)], context)
        if not model.scorer.can_personalize(query)[0]:
            return [Contribution("item", "popularity", float(model.popularity[item_row]))]
        totals: dict[tuple[str, str], float] = defaultdict(float)
        for group, feature, value in model.scorer.explain(query, item_row):
            totals[group, feature] += float(value)
        terms = [Contribution(*key, value) for key, value in totals.items() if value]
        return sorted(terms, key=lambda term: -term.value)

    def fold_in(
        self, ratings: Any, users: "pd.DataFrame | None" = None, *, user: Any = None
    ) -> "Model":
        """Return a model that also has the users of these ratings. One that it had is replaced.

        With `user`, the ratings are that one person's, and need no user column. They may then be a
        list of items, which count as liked.
        """
        from lensfm.data.tables import from_frame
        from lensfm.serving.inputs import read_entities
        from lensfm.serving.new_ratings import read_new_ratings

        model = self.trained
        table = (
            requests.as_item_table(ratings)
            if isinstance(ratings, list | tuple | set)
            else from_frame(ratings, "ratings")
        )
        ids, rows = read_new_ratings(
            table, model, self.lookup, None if user is None else as_id(user)
        )
        new = model.users.encode(
            "user", {"user": ids}, model.users.integer_ids and are_integers(ids)
        )
        if users is not None:
            described = read_entities(from_frame(users, "users"), "user", model.users)
            new = new.update(described)[0].take(np.arange(len(ids)))
        return Model(model.fold_in(new, rows))

    def with_items(self, items: "pd.DataFrame") -> "Model":
        """Return a model that also has these unrated items, scored from their attributes."""
        from lensfm.data.tables import from_frame
        from lensfm.serving.inputs import read_entities

        new = read_entities(from_frame(items, "items"), "item", self.trained.items)
        return Model(self.trained.with_items(new))

    def save(self, path: str | Path) -> None:
        """Save the model as a folder. It replaces an earlier model there, and nothing else."""
        save_model(self.trained, Path(path))
