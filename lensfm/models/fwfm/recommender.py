"""The field-weighted factorization machine (Pan and others, 2018)."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from lensfm.core.arrays import UNKNOWN
from lensfm.core.errors import LensfmError
from lensfm.core.limits import MAX_RANK, check_memory
from lensfm.evaluation.validation import Validation
from lensfm.features.contexts import COLUMN_PREFIX
from lensfm.features.encoded import EncodedDataset
from lensfm.features.names import FROM_RATINGS, Selection, select_features
from lensfm.interface.likelihoods import Likelihood, likelihood_of
from lensfm.interface.scorer import Scorer
from lensfm.interface.training_data import TrainingData
from lensfm.models.fitting.iterative import Epoch, Epochs, IterativeRecommender, check_finite
from lensfm.models.fwfm.calibration import IDENTITY, Line, calibrated, without_chance
from lensfm.models.fwfm.fields import build_fields
from lensfm.models.fwfm.scorer import FieldModel
from lensfm.models.fwfm.training import FieldTrainer, Hyperparameters

Auto = Literal["auto"]

# Validation rows choose among these, starting from the second.
REGULARIZATIONS = (0.25, 1.0, 4.0, 16.0, 64.0, 256.0)
WEIGHT_DECAY = 10.0  # for each epoch, at a regularization of 1
MOST_VALUES = 40_000_000  # rows times fields, past which an `auto` rank is low


class FieldWeightedFM(IterativeRecommender):
    """Prediction: mean + sum_f b_f + sum_{f<g} r_fg <e_f, e_g>, where e_f is field f's vector.

    Loss: the logistic loss of labels, or the squared error of ratings. Update: AdamW, with dropout
    on the vectors. Validation rows choose the weight decay, and calibrate the score by a line.
    """

    rank: Annotated[int, Field(ge=1, le=MAX_RANK)] | Auto = "auto"
    epochs: Epochs | Auto = "auto"  # type: ignore[assignment]  # `resolve` makes it a number
    learning_rate: float = Field(default=0.01, gt=0)
    dropout: float = Field(default=0.3, ge=0, lt=1)
    regularization: Annotated[float, Field(ge=0)] | Auto = "auto"
    calibration: tuple[float, float] | Auto = "auto"  # an offset and a slope

    def likelihood(self, dataset: EncodedDataset) -> Likelihood:
        return likelihood_of(dataset)

    def uses_order(self, data: TrainingData) -> bool:
        return False

    def check_features(self, selection: Selection) -> None:
        by_time = [name for name in selection.contexts if not name.startswith(COLUMN_PREFIX)]
        for name in (*selection.by_time, *by_time, *sorted(FROM_RATINGS & set(selection.names))):
            raise LensfmError(f"fwfm can't take `{name}`; it takes ids, attributes and context")

    def resolve(self, data: TrainingData) -> Self:
        """Choose the rank and epochs by the data's size, and the rest on validation rows."""
        n_rows, n_fields = data.shape.rows, len(select_features(self.features, data.dataset).names)
        start = self.with_auto(
            {
                "rank": 127 if n_rows * n_fields <= MOST_VALUES else 31,
                "epochs": int(np.clip(round(9000 / n_rows**0.5), 2, 20)),
            }
        )
        untuned = {"regularization": REGULARIZATIONS[1], "calibration": IDENTITY}
        has_choice = "auto" in (self.regularization, self.calibration)
        if not (has_choice and (validation := Validation.of(data, self.validation_fraction))):
            return start.with_auto(untuned)
        if self.early_stopping:  # first, so that the calibration is that of the final epochs
            epochs = start.with_auto(untuned)._validation_curve(validation)[1]
            stopped = {"epochs": epochs, "early_stopping": False, "validation_curve": True}
            start = start.model_copy(update=stopped)
        regularization, line = start._search(validation)
        if not (data.split.predicts_future or data.held_out or data.dataset.given_validation_rows):
            values = validation.holdout.test.value, data.dataset.ratings.value
            line = without_chance(line, *values, self.likelihood(data.dataset))
        return start.with_auto({"regularization": regularization, "calibration": line})

    def _search(self, validation: Validation) -> tuple[float, Line]:
        """Move an `auto` regularization for as long as the validation loss falls."""
        best = REGULARIZATIONS[1]
        lowest, line = self._judge(validation, best)
        for direction in (REGULARIZATIONS[2:], REGULARIZATIONS[:1]):
            if self.regularization == "auto" and best == REGULARIZATIONS[1]:
                for regularization in direction:
                    loss, own_line = self._judge(validation, regularization)
                    if loss >= lowest:
                        break
                    best, lowest, line = regularization, loss, own_line
        return best, line

    def _judge(self, validation: Validation, regularization: float) -> tuple[float, Line]:
        """Fit without the validation rows. Return their loss, and an `auto` calibration's line."""
        solver = self.with_auto({"regularization": regularization, "calibration": IDENTITY})
        *_, last = solver._epochs(validation.data, "validating")
        scorer: FieldModel = last.weights()
        found = validation.predictions(scorer, solver)
        likelihood, values = self.likelihood(validation.data.dataset), found.test.rows.value
        if self.calibration != "auto":
            return float(likelihood.loss_and_gradient(found.score, values)[0].mean()), IDENTITY
        return calibrated(found.score - scorer.intercept, scorer.intercept, values, likelihood)

    def run(self, data: TrainingData) -> Iterator[Epoch]:
        chosen: Any = self  # every `auto` is resolved by now
        dataset = data.dataset.one_per_pair(by_context=True)
        likelihood, values = self.likelihood(dataset), dataset.ratings.value
        fields = build_fields(dataset, select_features(self.features, dataset))
        n_vectors = sum(3 * each.table.shape[1] + each.table.shape[0] for each in fields)
        check_memory(4 * (chosen.rank + 16) * n_vectors, "this fit", "lower the rank")
        settings = Hyperparameters(
            rank=chosen.rank,
            epochs=chosen.epochs,
            batch_size=int(np.clip(len(values) // 64, 16, 2048)),
            learning_rate=self.learning_rate,
            weight_decay=WEIGHT_DECAY * chosen.regularization,
            dropout=self.dropout,
        )
        unit = likelihood.unit(values)
        targets = (values / unit).astype(np.float32)
        trainer = FieldTrainer(fields, targets, likelihood, settings, self.seed)
        for _ in range(chosen.epochs):
            error = unit * likelihood.error_of(trainer.epoch())
            yield Epoch(error, lambda: self._scorer(trainer, unit))

    def _scorer(self, trainer: FieldTrainer, unit: float) -> FieldModel:
        fields, vectors, item_attributes = trainer.fields, [], {}
        for number, field in enumerate(fields):
            weights = trainer.field_weights(number)
            vectors.append(field.table @ weights)
            if field.source == "context":  # a value that is not given is the average one
                counts = np.bincount(field.rows, minlength=len(weights))
                vectors[-1][UNKNOWN] = np.float32(counts / counts.sum()) @ weights
            elif field.source == "item" and field.name != "item":
                item_attributes[field.name] = weights
        check_finite(*vectors)
        offset, slope = map(float, self.calibration)
        return FieldModel(
            names=[field.name for field in fields],
            sources=[field.source for field in fields],
            vectors=vectors,
            pair_weights=trainer.pair_weights.copy(),
            intercept=unit * trainer.intercept + offset,
            slope=unit * slope,
            item_attributes=item_attributes,
        )

    def fit(self, data: TrainingData) -> Scorer:
        scorer: Any = super().fit(data)
        values = scorer.pair_weights.astype(float).round(2).tolist()
        data.log["field_weights"] = {"fields": scorer.names, "values": values}
        return scorer
