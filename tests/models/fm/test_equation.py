"""The embeddings against the equation, written out."""

import numpy as np
import pandas as pd
import pytest
from helpers import IDS, features_of, naive_fm

import lensfm
from lensfm.data.interactions import Interactions
from lensfm.features.groups import build_groups
from lensfm.features.matrix import build_matrix, group_inputs
from lensfm.interface.trained import TrainedModel
from lensfm.interface.training_data import TrainingData
from lensfm.models.registry import parse_entry

ATTRIBUTES = [*IDS, "user_attributes", "item_attributes"]


def fitted(features, groups, **entry):
    solver, data = parse_entry({"features": groups, "epochs": 4, **entry}), TrainingData(features)
    *_, last = solver.run(data)
    model = TrainedModel.of(solver.to_scorer(last.weights(), data), solver, data)
    return build_matrix(features, groups), last.weights(), model


def score(model, rows):
    return model.scorer.predict(model.pairs(rows))


def reference(matrix, weights, x, exact):
    """The mean over snapshots. A block's mean is a column that is always 1."""
    rank, snapshots = weights.blocks["user"].shape[2], weights.blocks["user"].shape[1]
    parts = [*weights.blocks.items(), *((name, mean[None]) for name, mean in weights.means.items())]
    block = [name for name, part in parts for _ in part]
    padded = [np.pad(part, [(0, 0), (0, 0), (0, rank - part.shape[2])]) for _, part in parts]
    table = np.concatenate([np.broadcast_to(p, (len(p), snapshots, rank)) for p in padded]).astype(
        float
    )
    x = np.append(x, np.ones(len(weights.means)))
    scores = [
        naive_fm(x, table[:, s, 0], table[:, s, 1:], lambda j, k: exact or block[j] != block[k])
        for s in range(snapshots)
    ]
    return weights.scaling.mean + weights.scaling.scale * np.mean(scores)


@pytest.mark.parametrize(
    ("groups", "entry"),
    [
        (IDS, {"solver": "sgd", "init_std": 0.3}),
        (["genres", "age"], {"solver": "sgd", "init_std": 0.3}),
        ([*ATTRIBUTES, "day", "session"], {"solver": "sgd", "rank": 19, "init_std": 0.2}),
        ([*IDS, "context", "day"], {"solver": "sgd", "init_std": 0.3}),
        ([*IDS, "context", "day"], {"solver": "gibbs", "rank": 3}),
        ([*ATTRIBUTES, "day", "session"], {"solver": "als", "rank": 3}),
        ([*ATTRIBUTES, "day", "session"], {"solver": "gibbs", "rank": 3}),
    ],
)
def test_scores_equal_the_double_loop(made_up, groups, entry):
    ratings = made_up[0].assign(a=made_up[0].item % 3, b=made_up[0].timestamp % 2)
    features = features_of(ratings, *made_up[1:], context=["a", "b"])
    matrix, weights, model = fitted(features, groups, **entry)
    rows = matrix.features.ratings.take(np.arange(0, 6000, 200))
    rows.user[:3], rows.item[2:5], rows.timestamp[5:8] = -1, -1, 5
    flat = matrix.at(rows).to_csr().toarray()
    expected = [reference(matrix, weights, x, entry["solver"] == "sgd") for x in flat]
    assert score(model, rows) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("solver", ["sgd", "als", "gibbs"])
@pytest.mark.parametrize(
    "pooled", [["history"], ["audience"], ["history", "audience", "user_count"]]
)
def test_a_queried_pair_is_counted_as_a_training_row_would_be(made_up, solver, pooled):
    ratings, items, users = made_up
    groups = [*IDS, "genres", *pooled]
    matrix, weights, model = fitted(features_of(*made_up), groups, solver=solver, rank=4)
    for user in (1, 50, 99):
        item = min(set(ratings.item) - set(ratings.item[ratings.user == user]))
        query = pd.DataFrame({"user": [user], "item": [item], "rating": [3], "timestamp": [0]})
        with_pair = build_matrix(features_of(pd.concat([ratings, query]), items, users), groups)
        last = with_pair.features.ratings.take(np.array([-1]))
        expected = reference(matrix, weights, with_pair.at(last).to_csr().toarray()[0], False)
        assert score(model, last) == pytest.approx([expected], abs=1e-4)


@pytest.mark.parametrize(
    ("groups", "solver"), [(["user_count"], "sgd"), (["history", "user_count"], "gibbs")]
)
def test_where_nobody_has_one_rating_a_new_user_is_typical(made_up, groups, solver):
    ratings = made_up[0][made_up[0].groupby("user").user.transform("size") > 1]
    matrix, weights, model = fitted(features_of(ratings), [*IDS, *groups], solver=solver, rank=3)
    rows = matrix.features.ratings
    queried = build_groups(groups, group_inputs(matrix.features, "user", for_query=True))
    x = np.zeros(matrix.shape[1])
    x[matrix.blocks["user"].width + 7] = 1
    for group in queried:
        x[matrix.blocks["user"].spans[group.name]] = group.table[rows.user].mean(axis=0)
    expected = reference(matrix, weights, x, solver == "sgd")
    assert score(model, Interactions([-1], [7], [0])) == pytest.approx([expected], abs=1e-4)


def test_poly2_has_a_weight_for_each_pair_seen(made_up):
    matrix, weights, model = fitted(features_of(*made_up), [*ATTRIBUTES, "day"], solver="poly2")
    flat, width = matrix.to_csr(), matrix.shape[1]
    first, second = (flat.T @ flat).nonzero()
    assert weights.pair_keys.tolist() == sorted((first * width + second)[first <= second])
    weight = dict(zip(weights.pair_keys.tolist(), weights.pair_weights.tolist(), strict=True))
    rows = matrix.features.ratings.take(np.arange(0, 6000, 300))
    rows.item[:] = rows.item[::-1].copy()
    for x, got in zip(
        matrix.at(rows).to_csr().toarray(),
        score(model, rows),
        strict=True,
    ):
        on = np.flatnonzero(x).tolist()
        terms = [
            weight.get(j * width + k, 0) * x[j] * (x[k] if j < k else 1)
            for j in on
            for k in on
            if j <= k
        ]
        assert got == pytest.approx(
            weights.scaling.mean + weights.scaling.scale * sum(terms), abs=1e-5
        )


def test_without_biases_there_is_no_mean_either(made_up):
    _, weights, _ = fitted(
        features_of(*made_up), IDS, solver="sgd", biases=False, init="uniform", rank=4
    )
    assert weights.scaling.mean == 0 and not any(
        each[..., 0].any() for each in weights.blocks.values()
    )


@pytest.mark.parametrize("solver", ["sgd", "als", "gibbs", "poly2"])
def test_a_change_of_scale_changes_nothing_else(made_up, solver):
    ratings = made_up[0]
    entry = {"features": IDS, "solver": solver, "epochs": 5}
    stars = lensfm.fit(ratings, **entry).predict(ratings)
    points = lensfm.fit(ratings.assign(rating=20 * ratings.rating - 50), **entry).predict(ratings)
    assert points == pytest.approx(20 * stars - 50, abs=0.01)
