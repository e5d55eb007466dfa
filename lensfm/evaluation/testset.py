"""The test rows in a model's numbering, and the one path from results on them to metrics."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array, Csr, find
from lensfm.core.errors import LensfmError
from lensfm.data.relevance import relevance_threshold
from lensfm.evaluation import catalog
from lensfm.evaluation.graded import GradedLists
from lensfm.evaluation.metrics import Statistics
from lensfm.evaluation.settings import Evaluation
from lensfm.features.holdout import Holdout
from lensfm.interface.likelihoods import Likelihood
from lensfm.interface.trained import TrainedModel
from lensfm.topn.ranking import leave_out, top_k

ROW_GROUPS = 5000


class TestSet:
    """All that the metrics need apart from scores. It serves any model of these training rows."""

    __test__ = False  # its name is no call to pytest

    def __init__(self, holdout: Holdout, model: TrainedModel, settings: Evaluation) -> None:
        self.holdout, self.settings = holdout, settings
        self.scale, self.is_log = model.scale, model.is_log
        self.has_labels = holdout.dataset.has_labels and not holdout.split.filter.binarize
        if self.has_labels:  # also where the model saw just the positive rows, as a log
            self.scale, self.is_log = (0.0, 1.0), False
        self.has_lists = not holdout.dataset.lacks_pairs
        self.item_counts, self.n_trained_users = model.item_counts, model.n_trained_users
        dataset, users = holdout.dataset, model.users
        self._revealed = None
        if len(history := holdout.history):
            held_out, number = np.unique(history.user, return_inverse=True)
            ids = [dataset.users.ids[row] for row in held_out.tolist()]
            new = users.encode("user", {"user": ids}, users.integer_ids)
            rows = replace(
                dataset.renumber(history, users, model.items, model.contexts), user=number
            )
            self._revealed = new, rows if model.is_log else rows.one_per_pair(False, True)
            users = users.update(new)[0]
        self.rows = dataset.renumber(holdout.test, users, model.items, model.contexts)
        # Test users are numbered apart, from 0, since the model may not know them all.
        present = np.bincount(holdout.test.user) > 0
        self.user = (np.cumsum(present, dtype=np.int32) - 1)[holdout.test.user]
        self.model_rows = np.empty(present.sum(), np.int32)
        self.model_rows[self.user] = self.rows.user
        if "user" in dataset.reading.absent:  # groups of rows stand in for users in the bootstrap
            self.user = np.arange(len(self.rows), dtype=np.int32) % ROW_GROUPS

    def reveal(self, model: TrainedModel) -> TrainedModel:
        """Fold the histories of held-out users into a model."""
        return model.fold_in(*self._revealed) if self._revealed else model

    @cached_property
    def training_values(self) -> Array:
        return np.asarray(self.holdout.dataset.ratings.value[self.holdout.parts.train])

    @cached_property
    def threshold(self) -> float:
        """The lowest relevant rating. By default every event is, and whatever a filter kept."""
        if (given := self.settings.relevance_threshold) != "auto":
            if given > 1 and self.is_log and np.all(self.rows.value == 1):
                raise LensfmError(
                    f"relevance_threshold is {given:g}, and the events have no ratings or weights"
                )
            return given
        if self.is_log or self.has_labels:
            return float(self.has_labels)
        if self.holdout.split.filter.min_rating is not None:
            return self.holdout.split.filter.min_rating
        return relevance_threshold(self.training_values, self.scale)

    @cached_property
    def has_ratings(self) -> bool:
        """Whether the ratings differ, so that errors and graded gains mean something."""
        return not self.is_log and bool(np.ptp(self.training_values))

    @cached_property
    def _pair_rows(self) -> Array:
        """The positions of the test rows that stand for their pair, over all its contexts."""
        rows = self.holdout.test
        if not (self.holdout.dataset.may_repeat and (rows.context or self.has_labels)):
            return np.arange(len(rows))
        return np.flatnonzero(rows.stands_for_pair(self.is_log or self.has_labels))

    def is_seen(self, user: Array, item: Array) -> Array:
        """Tell which pairs, in the dataset's numbering, the model had in training or was shown."""
        return np.asarray(find(self._seen_pairs, (user.astype(np.int64) << 32) + item) != UNKNOWN)

    @cached_property
    def _seen_pairs(self) -> Array:
        parts, every = self.holdout.parts, self.holdout.dataset.ratings
        seen = parts.train | parts.history
        if self.has_labels:
            seen &= every.value > 0
        return np.sort((every.user[seen].astype(np.int64) << 32) + every.item[seen])

    @cached_property
    def _relevant_rows(self) -> Array:
        """The positions of the relevant test rows. Without `repeats`, their pairs must be new."""
        rows = self._pair_rows[self.rows.value[self._pair_rows] >= self.threshold]
        if self.settings.repeats or not self.holdout.dataset.may_repeat:
            return rows
        return rows[~self.is_seen(self.holdout.test.user[rows], self.holdout.test.item[rows])]

    @cached_property
    def n_relevant(self) -> Array:
        """Each test user's relevant items, with those that are not in the model's catalogue."""
        return np.bincount(self.user[self._relevant_rows], minlength=len(self.model_rows))

    @cached_property
    def n_discoveries(self) -> Array:
        """Each test user's relevant items that they had not had."""
        rows, test = self._relevant_rows, self.holdout.test
        is_new = ~self.is_seen(test.user[rows], test.item[rows])
        return np.bincount(self.user[rows[is_new]], minlength=len(self.model_rows))

    @cached_property
    def relevant(self) -> Csr:
        """Each test user's relevant items that are in the model's catalogue."""
        rows = self._relevant_rows[self.rows.item[self._relevant_rows] != UNKNOWN]
        return Csr.from_pairs(self.user[rows], self.rows.item[rows], len(self.model_rows))

    @cached_property
    def catalog_users(self) -> Array:
        """The test users for whom the catalogue is ranked: all, or a sample with a fixed seed."""
        n_users, most = len(self.model_rows), self.settings.max_catalog_users
        if n_users <= most:
            return np.arange(n_users)
        return np.sort(np.random.default_rng(0).choice(n_users, most, replace=False))

    @cached_property
    def _bits(self) -> Array:
        """Each item's self-information, and last that of an item that the model lacks."""
        return catalog.self_information(np.append(self.item_counts, 0), self.n_trained_users)

    def judge_predictions(self, likelihood: Likelihood, predictions: Array) -> Statistics:
        """Return the likelihood's metrics of a prediction for each test row."""
        return {
            name: metric.of_predictions(self.user, self.rows.value, predictions)
            for name, metric in likelihood.metrics.items()
        }

    def in_order_of(self, scores: Array) -> GradedLists:
        """Return each user's test items in the order of a score for each test row."""
        rows = self._pair_rows
        return GradedLists(self.user[rows], self.rows.value[rows], scores[rows], self.scale[0])

    def judge_lists(
        self, users: Array, scores: Array, relevant: Csr, top_items: Array, top_scores: Array
    ) -> Statistics:
        """Return the catalogue metrics of some test users' lists.

        `scores` is [users, candidates], with -inf for what is left out, and `relevant` has columns
        of it. The lists themselves are `top_items` and `top_scores`, as [users, positions].
        """
        positions = catalog.positions_of_lists(scores, top_scores, relevant)
        found = catalog.list_metrics(positions, self.n_relevant[users], self.settings)
        return found | catalog.novelty(self._bits[top_items], top_scores > -np.inf, self.settings)

    def judge_discoveries(self, users: Array, scores: Array, relevant: Csr, own: Csr) -> Statistics:
        """Return the NDCG of the lists without the users' `own` columns, which `scores` loses."""
        leave_out(scores, own)
        _, top_scores = top_k(scores, min(max(self.settings.cutoffs.values()), scores.shape[1]))
        positions = catalog.positions_of_lists(scores, top_scores, relevant)
        return catalog.discovery(positions, self.n_discoveries[users], self.settings)

    def for_all_users(self, parts: Sequence[Statistics]) -> Statistics:
        """Join the statistics of consecutive parts of `catalog_users`. The others count for 0."""
        joined = {name: np.zeros((2, len(self.model_rows))) for name in parts[0]}
        for name, table in joined.items():
            table[:, self.catalog_users] = np.hstack([part[name] for part in parts])
        return joined
