"""The softmax FM against its equations, written out."""

import numpy as np
import pytest
from helpers import DEFAULTS
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import logsumexp
from sklearn.linear_model import Ridge

import lensfm
from lensfm.core.arrays import Csr
from lensfm.features.attributes import Attribute
from lensfm.features.recency import HALF_LIVES, PSEUDO_COUNT, Trend, periods_of
from lensfm.models.softmax.attribute_mapping import (
    CONTENT_RIDGE,
    POPULARITY_POWER,
    map_unrated_items,
)
from lensfm.models.softmax.kernels.batches import Features, Objective, Sequences
from lensfm.models.softmax.kernels.loss import HAS_HAD, REPEAT, TREND
from lensfm.models.softmax.training import Hyperparameters, SoftmaxTrainer, inclusion_probabilities

pytestmark = pytest.mark.filterwarnings("ignore:.*most rated")


OBJECTIVES = {
    "next": Objective(0.0, 1, 1, 0, 99),
    "next_several": Objective(0.0, 3, 2, 0, 99),
    "hidden": Objective(0.3, 99, 99, 0, 99),
    "future": Objective(0.0, 3, 2, 70, 99),
}


@pytest.mark.parametrize("task", OBJECTIVES)
@pytest.mark.parametrize(("negatives", "repeats"), [(12, False), (5, False), (12, True), (5, True)])
def test_the_gradients_equal_finite_differences(task, negatives, repeats):
    rng, n_items, rank, sizes = np.random.default_rng(0), 12, 3, (7, 5, 12, 9, 8, 3)
    item = np.concatenate([rng.choice(n_items, n, replace=repeats) for n in sizes]).astype(np.int32)
    indptr, n_events, is_ordered = np.append(0, np.cumsum(sizes)), len(item), task != "hidden"
    times = np.concatenate([np.sort(rng.integers(30, size=n)) for n in sizes])
    is_tied = np.diff(times, prepend=-1) == 0
    is_tied[indptr[:-1]] = False
    liking, input_weight, target_weight = rng.uniform(0.2, 1, (3, n_events)).astype("f4")
    trend = Trend.of(item, times, liking)
    period = periods_of(times, trend.starts)
    extras = n_items + rng.integers(2, size=(n_events, 1), dtype=np.int32)
    data = Sequences(indptr, item, input_weight, target_weight, is_tied, period, extras)
    inputs = rng.random((14, 9)) * (rng.random((14, 9)) < 0.5)
    outputs, matrix = inputs * rng.random(9), sparse.csr_array(inputs)
    values = (np.float32(each[matrix.nonzero()]) for each in (inputs, outputs))
    features = Features(np.uint32(matrix.indptr), np.uint32(matrix.indices), *values)
    decays = np.float32([0, 0.6, 1])
    settings = Hyperparameters(
        rank=rank,
        epochs=1,
        batches=1,
        negatives=negatives,
        learning_rate=0.01,
        weight_decay=0,
        dropout=0,
        decays=decays,
        query_length=2.0,
        mask_history=not repeats,
        trend=trend if is_ordered else None,
        has_repeat=repeats and is_ordered,
    )
    trainer = SoftmaxTrainer(data, OBJECTIVES[task], features, 9, settings, 0)
    learned, masks = trainer.learned, trainer.learned.encoder.dropout
    masks[:] = 2 * (rng.random(masks.shape) < 0.7)
    recency_columns = [*range(TREND, TREND + 5), *range(REPEAT, REPEAT + 5), HAS_HAD]
    tables = [
        (learned.adam, [*range(rank), -1]),
        (learned.gates, [*range(rank)]),
        (learned.recency, recency_columns),
    ]
    for adam, columns in tables:
        adam.weights[:, columns] = rng.normal(0, 0.5, (len(adam.weights), len(columns)))
    drawn = rng.permutation(n_items)[:negatives]
    planned = trainer.plan(np.arange(len(sizes)), drawn, 2, 0.0, 0.0)
    batch, half_lives = planned.batch, np.array(HALF_LIVES)
    histories, targets, own_item = batch.histories, batch.targets, batch.rows[batch.histories.row]
    assert task != "future" or set(targets.kind) == {0, 1, 2}

    def decayed_counts(items, weights, ages):
        return np.array(
            [np.bincount(items, weights * 0.5 ** (ages / h), n_items) for h in half_lives]
        ).T

    def loss(weights, gates, recency):
        x, q, total = inputs @ weights[:, :rank], outputs @ weights, 0
        for number, cut in enumerate(histories.cut):
            start = histories.event_indptr[
                np.searchsorted(histories.query_indptr, number, "right") - 1
            ]
            history, as_of = np.arange(start, cut), targets.period[number]
            h = x[batch.rows[batch.extras[number, 0]]]
            vectors = (
                x[own_item[history]] * masks[(history + histories.mask_offset) % len(masks), :rank]
            )
            for k, gate in enumerate(gates if len(history) else ()):
                later = [decays[k] ** np.sum(~histories.is_tied[e + 1 : cut]) for e in history]
                a = histories.weight[history] * later
                h = h + gate * (a @ vectors) / np.linalg.norm(a)
            scores = q[:n_items] @ np.append(2 * h / np.linalg.norm(h) if len(history) else h, 1)
            own = recency[targets.kind[number]]
            if settings.trend:
                before = period < as_of
                counts = decayed_counts(item[before], liking[before], as_of - period[before])
                scores = scores + np.log(counts + PSEUDO_COUNT) @ own[:5]
            if settings.has_repeat:
                counts = decayed_counts(own_item[history], 1, as_of - targets.event_period[history])
                scores = scores + np.log1p(counts) @ own[5:10] + own[10] * (counts[:, -1] > 0)
            slots = np.arange(*targets.indptr[number : number + 2])
            wanted, first = np.unique(own_item[targets.event[slots]], return_index=True)
            others = np.setdiff1d(drawn, [*wanted, *(() if repeats else own_item[history])])
            log_sum = logsumexp(
                [*scores[wanted], *(scores[others] - np.log(trainer.inclusion[others]))]
            )
            total += targets.weight[slots[first]] @ (log_sum - scores[wanted])
        return total

    point = [adam.weights[:, columns].astype(float) for adam, columns in tables]
    trainer.run_steps(
        [planned], 3
    )  # at a rate of 0, which leaves a tenth of the gradient in `mean`
    for n, (adam, columns) in enumerate(tables):
        nudges = np.eye(point[n].size).reshape(-1, *point[n].shape) * 1e-6
        sides = [
            [loss(*point[:n], point[n] + sign * d, *point[n + 1 :]) for d in nudges]
            for sign in (1, -1)
        ]
        expected = np.subtract(*sides) / 2e-6
        assert 10 * adam.mean[:, columns].ravel() == pytest.approx(expected, abs=5e-4, rel=2e-3)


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
    genres[-1], matrix = 0, sparse.csr_array(genres[:-1])
    attribute = Attribute("genres", [], Csr(matrix.indptr, matrix.indices, matrix.data), 6)
    map_unrated_items(outputs, inputs, [attribute], counts)

    design, weights = np.column_stack([np.ones(301), genres]), counts[:280] ** POPULARITY_POWER
    reference = Ridge(CONTENT_RIDGE, fit_intercept=False).fit(
        design[:280], rated, weights / weights.mean()
    )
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
        a = decay ** (own.timestamp.rank(method="dense", ascending=False).to_numpy() - 1)
        h = h + gate * (a @ scorer.inputs[model.items.get_indexer(own.item)]) / np.linalg.norm(a)
    expected = scorer.outputs[:-1] @ np.append(1, scorer.query_length * h / np.linalg.norm(h))
    assert model.scores(3).iloc[0].tolist() == pytest.approx(expected, abs=1e-4)


def test_the_weight_decay_is_in_proportion_to_the_regularization(monkeypatch):
    decays, epoch = [], SoftmaxTrainer.epoch
    monkeypatch.setattr(
        SoftmaxTrainer,
        "epoch",
        lambda self: decays.append(self.settings.weight_decay) or epoch(self),
    )
    ratings = lensfm.generate(2000, 100, 50)[0]
    for regularization in (1.0, 3.0):
        lensfm.fit(ratings, **DEFAULTS["rank_fm"] | {"epochs": 1, "regularization": regularization})
    assert decays[1] == pytest.approx(3 * decays[0])
