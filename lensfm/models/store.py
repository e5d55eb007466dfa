"""A model on disk: a folder with model.json and arrays.npz."""

import math
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

from lensfm.core.bundle import ARRAYS, fields_of, read_bundle, write_bundle
from lensfm.core.errors import LensfmError, error_context
from lensfm.core.storage import check_replaceable, new_folder
from lensfm.data.dataset import Reading
from lensfm.data.interactions import Interactions
from lensfm.features.entities import Entities
from lensfm.interface.histories import Histories
from lensfm.interface.likelihoods import LIKELIHOODS
from lensfm.interface.queries import ModelIndex
from lensfm.interface.scorer import Scorer
from lensfm.interface.trained import OtherRows, Protocol, TrainedModel
from lensfm.models.migrations import MIGRATIONS
from lensfm.models.registry import scorer_class, scorer_name

# The fields of TrainedModel, and the state of each of lensfm's scorers, are the format. A change to
# them needs a new version here, and a step in migrations.py.
FORMAT_VERSION = 3
INDEX = "model.json"
SCORER, SPARSE = "$scorer", "$csr"


class NotApplicable(LensfmError):
    """The pipeline fitted no model here, since the data lacks what it needs."""

    reason = ""


def save_model(model: TrainedModel, folder: Path) -> None:
    """Write a model, in place of an earlier one and of nothing else."""
    named = {
        "scorer": _to_state(model.scorer),
        "likelihood": model.likelihood and model.likelihood.name,
    }
    _save({"model": fields_of(model) | named}, folder)


def save_not_applicable(reason: str, folder: Path) -> None:
    """Write, in place of a model, why there is none. DVC needs each stage to have its output."""
    _save({"not_applicable": reason}, folder)


def _save(content: dict[str, Any], folder: Path) -> None:
    check_replaceable(folder, "a model", {INDEX, ARRAYS})
    with new_folder(folder) as draft:
        write_bundle(draft / INDEX, {"format_version": FORMAT_VERSION} | content)


def _to_state(value: Any) -> Any:
    """Replace each scorer and sparse matrix, at any depth, by what JSON and arrays can hold."""
    if isinstance(value, Scorer):
        if type(value).state is Scorer.state and not is_dataclass(value):
            raise LensfmError(f"{type(value).__name__} should be a dataclass, or have state()")
        return {SCORER: scorer_name(value), "state": _to_state(value.state())}
    if hasattr(value, "tocsr"):
        matrix = value.tocsr()
        return {SPARSE: [matrix.data, matrix.indices, matrix.indptr], "shape": matrix.shape}
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise LensfmError("a dict can be saved only if its keys are text")
        return {key: _to_state(each) for key, each in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        raise LensfmError(f"the number {value} can be saved only inside an array")
    return [_to_state(each) for each in value] if isinstance(value, list) else value


def _from_state(value: Any, allow_plugins: bool) -> Any:
    if isinstance(value, list):
        return [_from_state(each, allow_plugins) for each in value]
    if not isinstance(value, dict):
        return value
    if SCORER in value:
        kind = scorer_class(value[SCORER], allow_plugins)
        return kind.from_state(_from_state(value["state"], allow_plugins))
    if SPARSE in value:
        from scipy.sparse import csr_array

        return csr_array(tuple(value[SPARSE]), shape=tuple(value["shape"]))
    return {key: _from_state(each, allow_plugins) for key, each in value.items()}


def load_model(folder: Path, allow_plugins: bool = False) -> TrainedModel:
    """Read a model of this or any earlier format."""
    saved = read_bundle(folder / INDEX)
    version: Any = saved.get("format_version")
    if version not in range(1, FORMAT_VERSION + 1):
        raise LensfmError(
            f"{folder} has format version {version}, and this lensfm reads 1 to {FORMAT_VERSION}; "
            "upgrade lensfm"
        )
    if reason := saved.get("not_applicable"):
        error = NotApplicable(f"{folder.name} is not applicable, since {reason}")
        error.reason = reason
        raise error
    try:
        with error_context(str(folder)):
            model = saved["model"]
            for step in MIGRATIONS[version - 1 :]:
                model = step(model)
            return _model_from_state(model, allow_plugins)
    except LensfmError:
        raise
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise LensfmError(f"{folder} is damaged ({error!r})") from None


def _model_from_state(model: dict[str, Any], allow_plugins: bool) -> TrainedModel:
    index, others = model["index"], model["other_rows"]
    users, items = (Entities.from_state(index[side]) for side in ("users", "items"))
    histories = Histories.from_state(index["histories"])
    parts = {
        "scorer": _from_state(model["scorer"], allow_plugins),
        "index": ModelIndex(**index | {"users": users, "items": items, "histories": histories}),
        "scale": tuple(model["scale"]),
        "likelihood": model["likelihood"] and LIKELIHOODS[model["likelihood"]],
        "protocol": Protocol(**model["protocol"]),
        "reading": Reading(**model["reading"]),
        "other_rows": others and OtherRows(others["user_ids"], Interactions(**others["rows"])),
    }
    return TrainedModel(**model | parts)
