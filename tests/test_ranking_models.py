"""The softmax FM, EASE and the blend, against naive references and planted structure."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from helpers import DEFAULTS, IDS, evaluated, features_of, rmse
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import logsumexp
from sklearn.linear_model import Ridge

import lensfm
from lensfm.data.splits import Split
from lensfm.features.holdout import Holdout
from lensfm.models.ease import weights as ease_weights
from lensfm.models.softmax.attribute_mapping import POPULARITY_POWER, RIDGE, map_unrated_items
from lensfm.models.softmax.training import (
    Hyperparameters,
    SoftmaxTrainer,
    inclusion_probabilities,
)
from lensfm.models.softmax.kernels import Encoder, Objective, Sequences, plan_batch

pytestmark = pytest.mark.filterwarnings("ignore:.*most rated")


@pytest.mark.parametrize(
    "objective", [Objective(0.0, 1, 1), Objective(0.0, 3, 2), Objective(0.3, 99, 99)]
)
@pytest.mark.parametrize("negatives", [12, 5])
def test_the_softmax_gradient_equals_finite_differences(objective, negatives):
    rng, n_items, rank, decays = np.random.default_rng(0), 12, 3, (0.0, 0.6, 1.0)
    item = np.concatenate([rng.permutation(n_items)[:n] for n in (7, 5, 12)]).astype(np.int32)
    extras = n_items + rng.integers(2, size=(24, 1), dtype=np.int32)
    data = Sequences(
        np.array([0, 7, 12, 24]), item, *rng.uniform(0.2, 1, (2, 24)).astype("f4"), extras
    )
    inputs, outputs = (rng.random((14, 9)) * (rng.random((14, 9)) < 0.5) for _ in range(2))
    settings = Hyperparameters(rank, 1, 1, negatives, 0.01, 0, 0, decays, 2.0, True)
    trainer = SoftmaxTrainer(
        data, objective, *map(sparse.csr_array, (inputs, outputs)), settings, 0
    )
    columns = [*range(rank), trainer.width - 1]
    trainer.adam.weights[:, columns] = rng.normal(0, 0.5, (12, rank + 1))
    drawn = rng.permutation(n_items)[:negatives]
    batch = plan_batch(np.arange(3), data, objective, drawn, trainer.local, 1)
    masks = np.float32(2 * (rng.random((32, trainer.width)) < 0.7))
    encoder = Encoder(np.float32(decays), trainer.gates, masks, 3, 2.0)

    def loss(weights):
        x = inputs @ weights[:9, :rank]
        q = outputs @ weights[:9]
        gates = weights[9:, :rank]
        total = 0
        for number, (cut, (first, end)) in enumerate(zip(batch.cut, batch.targets, strict=True)):
            start = batch.event_indptr[np.searchsorted(batch.query_indptr, number, "right") - 1]
            history, targets = batch.event[start:cut], batch.event[first:end]
            vectors = x[item[history]] * masks[(np.arange(start, cut) + 3) % 32, :rank]
            h = x[extras[targets[0], 0]]
            for decay, gate in zip(decays, gates, strict=True):
                a = data.input_weight[history] * decay ** np.arange(len(history))[::-1]
                h = h + gate * (a @ vectors) / np.linalg.norm(a)
            scores = q[:n_items] @ np.append(2 * h / np.linalg.norm(h), 1)
            others = np.setdiff1d(drawn, item[np.append(history, targets)])
            log_sum = logsumexp(
                [*scores[item[targets]], *(scores - np.log(trainer.inclusion))[others]]
            )
            total += data.target_weight[targets] @ (log_sum - scores[item[targets]])
        return total

    weights = trainer.adam.weights[:, columns].astype(float)
    nudges = np.eye(weights.size).reshape(-1, *weights.shape) * 1e-6
    expected = [(loss(weights + d) - loss(weights - d)) / 2e-6 for d in nudges]
    assert trainer.accumulate_gradient(batch, negatives, encoder)[0] == pytest.approx(
        loss(weights), 1e-4
    )
    assert trainer.adam.gradient[:, columns].ravel() == pytest.approx(expected, abs=2e-4, rel=1e-3)


@given(st.lists(st.integers(0, 5000), min_size=1, max_size=40).filter(any), st.integers(1, 30))
def test_the_chances_of_being_a_negative_sum_to_their_number(counts, negatives):
    chances = inclusion_probabilities(np.array(counts), negatives)
    assert (
        chances.sum() == pytest.approx(min(negatives, np.count_nonzero(counts)))
        and chances.max() <= 1
    )


def test_unrated_items_get_the_vectors_of_a_ridge_regression_on_the_attributes():
    rng = np.random.default_rng(0)
    genres = (rng.random((301, 6)) < 0.3).astype(np.float32)
    outputs = (genres @ rng.normal(size=(6, 9)) + rng.normal(2, 1, (301, 9))).astype(np.float32)
    counts = np.append(rng.integers(1, 99, 280), np.zeros(20, int))
    rated, inputs = outputs[:280].copy(), np.zeros((301, 8), np.float32)
    map_unrated_items(outputs, inputs, {"genres": sparse.csr_array(genres)}, counts)

    design, weights = np.column_stack([np.ones(301), genres]), counts[:280] ** POPULARITY_POWER
    reference = Ridge(RIDGE, fit_intercept=False).fit(design[:280], rated, weights / weights.mean())
    np.testing.assert_array_equal(outputs[:280], rated)
    np.testing.assert_allclose(outputs[280:], reference.predict(design[280:]), atol=1e-3)
    np.testing.assert_array_equal(inputs[280:], outputs[280:, 1:])


def test_a_saved_softmax_model_scores_by_its_equation(made_up):
    ratings, items, users = made_up
    entry = DEFAULTS["rank_fm"] | {"rank": 5, "epochs": 3, "preferences": [1] * 5}
    model = lensfm.fit(ratings, items, users[["user", "gender"]], **entry, split={"method": "last"})
    own = ratings[ratings.user == 3].sort_values("timestamp", kind="stable")
    scorer = model.trained.scorer
    h = scorer.user_attributes["gender"][int(users.gender[2] == "M")]
    for decay, gate in zip(scorer.decays, scorer.gates, strict=True):
        a = decay ** np.arange(len(own))[::-1]
        h = h + gate * (a @ scorer.inputs[model.items.get_indexer(own.item)]) / np.linalg.norm(a)
    expected = scorer.outputs[:-1] @ np.append(1, scorer.query_length * h / np.linalg.norm(h))
    assert model.scores(3).iloc[0].tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("shape", [(300, 40), (25, 70), (700, 300)])
def test_ease_is_one_ridge_regression_for_each_item_on_the_others(shape):
    rng = np.random.default_rng(0)
    x, ridge = rng.random(shape) * (rng.random(shape) < 0.3), rng.uniform(2, 9, shape[1])
    found = ease_weights.unordered_weights(sparse.csr_array(np.float32(x)), ridge)(
        slice(0, shape[1])
    )
    for target in range(0, shape[1], 13):
        others = np.arange(shape[1]) != target
        gram = x[:, others].T @ x[:, others] + np.diag(ridge[others])
        assert found[others, target] == pytest.approx(
            np.linalg.solve(gram, x[:, others].T @ x[:, target]), abs=1e-4
        )
        assert found[target, target] == 0


def test_ease_with_order_is_the_regression_of_the_next_items_on_the_decayed_history():
    rng, decay, ahead = np.random.default_rng(0), 0.6, [1, 0.3]
    sizes = rng.integers(1, 9, 60)
    item, (x, y) = rng.integers(15, size=sizes.sum()), rng.random((2, sizes.sum()))
    indptr, inputs, targets = np.append(0, np.cumsum(sizes)), [], []
    for first, end in pairwise(indptr):
        for t in range(first, end - 1):
            past, future = np.arange(first, t + 1), np.arange(t + 1, min(t + 3, end))
            inputs.append(np.bincount(item[past], x[past] * decay ** (t - past), 15))
            targets.append(np.bincount(item[future], y[future] * ahead[: len(future)], 15))
    z = np.array(inputs)
    expected = np.linalg.solve(z.T @ z + 3 * np.eye(15), z.T @ targets)
    events = sparse.csr_array((np.float32(x), item, indptr), shape=(60, 15))
    rows = ease_weights.ordered_weights(
        events, y, np.full(15, 3.0), decay ** np.arange(9), np.array(ahead)
    )
    assert rows(slice(0, 15)) == pytest.approx(expected, abs=1e-5)


def test_ease_through_fit_scores_as_the_textbook_formula():
    """Every user has 6 items and every item 20 users, so no weighting of either applies."""
    rng = np.random.default_rng(0)
    x = np.vstack([np.eye(5)[rng.permutation(30) % 5].T for _ in range(20)])
    events = pd.DataFrame(np.argwhere(x), columns=IDS)
    inverse = np.linalg.inv(x.T @ x + 0.8 * len(events) ** 0.5 * np.eye(30))
    expected = x @ (np.eye(30) - inverse / inverse.diagonal())
    model = lensfm.fit(events, features=["history"], solver="ease")
    assert model.scores(range(100)).to_numpy() == pytest.approx(expected, abs=1e-3)
    capped = lensfm.fit(events, features=["history"], solver="ease", neighbours=4, max_items=20)
    assert capped.trained.scorer.weights.shape == (20, 4)


@pytest.mark.parametrize("name", ["ease", "rank_fm"])
def test_shuffling_each_users_order_removes_the_gain_from_recent(name):
    rng = np.random.default_rng(0)
    walks = (rng.integers(200, size=(600, 1)) + rng.integers(1, 4, (600, 15)).cumsum(axis=1)) % 200
    entry = DEFAULTS[name] | ({"rank": 31, "epochs": 30} if name == "rank_fm" else {})

    def gain(items):
        events = pd.DataFrame(
            {"user": np.arange(9000) // 15, "item": items.ravel(), "timestamp": range(9000)}
        )
        holdout = Holdout.of(features_of(events), Split(method="last"))
        ordered, unordered = (
            evaluated(holdout, entry | {"features": ["item", *groups]}).value("catalog_ndcg_at_k")
            for groups in (["history", "recent"], ["history"])
        )
        return ordered - unordered

    assert gain(walks) > 0.1 and gain(rng.permuted(walks, axis=1)) < 0.02


def test_a_blend_of_ratings_weighs_its_members_by_validation_rows(made_up):
    ratings = made_up[0]
    test = ratings.sample(frac=0.2, random_state=0)
    members = [{"solver": "sgd", "features": [side], "rank": 0} for side in IDS]
    members.append(
        {"solver": "sgd", "features": IDS, "epochs": 200, "regularization": 0, "shrinkage": 0}
    )
    blend, *alone = (
        lensfm.fit(ratings.drop(test.index), **e)
        for e in [{"solver": "blend", "members": members}, *members]
    )
    weights = blend.chosen["weights"]
    assert sum(weights) == pytest.approx(1, abs=0.01) and min(weights) >= 0
    assert rmse(blend.predict(test), test.rating) < min(
        rmse(each.predict(test), test.rating) for each in alone
    )


def test_a_blend_of_lists_is_not_misled_by_a_poor_member(ml100k_features):
    holdout = Holdout.of(ml100k_features, Split())
    blend = {"solver": "blend", "members": [DEFAULTS["baseline"], DEFAULTS["ease"]]}
    ndcg = [
        evaluated(holdout, entry).value("catalog_ndcg_at_k") for entry in (blend, DEFAULTS["ease"])
    ]
    assert ndcg[0] > ndcg[1] - 0.01


def planted_contexts(rng, count):
    return pd.DataFrame(
        {
            "user": rng.integers(300, size=count),
            "device": rng.choice(["phone", "tv"], count),
            "company": rng.choice(["alone", "family", "friends"], count),
        }
    )


@pytest.mark.parametrize("solver", ["sgd", "als", "gibbs"])
def test_two_planted_contexts_are_recovered_in_ratings(solver):
    rng = np.random.default_rng(0)
    rows = planted_contexts(rng, 20_000).assign(item=rng.integers(60, size=20_000))
    by_device = np.where(rows.device == "tv", 0.5, -0.5) * np.where(rows.item % 2, 1, -1)
    truth = (
        3
        + by_device
        + 0.8 * (rows.company == "family") * (rows.item % 3 == 0)
        + 0.3 * (rows.company == "alone")
    )
    rows["rating"] = truth + rng.normal(0, 0.3, len(rows))
    with pytest.warns(UserWarning, match="repeat"):
        model = lensfm.fit(
            rows[:18_000],
            context=["device", "company"],
            features=[*IDS, "context"],
            solver=solver,
            rank=6,
            epochs=100,
        )
    assert rmse(model.predict(rows[18_000:]), truth[18_000:]) < 0.13
    top = model.recommend(1, 10, context={"device": "tv", "company": "family"}, repeats=True)
    assert set(top.item) == set(range(3, 60, 6))
    assert top.score.tolist() == pytest.approx(
        model.predict(top.assign(device="tv", company="family")), abs=1e-4
    )


@pytest.mark.parametrize("method", ["random", "temporal"])
def test_two_planted_contexts_are_recovered_in_a_log(method):
    rng = np.random.default_rng(0)
    rows = planted_contexts(rng, 6000).assign(timestamp=range(6000))
    rows["item"] = (
        6 * rng.integers(20, size=6000) + 3 * (rows.device == "tv") + rows.company.map(len) % 5
    )
    model = lensfm.fit(
        rows,
        context=["device", "company"],
        features=["item", "history", "context"],
        solver="softmax",
        split={"method": method},
    )
    for device, company, kind in (
        ("tv", "family", 4),
        ("phone", "friends", 2),
        ("phone", "alone", 0),
    ):
        top = model.recommend(range(50), 5, context={"device": device, "company": company})
        assert (top.item % 6 == kind).mean() > 0.95


def test_a_context_that_the_model_ignores_is_refused():
    rows = planted_contexts(np.random.default_rng(0), 200).assign(item=np.arange(200) % 9)
    model = lensfm.fit(rows, context=["device"], features=["history"], solver="ease")
    with pytest.raises(lensfm.LensfmError, match="not among this model's features"):
        model.recommend(1, context={"device": "tv"})
