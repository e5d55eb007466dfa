"""EASE (Steck, 2019): a weight for each history item and target item, in closed form."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import Field

from lensfm.core.arrays import UNKNOWN, Array, Csr, positions_of
from lensfm.core.errors import LensfmError
from lensfm.core.limits import check_memory
from lensfm.core.threads import serial_blas
from lensfm.data.interactions import Interactions
from lensfm.data.relevance import interpolate
from lensfm.features.entities import Entities
from lensfm.features.names import Selection, select_features
from lensfm.models.base import Contribution, Recommender, Scorer, TrainingData, predict_by_query
from lensfm.models.queries import Histories, NewUsers, Pairs, Queries
from lensfm.models.tasks import HISTORY_WEIGHTS, TARGET_WEIGHTS, Preferences, Task, tasks_of

NEGLIGIBLE = 1e-3  # a decayed weight at which a history is cut off
# The time is cubic in the items, so past a small catalogue those with very few users are left out.
SMALL_CATALOG = 4000
FEWEST_USERS = 3


class Preset(NamedTuple):
    """The settings for one task, chosen on validation rows of several datasets."""

    ridge: float  # times the root of the number of events
    popularity_power: float  # an item's ridge is in proportion to its popularity to this power
    activity_power: float  # a user's rows are scaled by their number of events to minus this power
    decay: float = 1.0  # of the history, for each event
    ahead: tuple[float, ...] = ()  # the weights of the following items as targets


PRESETS: dict[Task, Preset] = {
    "hidden": Preset(0.8, 0.2, 0.25),
    "next": Preset(0.3, 0.5, 0.0, 0.65, (1.0, 0.3, 0.15)),
    "next_several": Preset(2.0, 0.25, 0.25, 0.9, tuple(0.85**n for n in range(12))),
}


@dataclass(frozen=True, eq=False)
class EaseModel(Scorer):
    """The score of item i is sum_j x_j B_ji, over the items j of the history.

    x_j is the item's preference, times decay^n if n events follow it. Only the largest entries of
    each row of B are kept.
    """

    items: Array  # those of the catalogue that B has a row and a column for
    neighbours: Array  # [rows, kept]: the column of each kept entry
    weights: Array  # [rows, kept], as float16 in units of `unit`
    unit: float
    preferences: list[list[float]]
    decay: float

    def _inputs(self, queries: Queries) -> Histories:
        """Return the histories, with rows of B in place of items and x in place of ratings."""
        history = queries.history if self.decay < 1 else queries.history.distinct()
        decayed = self.decay**history.ages
        row = positions_of(self.items, queries.n_items)[history.items.indices]
        x = interpolate(history.values, self.preferences) * decayed * self.unit
        inputs = Histories(Csr(history.items.indptr, row), x)
        return inputs.keep((row != UNKNOWN) & (decayed >= NEGLIGIBLE))

    @cached_property
    def _float32_weights(self) -> Array:
        return self.weights.astype(np.float32)

    @cached_property
    def _neighbour_items(self) -> Array:
        return self.items.take(self.neighbours)

    def _scores(self, queries: Queries, columns: Array, n_columns: int) -> Array:
        """Return xB as [queries, n_columns], where the kept entries of B are in these `columns`."""
        scores = np.zeros((len(queries), n_columns), np.float32)
        for out, (rows, x) in zip(scores, self._inputs(queries), strict=True):
            terms = self._float32_weights[rows] * x[:, None].astype(np.float32)
            np.add.at(out, columns[rows].ravel().astype(np.intp), terms.ravel())
        return scores

    def score_items(self, queries: Queries) -> Array:
        return self._scores(queries, self._neighbour_items, queries.n_items)

    def predict(self, pairs: Pairs) -> Array:
        column = positions_of(self.items, len(pairs.index.items) + 1)

        def look_up(queries: Queries, query: Array, item: Array) -> Array:
            scores = self._scores(queries, self.neighbours, len(self.items))
            return np.where(column[item] == UNKNOWN, 0, scores[query, column[item]])

        return predict_by_query(pairs, len(self.items), look_up)

    def can_personalize(self, queries: Queries) -> Array:
        return queries.has_likes & (self._inputs(queries).items.sizes > 0)

    def similar_items(self, item: int) -> Array:
        """An item's similarities are its row of B."""
        similarity = np.full(self.items.max() + 1, np.nan)
        for row in np.flatnonzero(self.items == item):
            similarity[self.items] = 0
            similarity[self.items[self.neighbours[row]]] = self.unit * self.weights[row].astype(
                float
            )
        return similarity

    def explain(self, query: Queries, item: int) -> list[Contribution]:
        ((rows, x),) = self._inputs(query)
        is_target = self.items[self.neighbours[rows]] == item
        terms = (self.weights[rows].astype(float) * is_target).sum(axis=1) * x
        labels = map(query.index.items.label, self.items[rows].tolist())
        return [Contribution("history", *each) for each in zip(labels, terms.tolist(), strict=True)]

    def fold_in(self, new: NewUsers) -> Scorer:
        return self  # it reads nothing but the history

    def with_items(self, items: Entities, rows: Array) -> Scorer:
        return self

    @property
    def ranks_new_items(self) -> bool:
        return False


