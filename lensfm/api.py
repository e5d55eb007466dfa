"""The Python interface: DataFrames in, a model out."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lensfm.core.errors import LensfmError, advise_settings, error_context
from lensfm.data.descriptor import Descriptor
from lensfm.data.splits import Split
from lensfm.features.encoded import encode
from lensfm.features.holdout import filtered
from lensfm.models.base import TrainingData
from lensfm.models.registry import names_plugin, parse_entry, use_plugins_of
from lensfm.models.store import load_model
from lensfm.models.trained import not_applicable, train
from lensfm.serving.model import Model

if TYPE_CHECKING:
    import pandas as pd


def fit(
    ratings: "pd.DataFrame",
    items: "pd.DataFrame | None" = None,
    users: "pd.DataFrame | None" = None,
    *,
    scale: tuple[float, float] | None = None,
    missing: Sequence[float | str] = (),
    skip_incomplete_rows: bool = False,
    date_format: str | None = None,
    weights: str | dict[str, float] | None = None,
    context: Sequence[str] = (),
    split: dict[str, Any] | None = None,
    repeats: bool = False,
    **entry: Any,
) -> Model:
    """Fit one model on all of `ratings`. `entry` has the keys of one of `models:` in params.yaml.

    The arguments from `scale` to `context` are those keys of dataset.yaml. `split` and `repeats`
    are as in params.yaml, and say what the model is for: how it carves validation rows, and
    whether a ranking model predicts hidden items or the next ones.
    """
    from lensfm.data.tables import from_frame
    from lensfm.data.validate import build_dataset

    if names_plugin(entry):
        use_plugins_of(Path())
    recommender = parse_entry(entry)
    with error_context("split"):
        protocol = Split.parse({"method": "given"} | (split or {}))
    keys = {
        "scale": scale,
        "missing": missing,
        "skip_incomplete_rows": skip_incomplete_rows,
        "date_format": date_format,
        "weights": weights,
        "context": context,
    }
    with advise_settings(keys):
        dataset = build_dataset(
            from_frame(ratings, "ratings"),
            None if items is None else from_frame(items, "items"),
            None if users is None else from_frame(users, "users"),
            Descriptor.parse(keys),
        )
    for note in dataset.notes:
        logging.getLogger(__name__).info(note)
    data = TrainingData(filtered(encode(dataset), protocol.filter), protocol, repeats)
    if dropped := len(data.dataset.ratings) - len(data.interactions):
        warnings.warn(
            f"{dropped:,} ratings repeat a (user, item) pair; the latest is kept", stacklevel=2
        )
    if (reason := not_applicable(recommender, data)) and not dataset.is_log:
        warnings.warn(
            f"{reason}, so this model's lists mean nothing; use a ranking model", stacklevel=2
        )
    return Model(train(recommender, data))


def load(path: str | Path, plugins: str | Path | None = None) -> Model:
    """Open a saved model. A class of your own is imported only from the project in `plugins`."""
    if not Path(path).is_dir():
        raise LensfmError(f"there is no folder {path}; a model is saved as one")
    if plugins is not None:
        use_plugins_of(Path(plugins))
    return Model(load_model(Path(path), allow_plugins=plugins is not None))
