"""What the report shows beside the metrics: chance, breakdowns, calibration and sample lists."""

from typing import Any

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array
from lensfm.core.threads import slices
from lensfm.evaluation import catalog
from lensfm.evaluation.metrics import Statistics
from lensfm.evaluation.predictions import Predictions
from lensfm.evaluation.testset import TestSet
from lensfm.interface.trained import TrainedModel
from lensfm.topn.lists import recommend
from lensfm.topn.ranking import Candidates

COUNT_BINS = {"0": 0, "1-4": 1, "5-19": 5, "20-49": 20, "50-149": 50, "150-499": 150, "500+": 500}
CALIBRATION_BINS = 10
# A point of a chart needs this many test rows, and this many users or items.
FEWEST_ROWS = 20
FEWEST_MEMBERS = 10
SAMPLE_QUANTILES = (0.1, 0.5, 0.9)  # of the users' activity
SAMPLE_LENGTH = 5


def _user_counts(found: Predictions) -> Array:
    """Return each user's number of training rows. A history has only the positive impressions."""
    model, holdout = found.model, found.test.holdout
    if not found.test.has_labels:
        return model.index.histories.items.sizes
    users = holdout.dataset.ratings.user[holdout.parts.train]
    rows = model.users.rows_of(holdout.dataset.users.ids)[users]
    return np.bincount(rows[rows != UNKNOWN], minlength=len(model.users))


def training_counts(found: Predictions) -> tuple[Array, Array]:
    """Return the number of ratings that the model has of each test row's user, and of its item."""
    model, rows = found.model, found.test.rows
    item_counts = np.where(rows.item == UNKNOWN, 0, model.item_counts[rows.item])
    return np.append(_user_counts(found), 0)[rows.user], item_counts


def random_order(model: TrainedModel, test: TestSet) -> Statistics:
    """Return the expected metrics of a random order, which have a closed form."""
    settings, users = test.settings, test.catalog_users
    length, n_items = max(settings.cutoffs.values()), len(model.items)
    n_own = model.queries(test.model_rows[users]).history.distinct().items.sizes
    n_relevant, in_catalog = test.n_relevant[users], test.relevant.sizes[users]

    def of_part(part: slice) -> Statistics:
        n_candidates = n_items - n_own[part] * (not settings.repeats)
        positions = catalog.positions_at_random(n_candidates, in_catalog[part], length)
        found = catalog.list_metrics(positions, n_relevant[part], settings)
        if settings.repeats:
            n_new = test.n_discoveries[users[part]]
            new_in_catalog = in_catalog[part] - (n_relevant[part] - n_new)
            positions = catalog.positions_at_random(n_items - n_own[part], new_in_catalog, length)
            found |= catalog.discovery(positions, n_new, settings)
        return found

    parts = [of_part(part) for part in slices(len(users), 1 + (1 << 20) // length)]
    all_tied = np.zeros(len(test.rows))
    graded = test.in_order_of(all_tied).metrics(settings.cutoffs) if test.has_ratings else {}
    return graded | test.for_all_users(parts)


def breakdowns(found: Predictions) -> dict[str, list[list[float]]]:
    """Return the points of the charts: error by user's and item's count, and calibration."""
    model, rating, edges = found.model, found.test.rows.value, list(COUNT_BINS.values())
    if not (found.errors and model.likelihood):
        return {}
    metric, charts = model.likelihood.metrics[model.likelihood.default_metric], {}
    every_count = _user_counts(found), model.item_counts
    for name, of_rows, of_all in zip(
        ("by_user", "by_item"), training_counts(found), every_count, strict=True
    ):
        members = np.bincount(np.digitize(of_all, edges) - 1)
        # With the bins in the place of users, one bin's metric is that under a weight on it alone.
        bins = np.digitize(of_rows, edges) - 1
        sizes, statistics = np.bincount(bins), metric.of_predictions(bins, rating, found.prediction)
        values = metric.resampler([statistics])(np.eye(len(sizes)))[:, 0]
        charts[name] = [
            [place, float(values[place])]
            for place in np.flatnonzero(sizes >= FEWEST_ROWS).tolist()
            if not place or members[place] >= FEWEST_MEMBERS
        ]
    if not found.test.has_lists:
        charts = {}
    shares = np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1]
    bins = np.digitize(found.prediction, np.quantile(found.prediction, shares))
    predicted, actual = _means(bins, found.prediction), _means(bins, rating)
    return charts | {"calibration": [[predicted[place], actual[place]] for place in predicted]}


def _means(bins: Array, values: Array) -> dict[int, float]:
    sizes, sums = np.bincount(bins), np.bincount(bins, values)
    return {int(n): float(sums[n] / sizes[n]) for n in np.flatnonzero(sizes >= FEWEST_ROWS)}


def sample_lists(found: Predictions) -> list[dict[str, Any]]:
    """Return short lists for a quiet, a typical and a busy user, and which items they liked."""
    model, test = found.model, found.test
    counts = model.index.histories.items.sizes[: model.n_trained_users]
    places = np.unique((np.array(SAMPLE_QUANTILES) * len(counts)).astype(int))
    samples = []
    for user in np.argsort(counts, kind="stable")[places].tolist():
        queries = model.queries(np.array([user]))
        (listed,) = recommend(model, queries, SAMPLE_LENGTH, Candidates(test.settings.repeats))
        liked = test.rows.item[(test.rows.user == user) & (test.rows.value >= test.threshold)]
        top = [{"title": model.items.label(n), "liked": n in liked} for n in listed.item.tolist()]
        samples.append({"user": model.users.ids[user], "ratings": int(counts[user]), "top": top})
    return samples
