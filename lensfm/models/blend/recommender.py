"""Several models in one, with weights that are fitted on validation rows."""

from collections import Counter
from typing import Any, Self

import numpy as np
from pydantic import Field, SerializeAsAny

from lensfm.core.arrays import Array
from lensfm.core.errors import LensfmError, error_context
from lensfm.evaluation.predictions import Predictions
from lensfm.evaluation.validation import Validation
from lensfm.features.encoded import EncodedDataset
from lensfm.features.recency import HALF_LIVES
from lensfm.interface.likelihoods import Likelihood
from lensfm.interface.recommender import Recommender
from lensfm.interface.scorer import Scorer
from lensfm.interface.training_data import TrainingData
from lensfm.models.blend.list_weights import ListWeights, fit_list_weights
from lensfm.models.blend.regression import prediction_weights
from lensfm.models.blend.scorer import BlendModel
from lensfm.models.fitting.tasks import default_task
from lensfm.models.fitting.training import chosen_settings


class Blend(Recommender):
    """It predicts what all of its members predict, and otherwise ranks; see `ListBlendModel`.

    The members are fitted without the validation rows, the weights are fitted on those, and the
    members are fitted again on all rows.
    """

    members: list[SerializeAsAny[Recommender]] = Field(min_length=1, max_length=16)
    validation_fraction: float = Field(default=0.15, gt=0, le=0.5)

    def likelihood(self, dataset: EncodedDataset) -> Likelihood | None:
        first, *others = (member.likelihood(dataset) for member in self.members)
        return first if all(each is first for each in others) else None

    def why_not(self, dataset: EncodedDataset) -> str | None:
        reasons = [member.why_not(dataset) for member in self.members]
        return reasons[0] if all(reasons) else None

    def check(self, dataset: EncodedDataset) -> None:
        if self.features:
            raise LensfmError("a blend has no features of its own; give them to its members")
        for number, member in enumerate(self.members, 1):
            with error_context(f"member {number}"):
                member.check(dataset)

    def has_feature(self, name: str) -> bool:
        return any(member.has_feature(name) for member in self.members)

    def uses_context(self, column: str) -> bool:
        return any(member.uses_context(column) for member in self.members)

    def uses_order(self, data: TrainingData) -> bool:
        return data.looks_ahead or any(member.uses_order(data) for member in self.members)

    def task_on(self, data: TrainingData) -> str | None:
        return None if self.likelihood(data.dataset) else default_task(data)

    def resolve(self, data: TrainingData) -> Self:
        """Resolve the members, and leave out those that are not applicable while another is."""
        usable = [
            member for member in self.members if not member.why_not(data.dataset)
        ] or self.members
        seeded = [member.model_copy(update={"seed": member.seed + self.seed}) for member in usable]
        resolved = [member.resolve(data) for member in seeded]
        data.log["chosen"] = {
            "members": dict(
                zip(_names(resolved), map(chosen_settings, seeded, resolved), strict=True)
            )
        }
        return self.model_copy(update={"members": resolved})

    def fit(self, data: TrainingData) -> Scorer:
        names, chosen = _names(self.members), data.log.setdefault("chosen", {})
        validation = Validation.of(data, self.validation_fraction)
        weights: Array | ListWeights = np.full(len(names), 1 / len(names))
        if validation and self.likelihood(data.dataset):
            weights = prediction_weights(self._predictions(validation))
        elif validation:
            weights = fit_list_weights(self._predictions(validation), validation.data)
        del validation  # and with it a copy of the rows
        if isinstance(weights, ListWeights):
            chosen["weights"] = _describe(names, weights)
            used = weights.used_members
            return weights.blend(self._fit_members(used, data), data)
        chosen["weights"] = dict(zip(names, _rounded(weights), strict=True))
        used = np.flatnonzero(weights)
        return BlendModel(self._fit_members(used, data), weights[used].tolist())

    def _fit_members(self, numbers: Any, data: TrainingData) -> list[Scorer]:
        return [self.members[n].fit(data.with_new_log()) for n in numbers]

    def _predictions(self, validation: Validation) -> list[Predictions]:
        scorers = self._fit_members(range(len(self.members)), validation.data)
        return [validation.predictions(scorer, self) for scorer in scorers]


def _names(members: list[Recommender]) -> list[str]:
    """Name each member by its solver, with its number where several have the same."""
    uses = Counter(member.solver for member in members)
    return [f"{m.solver} {n}" if uses[m.solver] > 1 else m.solver for n, m in enumerate(members, 1)]


def _rounded(weights: Array) -> list[float]:
    return [float(f"{weight:.3g}") for weight in weights]


def _describe(names: list[str], weights: ListWeights) -> dict[str, Any]:
    """Return the weights for users with a history, by name."""
    found: dict[str, Any] = {
        name: dict(zip(("linear", "saturating"), _rounded(own), strict=True))
        for name, own in zip(
            names, np.column_stack([weights.linear[0], weights.saturating[0]]), strict=True
        )
    }
    labels = [f"half-life {each:g}" for each in HALF_LIVES] + ["has had it"]
    for name, own in (("trend", weights.trend[0]), ("repeats", weights.repeat[0])):
        if len(own):
            found[name] = dict(zip(labels, _rounded(own), strict=False))
    return found | {"newness": _rounded(weights.newness)[0]}
