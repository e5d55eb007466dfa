"""EASE (Steck, 2019): a weight for each history item and target item, in closed form."""

from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import Field

from lensfm.core.arrays import Array
from lensfm.core.errors import LensfmError
from lensfm.core.limits import check_memory
from lensfm.core.progress import progress
from lensfm.core.threads import parallel_map, serial_blas, slices, thread_count
from lensfm.data.relevance import interpolate
from lensfm.features.names import Selection, select_features
from lensfm.interface.histories import Histories
from lensfm.interface.scorer import Scorer
from lensfm.interface.training_data import TrainingData
from lensfm.models.ease.scorer import NEGLIGIBLE, EaseModel
from lensfm.models.fitting.tasks import Task, TaskRecommender

# The exact solution takes time cubic in the items. A catalogue of more than `max_items` is solved
# in overlapping blocks, and each block gives the rows of B of this share of its items.
BLOCK_ITEMS = 4000
OWN_SHARE = 1 / 3
BLOCKS_IN_A_ROUND = 32  # between two steps of the progress bar


class Preset(NamedTuple):
    """The settings for one task, chosen on validation rows of several datasets."""

    ridge: float  # times the root of the number of events
    popularity_power: float  # an item's ridge is in proportion to its popularity to this power
    activity_power: float  # a user's rows are scaled by their number of events to minus this power
    density_power: float = 0.0  # the ridge falls with the data's density to this power
    decay: float = 1.0  # of the history, for each event
    ahead: tuple[float, ...] = ()  # the weights of the following items as targets


PRESETS: dict[Task, Preset] = {
    "hidden": Preset(ridge=0.8, popularity_power=0.2, activity_power=0.25, density_power=0.5),
    "next": Preset(
        ridge=0.3, popularity_power=0.5, activity_power=0.0, decay=0.65, ahead=(1.0, 0.3, 0.15)
    ),
    "next_several": Preset(
        ridge=2.0,
        popularity_power=0.25,
        activity_power=0.25,
        decay=0.9,
        ahead=tuple(0.85**n for n in range(12)),
    ),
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
        from lensfm.models.ease.blocks import Block, overlapping_blocks, shared_items
        from lensfm.models.ease.weights import largest_weights, ordered_solver, unordered_solver

        assert self.task != "auto"
        preset, n_items = PRESETS[self.task], data.shape.items
        size = n_items if n_items <= self.max_items else min(self.max_items, BLOCK_ITEMS)
        kept = min(self.neighbours, size)
        check_memory(
            9 * size**2 * (thread_count() + 1 if size < n_items else 1)
            + 8 * kept * n_items
            + 40 * data.shape.rows,
            "this fit",
            "lower max_items or neighbours",
        )
        events, targets, ridge = self._regression(data, preset)
        blocks = [Block(np.arange(n_items), n_items)]
        if size < n_items:
            blocks = overlapping_blocks(events, max(1, int(OWN_SHARE * size)), size)
        shared = shared_items(events, blocks, size)
        if targets is None:
            solver = unordered_solver(events, ridge, shared)
        else:
            by_lag = preset.decay ** np.arange(1 + int(np.log(NEGLIGIBLE) / np.log(preset.decay)))
            solver = ordered_solver(events, targets, ridge, by_lag, np.array(preset.ahead), shared)
        neighbours = np.empty((n_items, kept), np.min_scalar_type(max(n_items - 1, 256)))
        weights = np.empty((n_items, kept), np.float32)

        def solve(block: Block) -> None:
            rows, own = solver(block.items), block.items[: block.n_own]
            columns, weights[own] = largest_weights(rows, block.n_own, size, kept)
            neighbours[own] = block.items.astype(neighbours.dtype)[columns]

        with serial_blas():
            rounds = slices(len(blocks), BLOCKS_IN_A_ROUND)
            for some in progress(rounds, len(rounds), "solving"):
                parallel_map(solve, blocks[some])
        unit = float(max(weights.max(), -weights.min())) or 1.0
        weights /= unit
        return EaseModel(
            items=np.arange(n_items, dtype=np.int32),
            neighbours=neighbours,
            weights=weights.astype(np.float16),
            unit=unit,
            preferences=data.grades.to_targets(self.preferences),
            decay=preset.decay,
        )

    def _regression(self, data: TrainingData, preset: Preset) -> tuple[Any, Array | None, Array]:
        """Return the events as [users, items], each one's weight as a target, and the ridges."""
        shape, targets = data.shape, None
        history = (
            data.histories if preset.ahead else Histories.by_user(data.pairs.ratings, data.n_users)
        ).take(np.arange(shape.users))
        sizes = history.items.sizes
        scale = np.repeat((sizes / sizes.mean()) ** -preset.activity_power, sizes)
        x = interpolate(history.values, data.grades.to_targets(self.preferences))
        events = Histories(history.items, x * scale.astype(np.float32)).to_csr(shape.items)
        if preset.ahead:
            targets = data.target_weights(history.values) * scale
            if not data.repeats:
                targets[history.is_repeat] = 0
        counts = data.pairs.item_counts[: shape.items]
        popularity = (counts / counts.mean()) ** preset.popularity_power
        ridge = preset.ridge * events.nnz**0.5 * shape.density_ratio**preset.density_power
        return events, targets, self.regularization * ridge * popularity
