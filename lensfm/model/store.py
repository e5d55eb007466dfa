"""A model on disk: a folder with model.json and arrays.npz."""

from pathlib import Path
from typing import Any

from lensfm.core.arrays import Lists
from lensfm.core.errors import LensfmError
from lensfm.core.storage import ARRAYS, check_replaceable, new_folder, read_bundle, write_bundle
from lensfm.features.attributes import Entities
from lensfm.model.fitted import Context, Fitted, Side
from lensfm.model.weights import PairWeights, Prior

# The fields of Fitted, and of all that it holds, are the format. A change to them needs a new
# version here, and a migration in `load_model`.
FORMAT_VERSION = 1
INDEX = "model.json"


def save_model(model: Fitted, folder: Path) -> None:
    check_replaceable(folder, {INDEX, ARRAYS}, "a model")
    with new_folder(folder) as draft:
        write_bundle(draft / INDEX, {"format_version": FORMAT_VERSION, "model": model})


def load_model(folder: Path) -> Fitted:
    saved = read_bundle(folder / INDEX)
    version = saved.get("format_version") if isinstance(saved, dict) else None
    if version != FORMAT_VERSION:
        raise LensfmError(
            f"{folder} has format version {version}, and this lensfm reads {FORMAT_VERSION}; "
            "upgrade lensfm"
        )

    def side(fields: dict[str, Any]) -> Side:
        fields["entities"] = Entities.restore(fields["entities"])
        return Side(**fields)

    try:
        model = saved["model"]
        parts = {
            "users": side(model["users"]),
            "items": side(model["items"]),
            "contexts": {name: Context(**each) for name, each in model["contexts"].items()},
            "rated": Lists(**model["rated"]),
            "scale": tuple(model["scale"]),
            "prior": model["prior"] and Prior(**model["prior"]),
            "pairs": model["pairs"] and PairWeights(**model["pairs"]),
        }
        return Fitted(**model | parts)
    except (KeyError, TypeError) as error:
        raise LensfmError(f"{folder} is damaged ({error!r})") from None
