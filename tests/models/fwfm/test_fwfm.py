import numpy as np
import pytest
from scipy import sparse

import lensfm
from lensfm.interface.likelihoods import LOGISTIC, SQUARED_ERROR
from lensfm.models.fwfm import kernels
from lensfm.models.fwfm.fields import Field
from lensfm.models.fwfm.training import FieldTrainer, Hyperparameters


@pytest.mark.parametrize("likelihood", [LOGISTIC, SQUARED_ERROR])
@pytest.mark.parametrize("dropout", [False, True])
def test_the_gradients_equal_finite_differences_of_the_equation(likelihood, dropout):
    rng, n, rank = np.random.default_rng(0), 9, 3
    tables = [np.eye(4), rng.random((5, 3)) * (rng.random((5, 3)) < 0.6), np.eye(2)]
    fields = [
        Field("", "context", sparse.csr_array(np.float32(each)), rng.integers(len(each), size=n))
        for each in tables
    ]
    targets = np.float32(np.arange(n) % 2)
    settings = Hyperparameters(
        rank=rank, epochs=1, batch_size=n, learning_rate=0.1, weight_decay=0, dropout=0
    )
    trainer = FieldTrainer(fields, targets, likelihood, settings, 0)
    mask = np.array([1, 2, 0, 2] if dropout else [1, 1, 1, 1])
    trainer.dropout[:, : 1 + rank] = mask
    trainer.weights.vectors[:, : 1 + rank] = vectors = rng.normal(0, 0.5, (9, 1 + rank))
    pair_weights = rng.normal(1, 0.5, 3)
    trainer.pair_weights[trainer.pairs] = trainer.pair_weights.T[trainer.pairs] = pair_weights

    def loss(vectors, pair_weights):
        parts = zip(tables, fields, np.split(vectors, [4, 7]), strict=True)
        e = [mask * (table[field.rows] @ own) for table, field, own in parts]
        scores = sum(each[:, 0] for each in e)
        for r, f, g in zip(pair_weights, *trainer.pairs, strict=True):
            scores = scores + r * (e[f][:, 1:] * e[g][:, 1:]).sum(axis=1)
        return likelihood.loss_and_gradient(scores, targets)[0].sum()

    def differences(values, of):
        steps = 1e-6 * np.eye(values.size).reshape(-1, *values.shape)
        return np.reshape([(of(values + s) - of(values - s)) / 2e-6 for s in steps], values.shape)

    batch = trainer.forward(trainer.rows_of(np.arange(n)))
    slopes = np.float32(likelihood.loss_and_gradient(batch.scores, targets)[1])
    found = np.zeros_like(vectors)
    for field in range(3):
        columns, own = kernels.field_gradients(field, batch, slopes, trainer.table, trainer.slots)
        found[columns] = own[:, : 1 + rank]
    assert found == pytest.approx(differences(vectors, lambda v: loss(v, pair_weights)), abs=2e-4)
    expected = differences(pair_weights, lambda r: loss(vectors, r))
    assert slopes @ batch.by_pair == pytest.approx(expected, abs=2e-4)


def test_the_pairs_that_matter_get_the_largest_weights():
    rows = lensfm.generate_clicks(60_000, base_rate=0.3).drop(columns="probability")
    entry = {"solver": "fwfm", "features": ["context"], "rank": 15, "epochs": 8}
    model = lensfm.fit(rows, columns={"label": "click"}, context="all", **entry)
    found = model.trained.training["field_weights"]
    ad = dict(zip(found["fields"], np.abs(found["values"][0]), strict=True))
    assert min(ad["site"], ad["hour"]) > 1.3 * ad["browser"]
