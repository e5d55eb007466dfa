"""A blend's weights, from its members' predictions on validation rows."""

from collections.abc import Sequence

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.threads import parallel_map, serial_blas
from lensfm.evaluation.testset import Predictions
from lensfm.models.base import query_batches
from lensfm.topn.ranking import item_scores, leave_out, top_k

SHORTLIST = 40  # of each member's best items, which the weightings rank
CUTOFF = 20  # of the NDCG that judges them, which is less noisy than at 10
TRIALS_PER_MEMBER = 20
BEST_SHARE = 0.15  # of the weightings; their mean overfits less than the very best one


def rating_weights(members: Sequence[Predictions]) -> Array:
    """Return the non-negative weights that sum to 1 and minimize the squared error."""
    from scipy.optimize import nnls

    errors = np.column_stack([each.prediction - each.test.rows.value for each in members])
    # With weights that sum to 1, the blend's error is the weighted sum of the members' errors. The
    # solution with a row that draws their sum towards 1 is in proportion to the constrained one.
    system = np.vstack([errors / (np.linalg.norm(errors) or 1), np.ones(len(members))])
    weights, _ = nnls(system, np.append(np.zeros(len(errors)), 1))
    return np.asarray(weights / weights.sum())


def list_weights(members: Sequence[Predictions]) -> Array:
    """Return the weights with a high NDCG, from a seeded random search.

    Each member's scores are first divided by their spread among the shortlisted items.
    """
    scores, is_hit, n_relevant = _shortlists(members)
    is_listed: Array = np.all(np.isfinite(scores), axis=2)
    if not is_hit.any():
        return np.full(len(members), 1 / len(members))
    scores = np.where(is_listed[..., None], scores, 0)
    centres = (
        scores.sum(axis=1, keepdims=True) / np.maximum(is_listed.sum(axis=1), 1)[:, None, None]
    )
    spreads = np.sqrt(np.square(scores - centres)[is_listed].mean(axis=0, dtype=float))
    spreads[spreads == 0] = 1
    scores, is_listed, is_hit, n_relevant = (
        each[is_hit.any(axis=1)] for each in (scores, is_listed, is_hit, n_relevant)
    )
    discounts = 1 / np.log2(np.arange(min(CUTOFF, scores.shape[1])) + 2)
    ideal = np.cumsum(discounts)[np.minimum(n_relevant, len(discounts)) - 1]

    def ndcg(shares: Array) -> float:
        blended = np.where(
            is_listed,
            np.einsum("ucm,m->uc", scores, (shares / spreads).astype(np.float32)),
            np.float32(-np.inf),
        )
        top, _ = top_k(blended, len(discounts))
        return float(
            ((np.take_along_axis(is_hit, top, axis=1) * discounts).sum(axis=1) / ideal).sum()
        )

    trials = np.random.default_rng(0).dirichlet(
        np.ones(len(members)), TRIALS_PER_MEMBER * len(members)
    )
    best = np.argsort(parallel_map(ndcg, list(trials)), kind="stable")[
        -round(BEST_SHARE * len(trials)) :
    ]
    weights = trials[best].mean(axis=0) / spreads
    return np.asarray(weights / weights.sum())


def _shortlists(members: Sequence[Predictions]) -> tuple[Array, Array, Array]:
    """Return the scores [users, items, members] of the items that some member ranks highly.

    An item that is repeated or may not be listed scores -inf. Also returns which of the items are
    relevant, and each user's number of relevant items.
    """
    test, model = members[0].test, members[0].model
    users = test.catalog_users[test.n_relevant[test.catalog_users] > 0]
    queries = model.queries(test.model_rows[users])
    n_items = len(model.items)
    relevant = test.relevant

    def work(part: slice) -> tuple[Array, Array]:
        own = queries.take(part)
        every = [item_scores(member.model, own) for member in members]
        for scores in every if not test.settings.repeats else ():
            leave_out(scores, own.history.items)
        items = np.sort(np.hstack([top_k(scores, min(SHORTLIST, n_items))[0] for scores in every]))
        scores = np.stack([np.take_along_axis(each, items, axis=1) for each in every], axis=2)
        scores[np.diff(items, prepend=-1) == 0] = -np.inf
        wanted, is_relevant = relevant.take(users[part]), np.zeros((len(own), n_items), bool)
        is_relevant[wanted.entry_rows, wanted.indices] = True
        return scores, np.take_along_axis(is_relevant, items, axis=1) & np.isfinite(scores[..., 0])

    with serial_blas():
        parts = parallel_map(work, query_batches(len(users), n_items))
    if not parts:
        return np.zeros((0, 1, len(members))), np.zeros((0, 1), bool), np.zeros(0, int)
    scores, is_hit = map(np.concatenate, zip(*parts, strict=True))
    return scores, is_hit, test.n_relevant[users]
