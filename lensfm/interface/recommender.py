"""A model's settings, which fit on `TrainingData` and return a `Scorer`."""

import inspect
import textwrap
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import Field

from lensfm.core.errors import LensfmError
from lensfm.core.settings import Settings
from lensfm.data.ids import feature_name
from lensfm.features.encoded import EncodedDataset
from lensfm.features.names import Selection, select_features
from lensfm.interface.likelihoods import SQUARED_ERROR, Likelihood
from lensfm.interface.scorer import Scorer
from lensfm.interface.training_data import TrainingData


class Recommender(Settings):
    """One entry of `models:`. A subclass adds its keys as fields, and implements `fit`."""

    predicts_ratings: ClassVar[bool] = False  # a short way to give it the squared error

    solver: str
    features: list[str] = []
    seed: int = Field(default=0, ge=0, lt=2**63)

    @classmethod
    def __pydantic_init_subclass__(cls, **keywords: Any) -> None:
        """Add the keys and their defaults to the docstring, where `help` shows them."""
        keys = [
            name if field.is_required() else f"{name}={field.default!r}"
            for name, field in cls.model_fields.items()
        ]
        listed = textwrap.fill("Keys: " + ", ".join(keys), 96)
        cls.__doc__ = f"{inspect.cleandoc(cls.__doc__ or '')}\n\n{listed}".strip()

    def fit(self, data: TrainingData) -> Scorer:
        """Fit on all of the data, and return the fitted model."""
        raise LensfmError(f"{type(self).__name__} needs a method fit")

    def likelihood(self, dataset: EncodedDataset) -> Likelihood | None:
        """Return what it predicts on this dataset, or None if its scores only order items."""
        return SQUARED_ERROR if self.predicts_ratings else None

    def why_not(self, dataset: EncodedDataset) -> str | None:
        """Say why it has nothing to learn from this dataset, or return None."""
        likelihood = self.likelihood(dataset)
        return likelihood.why_not(dataset) if likelihood else dataset.lacks_pairs

    def resolve(self, data: TrainingData) -> Self:
        """Return a copy in which each `auto` setting has its value. It is called before `fit`."""
        return self

    def with_auto(self, values: Mapping[str, Any]) -> Self:
        """Return a copy with these values for the settings that are `auto`."""
        chosen = {key: value for key, value in values.items() if getattr(self, key) == "auto"}
        return self.model_copy(update=chosen)

    def check(self, dataset: EncodedDataset) -> None:
        """Refuse, before any fit, settings that can't work on this dataset."""
        if self.features and not (dataset.lacks_pairs and self.why_not(dataset)):
            self.check_features(select_features(self.features, dataset))

    def check_features(self, selection: Selection) -> None:
        """Refuse the feature groups that this solver can't use."""

    def uses_order(self, data: TrainingData) -> bool:
        """Tell whether its queries need their histories in time order, which takes a sort."""
        return True

    def task_on(self, data: TrainingData) -> str | None:
        """Return what a resolved ranking model learns to predict, if it has a choice."""
        return None

    def has_feature(self, name: str) -> bool:
        return name in map(feature_name, self.features)

    def uses_context(self, column: str) -> bool:
        """Tell whether a context column is among the features. With none named, any may be."""
        return not self.features or self.has_feature(column) or self.has_feature("context")
