"""Saved models of earlier format versions, each rewritten as the next."""

from typing import Any

import numpy as np

from lensfm.core.errors import LensfmError
from lensfm.data.ids import as_id

State = dict[str, Any]


def from_version_1(old: State) -> State:
    """Version 1 held the tables of one factorization machine, whichever solver had fitted it."""
    users, items = (_entities(old[side]["entities"]) for side in ("users", "items"))
    for side, entities in (("users", users), ("items", items)):
        sizes = {len(old[side][name]) - 1 for name in ("bias", "factors")}
        if sizes | {len(old[side]["counts"])} != {len(entities["ids"])}:
            raise LensfmError("it is damaged: its arrays are those of another model")
    rated = _csr(old["rated"])
    # It kept no ratings, and its scorers need none.
    values = np.full(len(rated["indices"]), old["scale"][1], np.float32)
    return {
        "scorer": _poly2(old, users, items) if old["pairs"] else _factorization_machine(old),
        "index": {
            "users": users,
            "items": items,
            "histories": {"items": rated, "values": values},
            "dislike": old["scale"][0] if old["scale"][0] < old["scale"][1] else None,
        },
        "item_counts": old["items"]["counts"],
        "n_trained_users": old["users"]["trained"],
        "contexts": {},
        "scale": old["scale"],
        "is_log": False,
        "predicts_ratings": not old["ranks_only"],
        "training": old["training"],
    }


def _csr(lists: State) -> State:
    return {"indptr": lists["starts"], "indices": lists["members"]}


def _entities(old: State) -> State:
    attributes = [
        {name: each[name] for name in ("name", "labels", "edges")}
        | {"matrix": _csr(each["members"]), "n_features": len(each["labels"])}
        for each in old["attributes"]
    ]
    # Files used to keep the id "501.0" apart from "501".
    ids = [as_id(each) or each for each in old["ids"]]
    return old | {"ids": ids if len(set(ids)) == len(ids) else old["ids"], "attributes": attributes}


def _scaling(old: State) -> State:
    return {"mean": old["intercept"], "scale": old["unit"]}


def _factorization_machine(old: State) -> State:
    from lensfm.models.fm.cold_start import estimate_shrinkage

    def embeddings(side: State) -> State:
        same = "bias", "factors", "variance", "noise_factor", "groups", "weights", "mean"
        return {name: side[name] for name in same} | {
            "n_trained": side["trained"],
            "population_means": side["typical"],
            "cold_start_shrinkage": estimate_shrinkage(side["counts"][: side["trained"]]),
        }

    state = {
        "users": embeddings(old["users"]),
        "items": embeddings(old["items"]),
        "contexts": old["contexts"],
        "scaling": _scaling(old),
        "within_block_pairs": old["inner_pairs"],
        "prior": old["prior"],
    }
    return {"$scorer": "fm", "state": state}


def _poly2(old: State, users: State, items: State) -> State:
    from lensfm.features.entities import Entities
    from lensfm.features.groups import GroupInputs
    from lensfm.models.fm.poly2 import feature_table

    tables = {}
    for name, entities in (("user", users), ("item", items)):
        side = old[f"{name}s"]
        inputs = GroupInputs(
            Entities.from_state(entities), side["counts"], side["trained"], for_query=True
        )
        tables[name] = vars(feature_table(side["groups"], inputs))
    state = {
        "tables": tables,
        "context_keys": {name: each["keys"] for name, each in old["contexts"].items()},
        "pair_keys": old["pairs"]["keys"],
        "pair_weights": old["pairs"]["values"],
        "scaling": _scaling(old),
    }
    return {"$scorer": "poly2", "state": state}


def from_version_2(old: State) -> State:
    """Version 2 kept no protocol, no kinds of attributes and no times in its histories.

    It took equal times in the order of the file, as the default protocol does.
    """
    index, training = old["index"], old["training"]
    kinds = {
        side: {each["name"]: _kind(each) for each in index[f"{side}s"]["attributes"]}
        for side in ("user", "item")
    }
    task = (training.get("settings", {}) | training.get("chosen", {})).get("task")
    return {key: value for key, value in old.items() if key != "predicts_ratings"} | {
        "likelihood": "squared_error" if old["predicts_ratings"] else None,
        "protocol": {"task": task},
        "reading": {"kinds": kinds},
        "other_rows": None,
    }


def _kind(attribute: State) -> str:
    if attribute["edges"] is not None:
        return "number"
    return "category" if any("," in each or ";" in each for each in attribute["labels"]) else "list"


MIGRATIONS = [from_version_1, from_version_2]
