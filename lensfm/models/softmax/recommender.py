"""The FM that ranks: trained with a softmax over the items, from a history and attributes."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field

from lensfm.core.arrays import Array, stable_order
from lensfm.core.errors import LensfmError
from lensfm.core.limits import MAX_RANK, check_memory
from lensfm.data.interactions import Interactions
from lensfm.data.relevance import interpolate
from lensfm.features.contexts import COLUMN_PREFIX
from lensfm.features.names import SIDES, TIME_ORDER_GROUPS, Selection, select_features
from lensfm.features.recency import PERIODS, periods_of
from lensfm.interface.histories import Histories
from lensfm.interface.training_data import DataShape, TrainingData
from lensfm.models.fitting.iterative import Epoch, Epochs, IterativeRecommender, check_finite
from lensfm.models.fitting.recency_terms import RecencyTerms
from lensfm.models.fitting.tasks import Task, TaskRecommender
from lensfm.models.softmax.attribute_mapping import map_unrated_items
from lensfm.models.softmax.features import FeatureLayout
from lensfm.models.softmax.kernels.batches import AFTER_CUT, NEXT, NO_HISTORY, Objective, Sequences
from lensfm.models.softmax.scorer import SoftmaxModel, ties_of
from lensfm.models.softmax.training import Hyperparameters, SoftmaxTrainer

Auto = Literal["auto"]

RECENT_DECAYS = (0.0, 0.5, 0.8, 0.93, 0.99)
HIDDEN_SHARE = 0.3
HIGH_RANK = 127  # for a long tail of items, or for their texts and vectors
NO_LIMIT = 2**30
WINDOW = PERIODS // 16  # see `Objective`
# The factors have seen the events that they are trained on, and so overrate what a history says of
# a later time. For the task `future`, the saved query vectors are shortened by this factor.
FUTURE_SHRINKAGE = 0.4


class Preset(NamedTuple):
    """The settings for one task, chosen on validation rows of several datasets."""

    rank: int
    learning_rate: float
    dropout: float
    sparse_dropout: float  # on sparse data
    query_length: float  # the softmax's inverse temperature
    sparse_query_length: float
    negatives: int
    batch_events: int
    weight_decay: float  # for each epoch at this rank; it grows with the root of the rank
    input_value: float = 1.0  # of the feature that an item has as an input alone
    activity_power: float = 0.0  # a target weighs its user's number of events to minus this power
    age_power: float = 0.0  # and (1 + the events after it / 10) to minus this power
    horizon: int = 1  # see `Objective`
    stride: int = 1


PRESETS: dict[Task, Preset] = {
    "hidden": Preset(
        rank=63,
        learning_rate=0.03,
        dropout=0.3,
        sparse_dropout=0.3,
        query_length=2.5,
        sparse_query_length=4.0,
        negatives=1024,
        batch_events=8192,
        weight_decay=8,
        input_value=0.5,
        activity_power=0.4,
    ),
    "next": Preset(
        rank=127,
        learning_rate=0.01,
        dropout=0.15,
        sparse_dropout=0.4,
        query_length=6.0,
        sparse_query_length=8.0,
        negatives=512,
        batch_events=4096,
        weight_decay=16,
        age_power=0.5,
    ),
    "next_several": Preset(
        rank=63,
        learning_rate=0.015,
        dropout=0.2,
        sparse_dropout=0.4,
        query_length=3.0,
        sparse_query_length=5.0,
        negatives=512,
        batch_events=4096,
        weight_decay=15,
        activity_power=0.5,
        horizon=6,
        stride=3,
    ),
}
PRESETS["future"] = PRESETS["next_several"]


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
        chosen = {key: value for key, value in defaults.items() if getattr(self, key) == "auto"}
        return [self.model_copy(update=chosen)]

    def run(self, data: TrainingData) -> Iterator[Epoch]:
        chosen: Any = self  # every `auto` is resolved by now
        preset, selection = PRESETS[chosen.task], select_features(self.features, data.dataset)
        layout = FeatureLayout(data, selection, preset.input_value)
        n_features = layout.inputs.shape[1]
        vectors = 3 * n_features + 2 * data.n_items + data.n_users
        check_memory(
            5 * (chosen.rank + 16) * vectors + 60 * data.shape.rows, "this fit", "lower the rank"
        )
        n_batches = _n_batches(data.shape, preset)
        weight_decay = (
            self.regularization * preset.weight_decay * (chosen.rank / preset.rank) ** 0.5
        )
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
            self._sequences(data, layout, preset),
            self._objective(data, preset, has_context=bool(layout.contexts)),
            layout.for_kernels(),
            n_features,
            settings,
            self.seed,
        )
        for _ in range(chosen.epochs):
            trainer.epoch()
            yield Epoch(None, lambda: self._scorer(data, layout, trainer))

    def _decays(self, selection: Selection) -> Array:
        """Return `Encoder.decays`: five sums for `recent`, and a plain one for `history`."""
        decays: list[float] = []
        if "recent" in selection.names and self.task != "hidden":
            decays += RECENT_DECAYS
        if "history" in selection.names or ("recent" in selection.names and not decays):
            decays.append(1.0)
        return np.array(decays, np.float32)

    def _objective(self, data: TrainingData, preset: Preset, has_context: bool) -> Objective:
        """Say how events become queries. With a context, each target is a query of its own."""
        together = 1 if has_context else NO_LIMIT
        is_hidden, has_times = self.task == "hidden", data.dataset.ratings.timestamp is not None
        return Objective(
            hidden_share=HIDDEN_SHARE if is_hidden else 0.0,
            horizon=together if is_hidden else min(together, preset.horizon),
            stride=together if is_hidden else min(together, preset.stride),
            window=WINDOW if self.task == "future" and has_times else 0,
            window_targets=together,
        )

    def _sequences(self, data: TrainingData, layout: FeatureLayout, preset: Preset) -> Sequences:
        """Sort the events by user and time, and weigh each as an input and as a target."""
        in_order = self.task != "hidden"
        rows: Interactions = (
            data.interactions if in_order or layout.contexts else data.pairs.ratings
        )
        if in_order:
            rows, history = rows.take(rows.user_time_order(data.split.tie_seed)), data.histories
        else:
            rows = rows.take(stable_order(rows.user))
            history = Histories.by_user(rows, data.n_users)
        targets = data.target_weights(rows.value)
        if in_order:
            if not data.repeats:
                targets[history.is_repeat] = 0
            targets *= (1 + history.ages.astype(np.float32) / 10) ** -preset.age_power
            kept = history.ages < self.max_history
            rows, history, targets = rows.take(kept), history.keep(kept), targets[kept]
        targets *= history.items.sizes[rows.user].astype(np.float32) ** -preset.activity_power
        targets /= targets.mean() or 1
        return Sequences(
            indptr=history.items.indptr,
            item=rows.item,
            input_weight=interpolate(rows.value, data.grades.to_targets(self.preferences)),
            target_weight=targets,
            is_tied=ties_of(history),
            period=np.zeros(0, np.int32)
            if history.times is None
            else periods_of(history.times, data.trend.starts),
            extras=layout.extra_rows(rows),
        )

    def _scorer(
        self, data: TrainingData, layout: FeatureLayout, trainer: SoftmaxTrainer
    ) -> SoftmaxModel:
        """Sum the weights as they are now into the tables of a model."""
        weights, settings = trainer.feature_weights(), trainer.settings
        check_finite(weights)
        by_group = layout.by_group(weights)
        contexts = {}
        for name in layout.contexts:
            vectors = by_group["context"][name][:, 1:]
            counts = np.bincount(data.dataset.ratings.context[name])
            contexts[name] = np.vstack([vectors, np.average(vectors, 0, counts)]).astype(np.float32)
        items = slice(data.n_items + 1)
        outputs, inputs = layout.outputs[items] @ weights, layout.inputs[items] @ weights[:, 1:]
        item_attributes = by_group["item"]
        if item_attributes and "item" in by_group["id"]:
            own = [each for each in data.dataset.items.attributes if each.name in item_attributes]
            item_attributes = map_unrated_items(outputs, inputs, own, data.pairs.item_counts)
        model = SoftmaxModel(
            outputs=outputs,
            inputs=inputs,
            decays=settings.decays,
            gates=trainer.learned.gates.weights[:, : settings.rank].copy(),
            preferences=data.grades.to_targets(self.preferences),
            query_length=settings.query_length
            * (FUTURE_SHRINKAGE if trainer.objective.window else 1),
            item_attributes=item_attributes,
            user_attributes={name: own[:, 1:].copy() for name, own in by_group["user"].items()},
            contexts=contexts,
            mean_history=np.zeros(settings.rank, np.float32),
            typical_scale=1.0,
            recency=_recency_terms(data, trainer),
        )
        index = data.index(self.uses_order(data))
        if not trainer.objective.window:  # whose queries include those without a history
            model = model.with_average_history(
                index.queries(np.arange(0, data.shape.users, 1 + data.shape.users // 500))
            )
        return model.with_histories(index)


def _recency_terms(data: TrainingData, trainer: SoftmaxTrainer) -> RecencyTerms | None:
    """Return the terms of `trend` and `repeat` for lists that are made after the last row."""
    settings = trainer.settings
    if not (settings.trend or settings.has_repeat):
        return None
    trend_weights, repeat_weights = trainer.recency_weights(
        AFTER_CUT if trainer.objective.window else NEXT
    )
    trend = None
    if settings.trend:
        by_kind = np.array([trend_weights, trainer.recency_weights(NO_HISTORY)[0]])
        trend = by_kind @ settings.trend.features(data.n_items + 1).T
    return RecencyTerms(
        trend,
        repeat_weights if settings.has_repeat else None,
        data.trend.starts,
        int(trainer.objective.window > 0),
    )


def _n_batches(shape: DataShape, preset: Preset) -> int:
    return int(np.clip(round(shape.rows / preset.batch_events), 1, shape.users))
