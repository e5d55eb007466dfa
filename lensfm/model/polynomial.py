"""Scores from a free weight for each pair of features, which can't be folded into factors."""

from collections.abc import Mapping
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from lensfm.core.arrays import UNKNOWN, Array, find
from lensfm.features.groups import Profiles, build_groups, one_each
from lensfm.features.matrix import join_tables
from lensfm.features.pairs import pair_products
from lensfm.model.fitted import Fitted


class _Layout:
    """The blocks' feature tables, and the weights between user and item features."""

    def __init__(self, model: Fitted) -> None:
        assert model.pairs
        self.tables = {}
        for name, side in (("user", model.users), ("item", model.items)):
            profiles = Profiles(side.entities, side.counts, side.trained, queried=True)
            tables = [group.table for group in build_groups(side.groups, profiles)]
            self.tables[name] = join_tables(tables, len(side.entities) + 1)
        for name, context in model.contexts.items():
            self.tables[name] = one_each(len(context.keys), len(context.keys))
        widths = [table.shape[1] for table in self.tables.values()]
        places = np.divmod(model.pairs.keys, sum(widths))
        square = sparse.csr_array((model.pairs.values, places), shape=(sum(widths),) * 2)
        self.across = square[: widths[0], widths[0] : widths[0] + widths[1]]


_layouts: WeakKeyDictionary[Fitted, _Layout] = WeakKeyDictionary()


def _layout(model: Fitted) -> _Layout:
    return _layouts.get(model) or _layouts.setdefault(model, _Layout(model))


def pair_scores(model: Fitted, rows: Mapping[str, Array]) -> Array:
    """A block that `rows` lacks is unknown, and so is a pair that training never saw: zero."""
    assert model.pairs
    unknown = np.full(len(next(iter(rows.values()))), UNKNOWN)
    parts = [table[rows.get(name, unknown)] for name, table in _layout(model).tables.items()]
    starts, keys, values = pair_products(sparse.hstack(parts, format="csr"))
    places = find(model.pairs.keys, keys)
    terms = np.where(places == UNKNOWN, 0, values * model.pairs.values[places])
    owners = np.repeat(np.arange(len(unknown)), np.diff(starts))
    return np.bincount(owners, terms, len(unknown))


def pair_score_matrix(model: Fitted, users: Array) -> Array:
    """For these users and every item, without a context."""
    layout, alone = _layout(model), partial(pair_scores, model)
    by_user = alone({"user": users}) - alone({"user": users * 0 + UNKNOWN})
    by_item = alone({"item": np.arange(len(model.items.entities))})
    across = layout.tables["user"][users] @ layout.across @ layout.tables["item"][:-1].T
    return np.asarray(across.toarray() + by_user[:, None] + by_item)
