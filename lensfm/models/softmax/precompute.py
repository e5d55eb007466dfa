"""From the weights in training to the tables of a fitted softmax FM."""

import numpy as np

from lensfm.data.relevance import Preferences
from lensfm.interface.training_data import TrainingData
from lensfm.models.fitting.iterative import check_finite
from lensfm.models.fitting.recency_terms import RecencyTerms
from lensfm.models.softmax.attribute_mapping import map_unrated_items
from lensfm.models.softmax.features import FeatureLayout
from lensfm.models.softmax.kernels.batches import AFTER_CUT, NEXT, NO_HISTORY
from lensfm.models.softmax.scorer import SoftmaxModel
from lensfm.models.softmax.training import SoftmaxTrainer

# The factors have seen the events that they are trained on, and so overrate what a history says of
# a later time. For the task `future`, the saved query vectors are shortened by this factor.
FUTURE_SHRINKAGE = 0.4


def to_model(
    data: TrainingData,
    layout: FeatureLayout,
    trainer: SoftmaxTrainer,
    preferences: Preferences,
    in_time_order: bool,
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
        preferences=data.grades.to_targets(preferences),
        query_length=settings.query_length * (FUTURE_SHRINKAGE if trainer.objective.window else 1),
        item_attributes=item_attributes,
        user_attributes={name: own[:, 1:].copy() for name, own in by_group["user"].items()},
        contexts=contexts,
        mean_history=np.zeros(settings.rank, np.float32),
        typical_scale=1.0,
        recency=_recency_terms(data, trainer),
    )
    index = data.index(in_time_order)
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
