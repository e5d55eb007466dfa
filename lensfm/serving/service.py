"""The one path from a request to its answer. `lensfm.Model` and the commands both take it.

Each method adds what it has to tell to a list of notes, which its caller prints or warns of. pandas
and the table readers are imported only when they are needed, since that takes longer than a list.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array
from lensfm.core.errors import LensfmError, Unsupported
from lensfm.core.notes import Note
from lensfm.data.dataset import ANYONE
from lensfm.data.ids import are_integers
from lensfm.data.interactions import Interactions
from lensfm.data.relevance import relevance_threshold
from lensfm.features.encoded import codes_of
from lensfm.features.entities import Entities
from lensfm.interface.queries import Queries
from lensfm.interface.scorer import Contribution
from lensfm.interface.trained import OtherRows, TrainedModel
from lensfm.serving.arguments import as_ids, as_table, is_table, read_context_values
from lensfm.serving.candidates import UserItems, by_user, read_candidates, read_caps
from lensfm.serving.lookup import Conditions, ItemLookup
from lensfm.topn.lists import Recommendations, recommend
from lensfm.topn.ranking import Candidates

VISITOR = "(you)"


@dataclass(frozen=True, kw_only=True)
class Request:
    """A request for lists. Each of `history`, `items` and `exclude` is some tables or lists."""

    users: list[str]  # with a `history`, the visitor's name
    k: int = 10
    history: Sequence[Any] = ()
    attributes: Mapping[str, Any] | None = None  # of the visitor
    items: Sequence[Any] = ()
    exclude: Sequence[Any] = ()
    where: Conditions | None = None
    context: Mapping[str, Any] | None = None
    repeats: bool | None = None  # by default, as the model was fitted
    max_repeats: int | None = None
    max_per: Mapping[str, Any] | None = None  # the most items for each value of an attribute


@dataclass(frozen=True)
class Asked:
    """A request's queries, and the model that has its users."""

    model: TrainedModel
    queries: Queries

    def contributions(self, position: int, item: int) -> list[Contribution]:
        """Return the terms of one query's score for a row of the items, the largest first."""
        model, query = self.model, self.queries.take(np.array([position]))
        if not model.can_personalize(query)[0]:
            name = ("item", "popularity") if model.trending is None else ("trend", "trending")
            return [Contribution(*name, float(model.fallback[item]))]
        totals: dict[tuple[str, str], float] = defaultdict(float)
        for group, feature, value in model.scorer.explain(query, item):
            totals[group, feature] += float(value)
        terms = [Contribution(*key, value) for key, value in totals.items() if value]
        return sorted(terms, key=lambda term: -term.value)


