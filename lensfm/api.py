"""The Python interface: DataFrames in, a model out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lensfm.core.errors import LensfmError, error_context
from lensfm.core.notes import Note, warning_of_notes
from lensfm.data.advice import advise_arguments
from lensfm.data.descriptor import Descriptor
from lensfm.data.splits import Split
from lensfm.features.encoded import EncodedDataset, encode
from lensfm.features.holdout import without_test_rows
from lensfm.interface.recommender import Recommender
from lensfm.interface.training_data import TrainingData
from lensfm.models.fitting.training import train, with_filtered_rows
from lensfm.models.registry import names_plugin, parse_entry, recommender_class, use_plugins_of
from lensfm.models.store import load_model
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
    decimal: str | None = None,
    weights: str | dict[str, float] | None = None,
    where: str | Sequence[str] = (),
    context: str | Sequence[str] = (),
    columns: Mapping[str, str | None] | None = None,
    attributes: Mapping[str, str] | None = None,
    split: dict[str, Any] | None = None,
    repeats: bool = False,
    **entry: Any,
) -> Model:
    """Fit one model on all of `ratings`.

    The arguments from `scale` to `attributes` are those keys of dataset.yaml. `split` and `repeats`
    are as in params.yaml, and say what the model is for: how it carves validation rows, and what a
    ranking model predicts. Without a `split`, a model that names `recent` is for the next item.

    `entry` has the keys of one of `models:` in params.yaml: `solver`, `seed`, `features`, and those
    of its solver. `help(lensfm.solver("sgd"))` shows one solver's method and defaults.
    """
    from lensfm.data.tables import from_frame
    from lensfm.data.validate import build_dataset

    if names_plugin(entry):
        use_plugins_of(Path())
    recommender = parse_entry(entry)
    keys = {
        "scale": scale,
        "missing": missing,
        "skip_incomplete_rows": skip_incomplete_rows,
        "date_format": date_format,
        "decimal": decimal,
        "weights": weights,
        "where": where,
        "context": context,
        "columns": dict(columns or {}),
        "attributes": dict(attributes or {}),
    }
    descriptor = Descriptor.parse(keys)

    def table(frame: Any, name: str) -> Any:
        if frame is None and name != "ratings":
            return None
        return replace(from_frame(frame, name), roles=descriptor.roles(descriptor.ratings))

    with advise_arguments(keys):
        dataset = build_dataset(
            table(ratings, "ratings"), table(items, "items"), table(users, "users"), descriptor
        )
    with warning_of_notes() as notes:
        notes += [Note(text, is_warning=text.startswith("warning")) for text in dataset.notes]
        features = encode(dataset)
        holdout = without_test_rows(features, _protocol(split, recommender, features, notes))
        data = TrainingData(holdout.training(), holdout.split, repeats)
        if dropped := len(data.dataset.ratings) - len(data.interactions):
            notes.append(
                Note(f"{dropped:,} ratings repeat a (user, item) pair; the latest is kept")
            )
        if not features.has_labels and (reason := recommender.why_not(data.dataset)):
            notes.append(Note(f"{reason}, so this model's lists mean nothing; use a ranking model"))
        trained = with_filtered_rows(train(recommender, data), holdout)
    return Model(trained)


def _protocol(
    split: dict[str, Any] | None,
    recommender: Recommender,
    dataset: EncodedDataset,
    notes: list[Note],
) -> Split:
    """Return the split that a model is for. Without a method, its features and the times tell."""
    has_order = dataset.ratings.times_differ
    assumed = {"method": "given"}
    if has_order and recommender.has_feature("recent"):
        assumed["validation_method"] = "last"
    with error_context("split"):
        protocol = Split.parse(assumed | (split or {}))
    in_file_order = dataset.ratings.timestamp is not None and protocol.ties == "file"
    if protocol.predicts_future and not (has_order or in_file_order):
        notes.append(
            Note(
                f"split method {protocol.kind} needs timestamps that differ, and has none, "
                "so the model is fitted without order, as for a random split"
            )
        )
        return protocol.model_copy(update={"method": "given", "validation_method": "random"})
    return protocol


def load(path: str | Path, plugins: str | Path | None = None) -> Model:
    """Open a saved model. A class of your own is imported only from the project in `plugins`."""
    if not Path(path).is_dir():
        raise LensfmError(f"there is no folder {path}; a model is saved as one")
    if plugins is not None:
        use_plugins_of(Path(plugins))
    return Model(load_model(Path(path), allow_plugins=plugins is not None))


def solver(name: str) -> type[Recommender]:
    """Return the class of a built-in solver, whose `help` shows its method and its keys."""
    return recommender_class(name)
