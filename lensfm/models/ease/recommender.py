"""EASE (Steck, 2019): a weight for each history item and target item, in closed form."""

from typing import NamedTuple, Self

import numpy as np
from pydantic import Field

from lensfm.core.arrays import UNKNOWN, Csr, positions_of
from lensfm.core.errors import LensfmError
from lensfm.core.limits import check_memory
from lensfm.core.threads import serial_blas
from lensfm.data.relevance import interpolate
from lensfm.features.names import Selection, select_features
from lensfm.interface.histories import Histories
from lensfm.interface.scorer import Scorer
from lensfm.interface.training_data import TrainingData
from lensfm.models.ease.scorer import NEGLIGIBLE, EaseModel
from lensfm.models.fitting.tasks import Task, TaskRecommender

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


class Ease(TaskRecommender):
    """Loss: |Y - XB|^2 + sum_j ridge_j |B_j|^2, solved exactly; see weights.py.

    Without order, X and Y are both the users' preferences, and B has a zero diagonal. With
    `recent` on a split by time, X has the decayed history at each event, and Y the items after it.
    """

    regularization: float = Field(default=1.0, gt=0)
    neighbours: int = Field(default=500, ge=1)
    max_items: int = Field(default=15_000, ge=1, le=2**16)

    def check_features(self, selection: Selection) -> None:
        names = set(selection.names) - {"item"}
        if not names or names - {"history", "recent"}:
            raise LensfmError("ease takes `features: [history]` or `[history, recent]`")

    def candidates(self, task: Task, data: TrainingData) -> list[Self]:
        """After a cut in time, order helps only if users come back soon, so both are tried."""
        tasks = ["next_several", "hidden"] if task == "future" else [task]
        if (
            self.task == "auto"
            and "recent" not in select_features(self.features, data.dataset).names
        ):
            tasks = ["hidden"]
        return [self.model_copy(update={"task": each}) for each in tasks]

    def fit(self, data: TrainingData) -> Scorer:
        from lensfm.models.ease import weights as ease_weights

        task = self.task
        assert task != "auto"
        preset, counts = PRESETS[task], data.pairs.item_counts
        worth_it = max(SMALL_CATALOG, int(np.count_nonzero(counts >= FEWEST_USERS)))
        n_items = min(self.max_items, worth_it, int(np.count_nonzero(counts)))
        items = np.sort(np.argsort(-counts, kind="stable")[:n_items]).astype(np.int32)
        history = (
            Histories.by_user(data.pairs.ratings, data.n_users)
            if task == "hidden"
            else data.histories
        )
        column = positions_of(items, data.n_items)[history.items.indices]
        history = Histories(Csr(history.items.indptr, column), history.values).keep(
            column != UNKNOWN
        )
        history = history.take(np.arange(data.shape.users))
        rows = history.values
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
                y = data.target_weights(history.values) * scale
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
