"""An FM's score for one user and item, as a sum of terms."""

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array
from lensfm.data.interactions import Interactions
from lensfm.features.contexts import COLUMN_PREFIX, context_rows
from lensfm.features.groups import attribute_group
from lensfm.models.base import Contribution
from lensfm.models.fm.model import FMModel, dot
from lensfm.models.fm.ridge import rating_shares
from lensfm.models.queries import Queries


def contributions(model: FMModel, query: Queries, item: int) -> list[Contribution]:
    """Split the score by feature.

    A feature j of the user or context gets x_j (w_j + <v_j, q_i>), and an attribute of the item
    gets x_j w_j. What is left is that of the global mean and of the two ids.
    """
    index, scale = query.index, model.scaling.output_scale
    item_vector = model.items.factors[item, :, : model.rank]
    ((items, values),) = query.history

    def with_item(weights: Array) -> Array:
        return np.asarray((weights[..., 0] + dot(weights[..., 1:], item_vector)).mean(axis=-1))

    terms: list[tuple[str, str, float]] = []
    if model.prior and model.is_implicit and len(items):
        ratings = Interactions(np.zeros_like(items), items, values).one_per_pair(is_log=True)
        shares = rating_shares(model, model.prior, ratings) @ item_vector[0]
        terms += [
            ("history", index.items.label(j), s) for j, s in zip(ratings.item, shares, strict=True)
        ]
    if "history" in model.users.weights:
        trained = items[items < model.items.n_trained]
        shares = with_item(model.users.weights["history"][trained]) / np.sqrt(len(items) + 1)
        terms += [
            ("history", index.items.label(j), s) for j, s in zip(trained, shares, strict=True)
        ]
    for side, entities, row in (
        (model.users, index.users, query.row[0]),
        (model.items, index.items, item),
    ):
        for name in side.attributes if row != UNKNOWN else ():
            group = attribute_group(name, entities.take(np.array([row])))
            weights = side.weights[name][group.table.indices]
            shares = with_item(weights) if side is model.users else weights[..., 0].mean(axis=1)
            for column, share in zip(group.table.indices, shares * group.table.data, strict=True):
                terms.append((name, group.labels[column], share))
    for block, table in model.contexts.items():
        if (name := block.removeprefix(COLUMN_PREFIX)) in query.context:
            (row,) = context_rows(block, table.keys, query)
            weights = np.column_stack([table.bias[row], table.factors[row]])
            terms.append(("context", name, float(with_item(weights))))
    found = [Contribution(group, feature, scale * float(share)) for group, feature, share in terms]
    rest = float(model.score_items(query)[0, item]) - sum(each.value for each in found)
    return [*found, Contribution("other", "the mean and the ids", rest)]
