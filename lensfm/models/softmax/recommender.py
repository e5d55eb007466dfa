"""The FM that ranks: trained with a softmax over the items, from a history and attributes."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from lensfm.core.arrays import Array
from lensfm.core.errors import LensfmError
from lensfm.core.limits import MAX_RANK, check_memory
from lensfm.features.contexts import COLUMN_PREFIX
from lensfm.features.names import SIDES, TIME_ORDER_GROUPS, Selection, select_features
from lensfm.interface.training_data import DataShape, TrainingData
from lensfm.models.fitting.iterative import Epoch, Epochs, IterativeRecommender
from lensfm.models.fitting.tasks import Task, TaskRecommender
from lensfm.models.softmax.presets import PRESETS, Preset

Auto = Literal["auto"]

RECENT_DECAYS = (0.0, 0.5, 0.8, 0.93, 0.99)
HIGH_RANK = 127  # for a long tail of items, or for their texts and vectors


class Softmax(TaskRecommender, IterativeRecommender):
    """Score: b_i + <h, q_i>, plus the terms of `trend` and `repeat`; see `SoftmaxModel`.

    Loss: the cross-entropy of the targets under a softmax over the items, which is estimated from
    sampled negatives (Bengio and Senecal, 2008). Update: AdamW on mini-batches of users.
    """

    rank: Annotated[int, Field(ge=1, le=MAX_RANK)] | Auto = "auto"
    epochs: Epochs | Auto = "auto"  # type: ignore[assignment]  # `resolve` makes it a number
    learning_rate: Annotated[float, Field(gt=0)] | Auto = "auto"
    dropout: Annotated[float, Field(ge=0, lt=1)] | Auto = "auto"
    query_length: Annotated[float, Field(gt=0)] | Auto = "auto"
    negatives: Annotated[int, Field(ge=1, le=100_000)] | Auto = "auto"
    regularization: float = Field(default=1.0, ge=0)
    max_history: int = Field(default=1000, ge=2)

    def check_features(self, selection: Selection) -> None:
        attributes = [name for side in SIDES for name in selection.attributes(side)]
        for name in selection.names:
            if name not in (
                "item",
                "history",
                *TIME_ORDER_GROUPS,
                *attributes,
            ) and not name.startswith(COLUMN_PREFIX):
                group = "session" if name.startswith("session") else name
                raise LensfmError(
                    f"softmax can't take `{group}`; "
                    "it takes item, attributes, history, recent, trend, repeat and context"
                )
        if not selection.sides["item"]:
            raise LensfmError("softmax needs `item` or an item attribute among the features")

    def candidates(self, task: Task, data: TrainingData) -> list[Self]:
        preset, shape = PRESETS[task], data.shape
        names = select_features(self.features, data.dataset).names
        has_content = any(a.is_content and a.name in names for a in data.dataset.items.attributes)
        defaults = {
            "task": task,
            "rank": HIGH_RANK if shape.has_long_tail or has_content else preset.rank,
            # Small data needs more passes for its steps, and large data fewer.
            "epochs": int(np.clip(round(200 / _n_batches(shape, preset) ** 0.5), 3, 80)),
            "learning_rate": preset.learning_rate,
            "dropout": preset.sparse_dropout if shape.is_sparse else preset.dropout,
            "query_length": preset.sparse_query_length if shape.is_sparse else preset.query_length,
            "negatives": 3 * preset.negatives if shape.has_long_tail else preset.negatives,
        }
        return [self.with_auto(defaults)]

    def run(self, data: TrainingData) -> Iterator[Epoch]:
        from lensfm.models.softmax.examples import objective_of, sequences_of
        from lensfm.models.softmax.features import FeatureLayout
        from lensfm.models.softmax.precompute import to_model
        from lensfm.models.softmax.training import Hyperparameters, SoftmaxTrainer

        chosen: Any = self  # every `auto` is resolved by now
        preset, selection = PRESETS[chosen.task], select_features(self.features, data.dataset)
        layout = FeatureLayout(data, selection, preset.input_value)
        n_features = layout.inputs.shape[1]
        vectors = 3 * n_features + 2 * data.n_items + data.n_users
        check_memory(
            5 * (chosen.rank + 16) * vectors + 60 * data.shape.rows, "this fit", "lower the rank"
        )
        n_batches = _n_batches(data.shape, preset)
        weight_decay = preset.weight_decay * (chosen.rank / preset.rank) ** 0.5
        settings = Hyperparameters(
            rank=chosen.rank,
            epochs=chosen.epochs,
            batches=n_batches,
            negatives=chosen.negatives,
            learning_rate=chosen.learning_rate,
            # Few batches of little data would otherwise decay the weights to nothing.
            weight_decay=self.regularization * weight_decay / max(n_batches, 8),
            dropout=chosen.dropout,
            decays=self._decays(selection),
            query_length=chosen.query_length,
            mask_history=self.task == "hidden" or not data.repeats,
            trend=data.trend if "trend" in selection.names and self.task == "future" else None,
            has_repeat="repeat" in selection.names and self.task != "hidden" and data.repeats,
        )
        trainer = SoftmaxTrainer(
            sequences_of(data, chosen.task, layout, self.preferences, self.max_history),
            objective_of(data, chosen.task, has_context=bool(layout.contexts)),
            layout.for_kernels(),
            n_features,
            settings,
            self.seed,
        )
        model = partial(to_model, data, layout, trainer, self.preferences, self.uses_order(data))
        for _ in range(chosen.epochs):
            trainer.epoch()
            yield Epoch(None, model)

    def _decays(self, selection: Selection) -> Array:
        """Return `Encoder.decays`: five sums for `recent`, and a plain one for `history`."""
        decays: list[float] = []
        if "recent" in selection.names and self.task != "hidden":
            decays += RECENT_DECAYS
        if "history" in selection.names or ("recent" in selection.names and not decays):
            decays.append(1.0)
        return np.array(decays, np.float32)


def _n_batches(shape: DataShape, preset: Preset) -> int:
    return int(np.clip(round(shape.rows / preset.batch_events), 1, shape.users))