class Ease(Recommender):
    """Loss: |Y - XB|^2 + sum_j ridge_j |B_j|^2, solved exactly; see ease_weights.py.

    Without order, X and Y are both the users' preferences, and B has a zero diagonal. With
    `recent` on a split by time, X has the decayed history at each event, and Y the items after it.
    """

    features: list[str] = Field(min_length=1)
    regularization: float = Field(default=1.0, gt=0)
    neighbours: int = Field(default=500, ge=1)
    max_items: int = Field(default=15_000, ge=1, le=2**16)
    preferences: Preferences = HISTORY_WEIGHTS
    task: Task | Literal["auto"] = "auto"

    def check_features(self, selection: Selection) -> None:
        names = set(selection.names) - {"item"}
        if not names or names - {"history", "recent"}:
            raise LensfmError("ease takes `features: [history]` or `[history, recent]`")

    def resolve(self, data: TrainingData) -> Self:
        from lensfm.evaluation.validation import best_ranker

        if self.task != "auto":
            return self
        has_order = select_features(self.features, data.dataset).recent
        tasks = tasks_of(data) if has_order else ["hidden"]
        candidates = [self.model_copy(update={"task": task}) for task in tasks]
        return best_ranker(candidates, data) if len(tasks) > 1 else candidates[0]

    def fit(self, data: TrainingData) -> Scorer:
        from lensfm.models import ease_weights

        task = self.task
        assert task != "auto"
        preset, counts = PRESETS[task], data.pairs.item_counts
        worth_it = max(SMALL_CATALOG, int(np.count_nonzero(counts >= FEWEST_USERS)))
        n_items = min(self.max_items, worth_it, int(np.count_nonzero(counts)))
        items = np.sort(np.argsort(-counts, kind="stable")[:n_items]).astype(np.int32)
        rows = data.pairs.ratings if task == "hidden" else data.interactions
        column = positions_of(items, data.n_items)[rows.item]
        rows = Interactions(rows.user, column, rows.value, rows.timestamp).take(column != UNKNOWN)
        history = Histories.of(rows, int(rows.user.max()) + 1, task != "hidden")
        check_memory(9 * n_items**2 + 40 * len(rows), "this fit", "lower max_items")

        sizes = history.items.sizes
        scale = np.repeat((np.maximum(sizes, 1) / sizes.mean()) ** -preset.activity_power, sizes)
        preferences = data.grades.to_targets(self.preferences)
        x = interpolate(history.values, preferences) * scale.astype(np.float32)
        events = Histories(history.items, x).to_csr(n_items)
        popularity = (counts[items] / counts[items].mean()) ** preset.popularity_power
        ridge = self.regularization * preset.ridge * len(rows) ** 0.5 * popularity
        with serial_blas():
            if task == "hidden":
                solution = ease_weights.unordered_weights(events, ridge)
            else:
                y = interpolate(history.values, data.grades.to_targets(TARGET_WEIGHTS)) * scale
                y *= data.repeats | ~history.is_repeat
                by_lag = preset.decay ** np.arange(
                    1 + int(np.log(NEGLIGIBLE) / np.log(preset.decay))
                )
                solution = ease_weights.ordered_weights(
                    events, y, ridge, by_lag, np.array(preset.ahead)
                )
            neighbours, weights = ease_weights.largest_weights(solution, n_items, self.neighbours)
        unit = float(np.abs(weights).max()) or 1.0
        return EaseModel(
            items, neighbours, (weights / unit).astype(np.float16), unit, preferences, preset.decay
        )
