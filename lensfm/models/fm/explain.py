"""An FM's score for one user and item, as a sum of terms."""

import numpy as np

from lensfm.core.arrays import Array, dot, unit_value
from lensfm.data.interactions import Interactions
from lensfm.features.attributes import Attribute
from lensfm.features.contexts import COLUMN_PREFIX, context_rows
from lensfm.features.entities import Entities
from lensfm.interface.queries import Queries
from lensfm.interface.scorer import Contribution
from lensfm.models.fm.embeddings import FMEmbeddings
from lensfm.models.fm.fold_in import rating_shares


def contributions(
    model: FMEmbeddings, query: Queries, item: int, score: float
) -> list[Contribution]:
    """Split the score by feature.

    A feature j of the user or context gets x_j (w_j + <v_j, q_i>), and an attribute of the item
    gets x_j w_j. The term of the user's id is shared among the ratings that it was fitted to, and
    the rest of the item's bias comes from other users. What is left is mostly the global mean.
    """
    item_vector = model.items.factors[item, :, : model.rank]
    ((items, values),) = query.history
    terms: list[tuple[str, str, float]] = []

    def with_item(weights: Array) -> Array:
        return np.asarray((weights[..., 0] + dot(weights[..., 1:], item_vector)).mean(axis=-1))

    def add_history(rows: Array, shares: Array) -> None:
        labels = map(query.items.label, rows.tolist())
        terms.extend(("history", *each) for each in zip(labels, shares, strict=True))

    def add_attribute(attribute: Attribute, weights: Array, interacts: bool) -> None:
        own = attribute.features
        shares = (
            with_item(weights[own.indices]) if interacts else weights[own.indices, :, 0].mean(1)
        )
        if attribute.is_content:  # whose many small terms say little one by one
            terms.append((attribute.name, attribute.describe(0), float(shares @ own.data)))
            return
        for column, share in zip(own.indices, shares * own.data, strict=True):
            terms.append((attribute.name, attribute.labels[column], share))

    if model.prior and "user" in model.users.groups and len(items) and not model.scaling.link:
        ratings = Interactions(np.zeros_like(items), items, values)
        ratings = ratings.one_per_pair(is_log=True) if model.is_implicit else ratings
        user = Entities([""], [None], list(query.attributes.values()))
        add_history(ratings.item, rating_shares(model, user, ratings, item))
    if "history" in model.users.weights:
        trained = items[items < model.items.n_trained]
        value = unit_value(np.array(len(items) + 1))
        add_history(trained, value * with_item(model.users.weights["history"][trained]))
    for name in model.users.attributes:
        add_attribute(query.attributes[name], model.users.weights[name], interacts=True)
    first_of_item = len(terms)
    for attribute in query.items.attributes:
        if (weights := model.items.weights.get(attribute.name)) is not None:
            add_attribute(attribute.take(np.array([item])), weights, interacts=False)
    if item < model.items.n_trained and not model.is_implicit:
        by_attributes = sum(share for *_, share in terms[first_of_item:])
        terms.append(("item", "other users", model.items.bias[item].mean() - by_attributes))
    for block, table in model.contexts.items():
        if (name := block.removeprefix(COLUMN_PREFIX)) in query.context:
            (row,) = context_rows(block, table.keys, query)
            weights = np.column_stack([table.bias[row], table.factors[row]])
            terms.append(("context", name, float(with_item(weights))))
    scale = model.scaling.output_scale
    found = [Contribution(group, feature, scale * float(share)) for group, feature, share in terms]
    rest = score - sum(each.value for each in found)
    return [*found, Contribution("other", "the mean and the rest", rest)]
