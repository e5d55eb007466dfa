"""The two regressions that give a blend its weights."""

from collections.abc import Sequence

import numpy as np

from lensfm.core.arrays import Array, indptr_of
from lensfm.evaluation.predictions import Predictions

PRIOR_PRECISION = 1.0  # of each weight of the softmax regression, whose users each weigh 1


def prediction_weights(members: Sequence[Predictions]) -> Array:
    """Return the non-negative weights that sum to 1 and minimize the members' likelihood's loss."""
    from scipy.optimize import minimize

    likelihood, values = members[0].model.likelihood, members[0].test.rows.value
    assert likelihood
    scores, even = (
        np.array([each.score for each in members]),
        np.full(len(members), 1 / len(members)),
    )
    unit = likelihood.loss_and_gradient(even @ scores, values)[0].sum() or 1.0

    def objective(weights: Array) -> tuple[float, Array]:
        losses, gradients = likelihood.loss_and_gradient(weights @ scores, values)
        return losses.sum() / unit, scores @ gradients / unit

    sums_to_one = {"type": "eq", "fun": lambda weights: weights.sum() - 1}
    bounds = [(0, 1)] * len(members)
    found = minimize(objective, even, jac=True, bounds=bounds, constraints=sums_to_one, tol=1e-10).x
    return np.where(found > 1e-6, found, 0)


def softmax_loss(
    weights: Array, features: Array, user: Array, targets: Array
) -> tuple[float, Array]:
    """Return sum_c y_c (log Z - s_c) and its gradient, where s = weights @ features.

    `features` is [features, candidates], and `targets` has each candidate's y. Z sums exp(s) over
    the candidates of one user. `user` rises from 0 without gaps.
    """
    firsts = indptr_of(np.bincount(user))[:-1]
    scores = weights @ features
    scores -= np.maximum.reduceat(scores, firsts)[user]
    terms = np.exp(scores)
    sums, totals = np.add.reduceat(terms, firsts), np.add.reduceat(targets, firsts)
    loss = totals @ np.log(sums) - targets @ scores
    return float(loss), features @ (terms * (totals / sums)[user] - targets)


def softmax_regression(
    features: Array, user: Array, targets: Array, prior_mean: Array, lowest: Array
) -> Array:
    """Minimize `softmax_loss` under a normal prior, by L-BFGS, with no weight below `lowest`."""
    from scipy.optimize import Bounds, minimize

    if not len(user):
        return prior_mean
    # In units in which the features vary alike, L-BFGS takes far fewer steps.
    units = 1 / np.sqrt(features.var(axis=1) * targets.sum() + PRIOR_PRECISION)

    def objective(scaled: Array) -> tuple[float, Array]:
        weights = units * scaled
        loss, gradient = softmax_loss(weights, features, user, targets)
        offset = weights - prior_mean
        return loss + PRIOR_PRECISION * (offset @ offset) / 2, units * (
            gradient + PRIOR_PRECISION * offset
        )

    options = {"maxiter": 100, "ftol": 1e-7}
    found = minimize(
        objective,
        prior_mean / units,
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(lowest / units),
        options=options,
    )
    return np.asarray(units * found.x)