class Service:
    """Answers requests by ids and titles from one trained model. It is safe in threads."""

    def __init__(self, model: TrainedModel) -> None:
        self.model = model

    @cached_property
    def lookup(self) -> ItemLookup:
        return ItemLookup(self.model.items, self.model.item_counts)

    @cached_property
    def user_ids(self) -> list[str]:
        """Every user that the model has, or has rows of."""
        others = self.model.other_rows
        return list(dict.fromkeys([*self.model.users.ids, *(others.user_ids if others else ())]))

    @cached_property
    def liked(self) -> float:
        """The value of an item that is given without one."""
        model, trained = self.model, self.model.index.histories.values[:1_000_000]
        if model.reading.is_of_impressions:
            return 1.0
        if model.protocol.min_rating is not None:
            return model.protocol.min_rating
        return float(
            np.median(trained) if model.is_log else relevance_threshold(trained, model.scale)
        )

    def ask(self, request: Request, notes: list[Note]) -> Asked:
        """Make a request's queries, from the model's own users or from a visitor's history."""
        if "item" in self.model.reading.absent:
            raise LensfmError("this model's data had no item column, so it has nothing to list")
        if request.history or request.attributes:
            if len(request.users) != 1:
                raise LensfmError("a history is that of one user")
            ratings = self._own_ratings(request.history, notes)
            visitor = self._new_users(request.users, _as_row(request), notes)
            model = self.model.for_visitors(visitor, self._as_trained(ratings, notes))
            model = replace(model, other_rows=None, baskets=[])
            model = _having_seen(
                model, request.users, ratings, not any(map(is_table, request.history))
            )
        else:
            model = self.with_unfitted_users(request.users)
        context = read_context_values(model, request.context, len(request.users))
        ids = [ANYONE] * len(request.users) if "user" in model.reading.absent else request.users
        return Asked(model, model.queries(model.users.rows_of(ids), context))

    def lists(self, request: Request, asked: Asked, notes: list[Note]) -> Iterator[Recommendations]:
        """Yield the lists in bounded batches, with users as positions and items as rows."""
        model, ids = asked.model, request.users
        repeats = request.repeats
        if repeats is None:
            repeats = model.protocol.repeats or bool(request.max_repeats)
        if request.max_repeats is not None and request.max_repeats < 0:
            raise LensfmError(f"max_repeats is {request.max_repeats}: should be at least 0")
        allowed, left_out = read_candidates(
            self.model, self.lookup, request.items, request.exclude, request.where, notes
        )
        if (others := model.other_rows) and not repeats:
            left_out.append(UserItems(others.user_ids, others.rows.user, others.rows.item))
        if model.baskets and repeats:
            own = model.index.histories.items.take(model.users.rows_of(model.baskets))
            left_out.append(UserItems(model.baskets, own.entry_rows, own.indices))
        caps = read_caps(model.items, request.max_per)
        candidates = Candidates(repeats, allowed, by_user(left_out, ids), request.max_repeats, caps)
        fallbacks = []
        for batch in recommend(model, asked.queries, request.k, candidates):
            fallbacks.append(batch.fallbacks)
            yield batch._replace(score=model.listed_scores(batch.score))
        notes += _notes_on_users(asked, ids, np.concatenate(fallbacks))

    def predict(
        self, pairs: Any, with_std: bool, date_format: str | None, notes: list[Note]
    ) -> tuple[Array, Array | None]:
        """Return the prediction for each row of a table, and its standard deviation if asked."""
        from lensfm.serving.inputs import read_pairs

        model = self.model
        asked = model.pairs(read_pairs(as_table(pairs, "pairs", model), model, date_format, notes))
        scores, std = (
            model.scorer.predict_with_std(asked)
            if with_std
            else (model.scorer.predict(asked), None)
        )
        return model.predictions(scores), std

    def fold_in(
        self, ratings: Any, users: Any, user: str | None, notes: list[Note]
    ) -> TrainedModel:
        """Return a model that also has the users of these ratings, or the one called `user`."""
        if user is not None:
            ids, rows = [user], self._own_ratings([] if ratings is None else [ratings], notes)
        elif ratings is None or (users is not None and not len(ratings)):
            ids, rows = [], self._own_ratings([], notes)
        else:
            from lensfm.serving.new_ratings import read_users_ratings

            table = as_table(ratings, "ratings", self.model)
            ids, rows = read_users_ratings(table, self.model, self.lookup, self.liked, notes)
        new = self._new_users(ids, users, notes)
        model = self.model.fold_in(new, self._as_trained(rows, notes), with_sessions=user is None)
        return _having_seen(model, new.ids, rows, user is not None and not is_table(ratings))

    def _own_ratings(self, sources: Sequence[Any], notes: list[Note]) -> Interactions:
        """Read one person's tables of ratings, and lists of items that count as liked."""
        parts = [] if sources else [Interactions(*np.zeros((3, 0)))]
        for source in sources:
            if is_table(source):
                from lensfm.serving.new_ratings import read_own_ratings

                table = as_table(source, "ratings", self.model)
                parts.append(read_own_ratings(table, self.model, self.lookup, self.liked, notes))
            else:
                items = self._basket(as_ids(source, "items"), notes)
                parts.append(
                    Interactions(np.zeros_like(items), items, np.full(len(items), self.liked))
                )
        dates = [part.timestamp.max() for part in parts if part.timestamp is not None and len(part)]
        return Interactions.concatenate(
            [part.dated(max(dates)) for part in parts] if dates else parts
        )

    def _basket(self, names: list[str], notes: list[Note]) -> Array:
        """Return the rows of items that are named by id or title, and note which they are."""
        rows, faults = [], []
        for name, row in zip(names, self.model.items.rows_of(names).tolist(), strict=True):
            try:
                rows.append(self.lookup.find(name) if row == UNKNOWN else row)
            except LensfmError as error:
                faults.append(str(error))
        if faults and not rows:
            raise LensfmError(faults[0])
        notes += [Note(f"passed over: {fault}") for fault in faults]
        labels = "; ".join(map(self.model.items.label, rows))
        notes.append(Note(f"the basket: {labels}", is_warning=False))
        return np.array(rows, np.int32)

    def _new_users(self, ids: list[str], table: Any, notes: list[Note]) -> Entities:
        """Encode these users, with their rows of a users table, and that table's unknown users."""
        known = self.model.users
        new = known.encode("user", {"user": ids}, known.integer_ids and are_integers(ids))
        if table is None:
            return new
        from lensfm.serving.inputs import read_entities

        both = new.update(
            read_entities(as_table(table, "users", self.model), "user", self.model, notes)
        )[0]
        is_wanted = (np.arange(len(both)) < len(ids)) | (known.rows_of(both.ids) == UNKNOWN)
        return both.take(np.flatnonzero(is_wanted)) if ids else both

    def _as_trained(self, rows: Interactions, notes: list[Note]) -> Interactions:
        """Treat new rows as training did: keep a pair's latest rating, and apply the filter."""
        model, is_known = self.model, rows.item != UNKNOWN
        if not model.is_log and rows.take(is_known).count_repeats():
            notes.append(
                Note("an item is rated more than once; its last rating is kept", is_warning=False)
            )
            latest = rows.take(is_known).one_per_pair(is_log=False, by_context=True)
            rows = Interactions.concatenate([latest, rows.take(~is_known)])
        if model.protocol.min_rating is not None:
            rows = rows.take(rows.value >= model.protocol.min_rating)
        is_binary = model.is_log and model.scale == (1, 1)
        return replace(rows, value=np.ones(len(rows))) if is_binary else rows

    def with_unfitted_users(self, ids: list[str]) -> TrainedModel:
        """Fold in those of these users who have only rows that the model was not fitted on."""
        model, others = self.model, self.model.other_rows
        if others is None:
            return model
        sizes = np.append(model.index.histories.items.sizes, 0)[model.users.rows_of(ids)]
        unfitted = {each for each, size in zip(ids, sizes.tolist(), strict=True) if not size}
        if wanted := [each for each in others.user_ids if each in unfitted] if unfitted else []:
            user = codes_of(others.user_ids, wanted)[others.rows.user]
            rows = replace(others.rows, user=user).take(user != UNKNOWN)
            with suppress(Unsupported):
                folded = model.fold_in(
                    self._new_users(wanted, None, []), self._as_trained(rows, [])
                )
                folded.scorer.score_items(folded.queries(folded.users.rows_of(wanted[:1])))
                return folded
        return model


