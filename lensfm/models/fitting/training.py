"""The steps of one fit: check the settings, resolve each `auto`, fit, and record the facts."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from lensfm.core.errors import LensfmError
from lensfm.features.holdout import Holdout
from lensfm.features.names import select_features
from lensfm.interface.likelihoods import SQUARED_ERROR
from lensfm.interface.recommender import Recommender
from lensfm.interface.scorer import Scorer
from lensfm.interface.trained import OtherRows, TrainedModel
from lensfm.interface.training_data import TrainingData


def train(recommender: Recommender, data: TrainingData) -> TrainedModel:
    """Fit a recommender on `data`. One that only ranks learns from the positive impressions."""
    recommender.check(data.dataset)
    if data.dataset.has_labels and not recommender.likelihood(data.dataset):
        data = replace(data, dataset=data.dataset.positives())
    if data.split.train_on_validation:
        return _train(recommender, data)
    holdout = Holdout.for_validation(data.dataset, data.split, data.split.test_fraction)
    model = _train(recommender, replace(data, dataset=holdout.training(), held_out=holdout))
    return model.with_inputs(data.dataset, data.split)


def _train(recommender: Recommender, data: TrainingData) -> TrainedModel:
    dataset = data.dataset
    # Ratings that are all equal can still be predicted.
    is_constant = not dataset.is_log and not np.ptp(dataset.value_range)
    is_predictable = is_constant and recommender.likelihood(dataset) is SQUARED_ERROR
    if (reason := recommender.why_not(dataset)) and not is_predictable:
        raise LensfmError(f"{recommender.solver} is not applicable, since {reason}")
    if recommender.features and (lacking := select_features(recommender.features, dataset).lacking):
        logging.getLogger(__name__).warning(
            "left out, since the data lacks them: %s", ", ".join(lacking)
        )
    data = data.with_new_log()
    data.log.update(settings=recommender.model_dump(mode="json"), rows=len(data.interactions))
    try:
        resolved = recommender.resolve(data)
        if chosen := chosen_settings(recommender, resolved):
            data.log.setdefault("chosen", chosen)  # unless `resolve` has described them itself
        scorer = resolved.fit(data)
    except MemoryError:
        raise LensfmError("this fit needs more memory than is free; use a smaller model") from None
    if not isinstance(scorer, Scorer):
        raise LensfmError(f"fit should return a lensfm.Scorer, not {type(scorer).__name__}")
    if unused := [name for name in dataset.contexts if not recommender.uses_context(name)]:
        data.log["unused_contexts"] = unused
    return TrainedModel.of(scorer, resolved, data)


def chosen_settings(recommender: Recommender, resolved: Recommender) -> dict[str, Any]:
    """Return the settings that `resolve` changed."""
    return {key: value for key, value in resolved if value != getattr(recommender, key)}


def with_filtered_rows(model: TrainedModel, holdout: Holdout) -> TrainedModel:
    """Tell a fitted model of the rows that the filter dropped, which its lists leave out."""
    if not holdout.split.filter.drops_rows:
        return model
    return replace(
        model,
        other_rows=OtherRows.of(holdout.dataset, holdout.filtered_out, model.items),
        protocol=replace(model.protocol, rating_scale=holdout.dataset.scale),
    )
