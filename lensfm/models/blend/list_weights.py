"""A ranking blend's weights, by a softmax regression over each validation user's shortlist."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lensfm.core.arrays import Array, find, rank_in_group
from lensfm.core.threads import parallel_map, serial_blas
from lensfm.evaluation.predictions import Predictions
from lensfm.interface.scorer import Scorer, query_batches
from lensfm.interface.training_data import TrainingData
from lensfm.models.blend.list_scorer import ListBlendModel, saturated
from lensfm.models.blend.regression import softmax_regression
from lensfm.models.fitting.recency_terms import RecencyTerms, own_items
from lensfm.topn.ranking import item_scores, leave_out, top_k

# A shortlist has each member's best items, and the trend's. A short one fits the weights to the top
# of the lists, but with few users it holds too few relevant items. So its length follows the users.
SHORTLISTED = 20_000  # items from each source, for all users together
SHORTEST, LONGEST = 25, 70
NEW_ITEMS = 10  # of each member's best new items
RANDOM_ITEMS = 20  # which keep the weights from favouring items that no member would list
EQUAL_SHARES, JUDGED_LENGTH = (0.0, 0.5, 1.0), 20  # see `_toward_equal_weights`
PRIOR_WEIGHT = 0.2  # of each member, where validation rows say nothing
SAMPLED_USERS, NEGLIGIBLE_SPREAD = 32, 0.01  # see `_spreads`


class Candidates(NamedTuple):
    """The items on the shortlists of the users who have a relevant one there, user by user."""

    user: Array  # numbered from 0
    item: Array
    has_history: Array
    scores: Array  # [members, candidates]
    repeats: Array  # [features, candidates]; see `repeat_features`
    target: Array  # a user's relevant items share a weight of 1


@dataclass(frozen=True)
class ListWeights:
    """See `ListBlendModel`. `trend` and `repeat` are [2, features], and empty where not used."""

    spreads: Array
    stand_ins: Array
    linear: Array
    saturating: Array
    trend: Array
    repeat: Array
    newness: Array

    @property
    def used_members(self) -> Array:
        """The numbers of the members that have a weight, and at least one."""
        has_weight = (self.linear + self.saturating)[0] > 0
        return np.flatnonzero(has_weight) if has_weight.any() else np.arange(1)

    def blend(self, members: list[Scorer], data: TrainingData) -> ListBlendModel:
        """Return the blend of the `used_members`, with the trends as of this data's last row."""
        recency, used = None, self.used_members
        if self.trend.size or self.repeat.size:
            trend = (
                self.trend @ data.trend.features(data.n_items + 1).T if self.trend.size else None
            )
            repeat = self.repeat[0] if self.repeat.size else None
            recency = RecencyTerms(trend, repeat, data.trend.starts, lag=int(uses_trend(data)))
        return ListBlendModel(
            members=members,
            spreads=self.spreads[used],
            linear=self.linear[:, used],
            saturating=self.saturating[:, used],
            is_new=np.append(data.pairs.item_counts == 0, True),
            newness=self.newness,
            stand_ins=self.stand_ins[used],
            recency=recency,
        )


def uses_trend(data: TrainingData) -> bool:
    return data.looks_ahead and data.split.kind == "temporal"


def uses_repeats(data: TrainingData) -> bool:
    return data.looks_ahead and data.repeats