def _notes_on_users(asked: Asked, ids: list[str], fallbacks: Array) -> Iterator[Note]:
    """Tell of the users who got the fallback, and of other unknown ones, who may be mistyped."""

    model, is_unknown, are_several = asked.model, asked.queries.row == UNKNOWN, len(ids) > 1

    def who(positions: Array) -> str:
        first = ids[positions[0]]
        if are_several:
            return f"{len(positions):,} of the users, such as {first!r}"
        return f"user {first!r}"

    if len(fallbacks):
        cause = f"knows of nothing that {who(fallbacks)}{',' if are_several else ''} liked"
        if is_unknown[fallbacks].all():
            cause = f"does not know {who(fallbacks)}"
        given = "the most rated items" if model.trending is None else "the trending items"
        yield Note(f"the model {cause}, so they get {given}")
    is_unknown[fallbacks] = False
    if is_unknown.any() and "user" not in model.reading.absent:
        strangers = who(np.flatnonzero(is_unknown))
        yield Note(f"the model does not know {strangers}, so they get its list for a new user")


def _as_row(request: Request) -> Any:
    """Return a visitor's attributes as a users table of one row, or None if they have none."""
    if not request.attributes:
        return None
    import pandas as pd

    return pd.DataFrame([{**request.attributes, "user": request.users[0]}])


def _having_seen(
    model: TrainedModel, ids: list[str], rows: Interactions, is_basket: bool
) -> TrainedModel:
    """Record, in place of what was known of these users, which of their items are never listed."""
    replaced = set(ids)
    baskets = [each for each in model.baskets if each not in replaced] + (ids if is_basket else [])
    others, low = model.other_rows, model.protocol.min_rating
    if low is None and others is None:
        return replace(model, baskets=baskets)
    dropped = rows.take(rows.value < (-np.inf if low is None else low))
    new = OtherRows(ids, Interactions(dropped.user, dropped.item, dropped.value))
    return replace(model, baskets=baskets, other_rows=others.updated(new) if others else new)
