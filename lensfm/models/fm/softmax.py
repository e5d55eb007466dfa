"""The FM that ranks: trained with a softmax over the items, from a history and attributes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field

from lensfm.core.arrays import Array, stable_order
from lensfm.core.errors import LensfmError
from lensfm.core.limits import MAX_RANK, check_memory
from lensfm.data.relevance import interpolate
from lensfm.evaluation.validation import best_ranker
from lensfm.features.contexts import COLUMN_PREFIX
from lensfm.features.names import SIDES, Selection, select_features
from lensfm.models.base import TrainingData
from lensfm.models.fm.softmax_features import FeatureLayout
from lensfm.models.fm.softmax_model import SoftmaxModel
from lensfm.models.iterative import Epoch, Epochs, IterativeRecommender, check_finite
from lensfm.models.queries import Histories, ModelIndex, Queries
from lensfm.models.tasks import HISTORY_WEIGHTS, TARGET_WEIGHTS, Preferences, Task, tasks_of

if TYPE_CHECKING:
    from lensfm.models.fm.softmax_training import SoftmaxTrainer
    from lensfm.models.kernels.softmax import Objective, Sequences

Auto = Literal["auto"]

RECENT_DECAYS = (0.0, 0.5, 0.8, 0.93, 0.99)
HIDDEN_SHARE = 0.3
DENSE_HISTORY = 30  # events for each user, below which a model needs more dropout


class Preset(NamedTuple):
    """The settings for one task, chosen on validation rows of several datasets."""

    rank: int
    learning_rate: float
    dropout: tuple[float, float]  # on dense data, and on sparse data
    query_length: tuple[float, float]  # likewise; it is the softmax's inverse temperature
    negatives: int
    batch_events: int
    weight_decay: float  # for each epoch, so divided by its batches
    input_value: float  # of the feature that an item has as an input alone
    activity_power: float  # a target weighs its user's number of events to minus this power
    age_power: float = 0.0  # and (1 + the events after it / 10) to minus this power
    horizon: int = 1
    stride: int = 1


PRESETS: dict[Task, Preset] = {
    "hidden": Preset(63, 0.03, (0.3, 0.3), (2.5, 4), 1024, 8192, 8, 0.5, 0.4),
    "next": Preset(127, 0.01, (0.15, 0.4), (6, 8), 512, 4096, 16, 1, 0, age_power=0.5),
    "next_several": Preset(
        63, 0.015, (0.2, 0.4), (3, 5), 512, 4096, 15, 1, 0.5, horizon=6, stride=3
    ),
}


class Softmax(IterativeRecommender):
    """Score: b_i + <h, q_i>; see `SoftmaxModel`.

    Loss: the cross-entropy of the targets under a softmax over the items, which is estimated from
    sampled negatives (Bengio and Senecal, 2008). Update: AdamW on mini-batches of users.
    """

    rank: Annotated[int, Field(ge=1, le=MAX_RANK)] | Auto = "auto"
    epochs: Epochs | Auto = "auto"  # type: ignore[assignment]  # `resolve` makes it a number
    learning_rate: Annotated[float, Field(gt=0)] | Auto = "auto"
    dropout: Annotated[float, Field(ge=0, lt=1)] | Auto = "auto"
    query_length: Annotated[float, Field(gt=0)] | Auto = "auto"
    negatives: Annotated[int, Field(ge=1, le=100_000)] | Auto = "auto"
    task: Task | Auto = "auto"
    regularization: float = Field(default=1.0, ge=0)
    max_history: int = Field(default=1000, ge=2)
    preferences: Preferences = HISTORY_WEIGHTS

    def check_features(self, selection: Selection) -> None:
        usable = {"item", "history", "recent", *(n for s in SIDES for n in selection.attributes(s))}
        for name in selection.names:
            if name not in usable and not name.startswith(COLUMN_PREFIX):
                group = "session" if name.startswith("session") else name
                raise LensfmError(
                    f"softmax can't take `{group}`; "
                    "it takes item, attributes, history, recent and context"
                )
        if not selection.sides["item"]:
            raise LensfmError("softmax needs `item` or an item attribute among the features")

    def resolve(self, data: TrainingData) -> Self:
        tasks = tasks_of(data) if self.task == "auto" else [self.task]
        candidates = [self._for_task(task, data) for task in tasks]
        return best_ranker(candidates, data) if len(tasks) > 1 else candidates[0]

    def _for_task(self, task: Task, data: TrainingData) -> Self:
        preset, counts = PRESETS[task], data.dataset.user_counts
        is_sparse = bool(counts[counts > 0].mean() < DENSE_HISTORY)
        defaults = {
            "task": task,
            "rank": preset.rank,
            # Small data needs more passes for its steps, and large data fewer.
            "epochs": int(np.clip(round(200 / _n_batches(counts, preset) ** 0.5), 3, 80)),
            "learning_rate": preset.learning_rate,
            "dropout": preset.dropout[is_sparse],
            "query_length": float(preset.query_length[is_sparse]),
            "negatives": preset.negatives,
        }
        return self.model_copy(
            update={k: v for k, v in defaults.items() if getattr(self, k) == "auto"}
        )

    def run(self, data: TrainingData) -> Iterator[Epoch]:
        from lensfm.models.fm.softmax_training import Hyperparameters, SoftmaxTrainer

        chosen: Any = self  # every `auto` is resolved by now
        preset, selection = PRESETS[chosen.task], select_features(self.features, data.dataset)
        layout = FeatureLayout(data, selection, preset.input_value)
        needed = 16 * (chosen.rank + 16) * (layout.inputs.shape[1] + data.n_items) + 60 * len(
            data.interactions
        )
        check_memory(needed, "this fit", "lower the rank")
        decays = RECENT_DECAYS * (selection.recent and self.task != "hidden")
        decays += (1.0,) * ("history" in selection.names or (selection.recent and not decays))
        n_batches = _n_batches(data.dataset.user_counts, preset)
        settings = Hyperparameters(
            rank=chosen.rank,
            epochs=chosen.epochs,
            batches=n_batches,
            negatives=chosen.negatives,
            learning_rate=chosen.learning_rate,
            # Few batches of little data would otherwise decay the weights to nothing.
            weight_decay=self.regularization * preset.weight_decay / max(n_batches, 8),
            dropout=chosen.dropout,
            decays=decays,
            query_length=chosen.query_length,
            mask_history=self.task == "hidden" or not data.repeats,
        )
        sequences = self._sequences(data, layout, preset)
        objective = self._objective(preset, bool(layout.contexts))
        trainer = SoftmaxTrainer(
            sequences, objective, layout.inputs, layout.outputs, settings, self.seed
        )
        index = data.index(in_time_order=self.task != "hidden")
        for _ in range(chosen.epochs):
            check_finite(trainer.epoch())
            yield Epoch(None, lambda: self._scorer(data, index, layout, trainer))

    def _objective(self, preset: Preset, has_context: bool) -> "Objective":
        """Say how events become queries. With a context, each target is a query of its own."""
        from lensfm.models.kernels.softmax import Objective

        if self.task == "hidden":
            targets = 1 if has_context else 2**30
            return Objective(HIDDEN_SHARE, targets, targets)
        return (
            Objective(0.0, 1, 1) if has_context else Objective(0.0, preset.horizon, preset.stride)
        )

    def _sequences(self, data: TrainingData, layout: FeatureLayout, preset: Preset) -> "Sequences":
        """Sort the events by user and time, and weigh each as an input and as a target."""
        from lensfm.models.kernels.softmax import Sequences

        in_order = self.task != "hidden"
        rows = data.interactions if in_order or layout.contexts else data.pairs.ratings
        rows = rows.take(rows.user_time_order() if in_order else stable_order(rows.user))
        history = Histories.of(rows, data.n_users, False)
        targets = interpolate(rows.value, data.grades.to_targets(TARGET_WEIGHTS))
        if in_order:
            targets *= data.repeats | ~history.is_repeat
            targets *= (1 + history.ages.astype(np.float32) / 10) ** -preset.age_power
            kept = history.ages < self.max_history
            rows, history, targets = rows.take(kept), history.keep(kept), targets[kept]
        targets *= (
            np.maximum(history.items.sizes, 1).astype(np.float32)[rows.user]
            ** -preset.activity_power
        )
        targets /= targets.mean() or 1
        inputs = interpolate(rows.value, data.grades.to_targets(self.preferences))
        return Sequences(history.items.indptr, rows.item, inputs, targets, layout.extra_rows(rows))

    def _scorer(
        self,
        data: TrainingData,
        index: ModelIndex,
        layout: FeatureLayout,
        trainer: "SoftmaxTrainer",
    ) -> SoftmaxModel:
        from lensfm.models.fm.attribute_mapping import map_unrated_items

        weights, settings = trainer.feature_weights(), trainer.settings
        check_finite(weights)
        by_group = layout.by_group(weights)
        contexts = {}
        for name in layout.contexts:
            own = by_group["context"][name][:, 1:]
            counts = np.bincount(data.dataset.ratings.context[name])
            contexts[name] = np.vstack([own, np.average(own, 0, counts)]).astype(np.float32)
        items = slice(data.n_items + 1)
        outputs, inputs = layout.outputs[items] @ weights, layout.inputs[items] @ weights[:, 1:]
        item_attributes = by_group["item"]
        if item_attributes and "item" in by_group["id"]:
            tables = {g.name: g.table for g in layout.groups if g.kind == "item"}
            item_attributes = map_unrated_items(outputs, inputs, tables, data.pairs.item_counts)
        model = SoftmaxModel(
            outputs=outputs,
            inputs=inputs,
            decays=list(settings.decays),
            gates=trainer.gates[:, : settings.rank].copy(),
            preferences=data.grades.to_targets(self.preferences),
            query_length=settings.query_length,
            item_attributes=item_attributes,
            user_attributes={name: own[:, 1:].copy() for name, own in by_group["user"].items()},
            contexts=contexts,
            mean_history=np.zeros(settings.rank, np.float32),
            typical_scale=1.0,
        )
        n_trained = np.count_nonzero(data.dataset.user_counts)
        sample = np.arange(0, n_trained, 1 + n_trained // 500)
        queries = Queries(index, sample)
        scales = model.query_vectors(queries)[1]
        typical_scale = float(np.median(scales))
        mean_history = (
            np.minimum(scales / typical_scale, 10)[:, None] * model.history_vectors(queries)
        ).mean(axis=0)
        return replace(model, mean_history=mean_history, typical_scale=typical_scale)


def _n_batches(user_counts: Array, preset: Preset) -> int:
    return int(
        np.clip(round(user_counts.sum() / preset.batch_events), 1, np.count_nonzero(user_counts))
    )
