"""The softmax FM's training examples: each user's events, and how queries are cut from them."""

import numpy as np

from lensfm.core.arrays import stable_order
from lensfm.data.interactions import Interactions
from lensfm.data.relevance import Preferences, interpolate
from lensfm.features.recency import PERIODS, periods_of
from lensfm.interface.histories import Histories
from lensfm.interface.training_data import TrainingData
from lensfm.models.fitting.tasks import Task
from lensfm.models.softmax.features import FeatureLayout
from lensfm.models.softmax.kernels.batches import Objective, Sequences
from lensfm.models.softmax.presets import PRESETS
from lensfm.models.softmax.scorer import ties_of

# See `Objective`.
HIDDEN_SHARE = 0.3
WINDOW = PERIODS // 16
NO_LIMIT = 2**30


def objective_of(data: TrainingData, task: Task, has_context: bool) -> Objective:
    """Say how events become queries. With a context, each target is a query of its own."""
    preset, together = PRESETS[task], 1 if has_context else NO_LIMIT
    is_hidden, has_times = task == "hidden", data.dataset.ratings.timestamp is not None
    return Objective(
        hidden_share=HIDDEN_SHARE if is_hidden else 0.0,
        horizon=together if is_hidden else min(together, preset.horizon),
        stride=together if is_hidden else min(together, preset.stride),
        window=WINDOW if task == "future" and has_times else 0,
        window_targets=together,
    )


def sequences_of(
    data: TrainingData,
    task: Task,
    layout: FeatureLayout,
    preferences: Preferences,
    max_history: int,
) -> Sequences:
    """Sort the events by user and time, and weigh each as an input and as a target."""
    preset, in_order = PRESETS[task], task != "hidden"
    rows: Interactions = data.interactions if in_order or layout.contexts else data.pairs.ratings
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
        kept = history.ages < max_history
        rows, history, targets = rows.take(kept), history.keep(kept), targets[kept]
    targets *= history.items.sizes[rows.user].astype(np.float32) ** -preset.activity_power
    targets /= targets.mean() or 1
    return Sequences(
        indptr=history.items.indptr,
        item=rows.item,
        input_weight=interpolate(rows.value, data.grades.to_targets(preferences)),
        target_weight=targets,
        is_tied=ties_of(history),
        period=np.zeros(0, np.int32)
        if history.times is None
        else periods_of(history.times, data.trend.starts),
        extras=layout.extra_rows(rows),
    )
