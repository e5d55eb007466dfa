"""Feature weights folded into one row of [bias, factors] for each user, item and context."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array
from lensfm.core.threads import parallel_map
from lensfm.features.groups import FROM_RATINGS, POOLED, SIDES, Group, build_groups, familiarity
from lensfm.features.matrix import BlockMatrix, profiles_of
from lensfm.model.fitted import Context, Fitted, Side
from lensfm.model.weights import Weights

OTHER = {"user": "item", "item": "user"}


def fold(
    matrix: BlockMatrix, weights: Weights, ranks_only: bool, training: dict[str, Any]
) -> Fitted:
    features = matrix.features
    by_group = {
        side: {name: weights.blocks[side][span] for name, span in matrix.blocks[side].spans.items()}
        for side in SIDES
    }

    def fold_side(side: str) -> Side:
        profiles = profiles_of(features, side, queried=True)
        groups = build_groups(list(by_group[side]), profiles)
        mean = weights.means.get(side, np.zeros(weights.blocks[side].shape[1:], np.float32))
        counts = np.append(profiles.counts, 0)
        rows, shares = len(counts), (counts / counts.sum()).astype(np.float32)
        typical = {
            each.name: np.tensordot(shares @ each.table, by_group[side][each.name], 1)
            for each in groups
            if each.name in FROM_RATINGS
        }
        familiar = np.where(counts, 1, familiarity(counts[UNKNOWN:], counts))
        vectors = sum_groups(groups, by_group[side], mean, typical, familiar, weights.inner_pairs)
        as_partner = by_group[OTHER[side]].get(POOLED[OTHER[side]])
        pools = POOLED[side] in by_group[side]
        return Side(
            bias=vectors[..., 0].copy(),
            factors=widen(side, vectors, counts, familiar, pools, as_partner),
            variance=_for_all_rows(weights.variances.get(side), rows),
            noise_factor=_for_all_rows(weights.noise_factors.get(side), rows),
            entities=profiles.entities,
            counts=profiles.counts,
            trained=profiles.trained,
            groups=list(by_group[side]),
            weights={name: each for name, each in by_group[side].items() if name != side},
            mean=mean,
            typical=typical,
        )

    contexts = {}
    for name, keys in matrix.keys.items():
        vectors = np.pad(weights.blocks[name], [(0, 1), (0, 0), (0, 0)])
        bias, factors = np.ascontiguousarray(vectors[..., 0]), vectors[..., 1:].copy()
        contexts[name] = Context(bias, factors, weights.variances.get(name), None, keys)
    users, items = parallel_map(fold_side, SIDES)
    return Fitted(
        users=users,
        items=items,
        contexts=contexts,
        rated=features.history,
        intercept=weights.intercept,
        unit=weights.unit,
        scale=features.scale,
        ranks_only=ranks_only,
        inner_pairs=weights.inner_pairs,
        prior=weights.prior,
        pairs=weights.pairs,
        training=training,
    )


def sum_groups(
    groups: Sequence[Group],
    weights: Mapping[str, Array],
    mean: Array,
    typical: Mapping[str, Array],
    familiar: Array,
    inner_pairs: bool,
) -> Array:
    """[row, snapshot, 1 + rank]. The pairs inside the block go into the bias.

    As far as a row is not familiar, a group in `typical` gives that in place of its own sum.
    """
    total = np.tile(mean, (len(familiar), 1, 1))
    strange = np.flatnonzero(familiar < 1)
    squares = np.zeros_like(total[..., 0])
    inner_pairs = inner_pairs and sum(group.table.shape[1] for group in groups) > 1
    for group in groups:
        own = weights[group.name]
        part = (group.table @ own.reshape(len(own), mean.size)).reshape(total.shape)
        if (usual := typical.get(group.name)) is not None:
            part[strange] = usual + familiar[strange, None, None] * (part[strange] - usual)
        total += part
        if inner_pairs and len(own) == 1:
            squares += _dot(part[..., 1:], part[..., 1:])
        elif inner_pairs:
            squares += group.table.power(2) @ _dot(own[..., 1:], own[..., 1:])
        del part  # or two would be held at once
    if inner_pairs:
        total[..., 0] += (_dot(total[..., 1:], total[..., 1:]) - squares) / 2
    return total


def widen(
    side: str, vectors: Array, counts: Array, familiar: Array, pools: bool, as_partner: Array | None
) -> Array:
    """The factors, with more columns that count the queried pair in `history` and `audience`.

    Querying (u, i) adds a * y to the user's vector p, where a = 1 / sqrt(ratings of u + 1) and y
    is i's weight in `history`; likewise c * z to the item's vector q. The score is then the
    product of [p, a, z0 + z.p, a * z] and [q, y0 + y.q, c, c * y].
    """
    factors = vectors[..., 1:]
    if not pools and as_partner is None:
        return factors.copy()
    partner = np.zeros_like(vectors)
    if as_partner is not None:
        partner[: len(as_partner)] = as_partner
    share = (pools * familiar / np.sqrt(counts + 1)).astype(np.float32)[:, None, None]
    gain = (partner[..., 0] + _dot(partner[..., 1:], factors))[..., None]
    middle = [np.broadcast_to(share, gain.shape), gain]
    both = [share * partner[..., 1:]] if pools and as_partner is not None else []
    return np.concatenate([factors, *(middle if side == "user" else middle[::-1]), *both], axis=2)


def _dot(left: Array, right: Array) -> Array:
    return np.asarray(np.einsum("...k,...k->...", left, right))


def _for_all_rows(trained_then_unknown: Array | None, rows: int) -> Array | None:
    if trained_then_unknown is None:
        return None
    return np.pad(trained_then_unknown, (0, rows - len(trained_then_unknown)), mode="edge")