def _candidates(
    members: Sequence[Predictions], data: TrainingData, trends: Array, blend: Scorer | None
) -> Candidates:
    """Shortlist each user's items, without looking at which are relevant, and describe them."""
    test, model = members[0].test, members[0].model
    users = test.catalog_users[test.n_relevant[test.catalog_users] > 0]
    n_items, relevant, new_items = (
        len(model.items),
        test.relevant,
        np.flatnonzero(model.item_counts == 0),
    )
    length = min(n_items, int(np.clip(SHORTLISTED // max(len(users), 1), SHORTEST, LONGEST)))
    trending = np.argsort(-trends[:, 1::2].T, kind="stable")[:, :length].ravel()

    def work(part: slice) -> Candidates:
        own = users[part]
        queries = model.queries(test.model_rows[own])
        every = [item_scores(member.model, queries) for member in members]
        is_listed = np.zeros((len(own), n_items), bool)
        rng, rows = np.random.default_rng(part.start), np.arange(len(own))[:, None]
        is_listed[rows, rng.integers(n_items, size=(len(own), RANDOM_ITEMS))] = True
        is_listed[:, trending] = True
        for member, scores in zip(members, every, strict=True):
            if not data.repeats:
                leave_out(scores, queries.history.items)
            served = np.flatnonzero(member.model.scorer.can_personalize(queries))
            if len(served):
                is_listed[served[:, None], top_k(scores[served], length)[0]] = True
            if len(new_items) and member.model.scorer.ranks_new_items:
                best = top_k(scores.take(new_items, axis=1), min(NEW_ITEMS, len(new_items)))[0]
                is_listed[rows, new_items[best]] = True
        history = queries.history.items
        if blend:
            scores = blend.score_items(queries)
            if not data.repeats:
                leave_out(scores, history)
            is_listed[rows, top_k(scores, length)[0]] = True
        is_listed[history.entry_rows, history.indices] = data.repeats
        is_relevant, wanted = np.zeros_like(is_listed), relevant.take(own)
        is_relevant[wanted.entry_rows, wanted.indices] = True
        is_listed &= (is_listed & is_relevant).any(axis=1, keepdims=True)
        user, item = np.nonzero(is_listed)
        repeats = np.zeros((0, len(user)), np.float32)
        if uses_repeats(data):
            query, had, features = own_items(queries, data.trend.starts, int(uses_trend(data)))
            position = find((query << 32) + had, (user << 32) + item)
            repeats = np.pad(features, [(0, 1), (0, 0)])[position].T
        return Candidates(
            user + part.start,
            item,
            queries.history_sizes[user] > 0,
            np.array([scores[user, item] for scores in every]),
            repeats,
            is_relevant[user, item] / test.n_relevant[own][user],
        )

    with serial_blas():
        parts = parallel_map(work, query_batches(len(users), n_items) or [slice(0, 0)])
    found = Candidates(*(np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)))
    return found._replace(user=np.unique(found.user, return_inverse=True)[1])


def _spreads(members: Sequence[Predictions], candidates: Candidates) -> Array:
    """Return each member's standard deviation within the shortlists of users who have a history.

    The validation users may all be new, so that a member's scores for them are zero but for
    rounding. It then gets the deviation of its best scores for some training users.
    """
    model, user = members[0].model, candidates.user[candidates.has_history]
    fitted = np.flatnonzero(model.index.histories.items.sizes)
    sample, spreads = model.queries(fitted[:: len(fitted) // SAMPLED_USERS + 1]), []
    for member, scores in zip(members, candidates.scores[:, candidates.has_history], strict=True):
        means = np.bincount(user, scores) / np.maximum(np.bincount(user), 1)
        spread = np.sqrt(np.square(scores - means[user]).sum() / max(len(user), 1))
        best = top_k(item_scores(member.model, sample), min(sample.n_items, 3 * LONGEST))[1]
        usual = np.sqrt(best.var(axis=1).mean()) or 1
        spreads.append(spread if spread > NEGLIGIBLE_SPREAD * usual else usual)
    return np.array(spreads, float)


def fit_list_weights(members: Sequence[Predictions], data: TrainingData) -> ListWeights:
    """Fit the weights on validation rows, given the members and the data that they were fitted on.

    Weights with mixed signs can lift items that no member lists. So the regression is run twice,
    the second time with the first blend's own lists among the candidates.
    """
    trends = data.trend.features(data.n_items) if uses_trend(data) else np.zeros((data.n_items, 0))
    candidates = _candidates(members, data, trends, None)
    weights = _regress(members, candidates, trends)
    if not data.looks_ahead:
        return _toward_equal_weights(weights, members, candidates)
    if not (weights.trend.size or weights.repeat.size):
        return weights
    blend = weights.blend([members[m].model.scorer for m in weights.used_members], data)
    return _regress(members, _candidates(members, data, trends, blend), trends)


def _toward_equal_weights(
    weights: ListWeights, members: Sequence[Predictions], candidates: Candidates
) -> ListWeights:
    """Add an equal linear weight to each member, of the size that gives the best NDCG.

    The regression favours the member whose scores are the best log probabilities. The top of a list
    can gain more from the others than that says.
    """
    scores, _, is_new = _standardized(members, candidates, weights.spreads)
    fitted = weights.linear[0] @ scores + weights.saturating[0] @ saturated(scores)
    fitted += weights.newness[0] * is_new
    typical = (weights.linear[0] + weights.saturating[0] / 2).mean()

    def ndcg(share: float) -> float:
        blended = fitted + share * typical * scores.sum(axis=0)
        place = rank_in_group(candidates.user, np.argsort(-blended, kind="stable"))
        # The ideal DCG grows about as the root of a user's number of relevant items.
        return float(np.sqrt(candidates.target) @ ((place < JUDGED_LENGTH) / np.log2(place + 2)))

    share = max(EQUAL_SHARES, key=ndcg)
    return replace(weights, linear=weights.linear + np.float32(share * typical))


def _standardized(
    members: Sequence[Predictions], candidates: Candidates, spreads: Array
) -> tuple[Array, Array, Array]:
    """Return the members' scores in units of their spreads, the stand-ins, and which are new."""
    is_new = members[0].model.item_counts[candidates.item] == 0
    scores, stand_ins = candidates.scores / spreads[:, None], np.zeros(len(members))
    for m, member in enumerate(members):
        if not member.model.scorer.ranks_new_items:
            old = scores[m, ~is_new & candidates.has_history]
            scores[m, is_new] = stand_ins[m] = old.mean() if len(old) else 0
    return scores, stand_ins, is_new


def _regress(members: Sequence[Predictions], candidates: Candidates, trends: Array) -> ListWeights:
    """Fit the weights on these candidates.

    A user without a history has the same weights plus differences, which the prior holds near zero.
    """
    n_members, spreads = len(members), _spreads(members, candidates)
    scores, stand_ins, is_new = _standardized(members, candidates, spreads)
    groups = [
        scores,
        saturated(scores),
        trends[candidates.item].T,
        candidates.repeats,
        is_new[None],
    ]
    shared = np.vstack(groups, dtype=float)
    prior_mean, lowest = np.zeros(len(shared)), np.full(len(shared), -np.inf)
    prior_mean[:n_members], lowest[: 2 * n_members] = PRIOR_WEIGHT, 0
    features = shared
    if not candidates.has_history.all():
        features = np.vstack([shared, shared * ~candidates.has_history])
        prior_mean, lowest = (
            np.pad(prior_mean, (0, len(shared))),
            np.pad(lowest, (0, len(shared)), constant_values=-np.inf),
        )
    with serial_blas():
        weights = softmax_regression(
            features, candidates.user, candidates.target, prior_mean, lowest
        )
    own, differences = weights[: len(shared)], weights[len(shared) :]
    by_kind = np.array([own, own + differences if len(differences) else own], np.float32)
    linear, saturating, trend, repeat, newness = np.split(
        by_kind, np.cumsum([len(each) for each in groups[:-1]]), axis=1
    )
    return ListWeights(spreads, stand_ins, linear, saturating, trend, repeat, newness[:, 0])
