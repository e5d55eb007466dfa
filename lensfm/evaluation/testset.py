"""The test rows in a model's numbering, and what the model does on them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lensfm.core.arrays import UNKNOWN, Array, Csr, find
from lensfm.core.errors import LensfmError
from lensfm.data.relevance import relevance_threshold
from lensfm.evaluation import catalog
from lensfm.evaluation.graded import GradedLists
from lensfm.evaluation.metrics import PerUser, names_at, rating_errors, value_of
from lensfm.evaluation.settings import Evaluation
from lensfm.features.holdout import Holdout
from lensfm.models.trained import TrainedModel
from lensfm.topn.ranking import Candidates, RankedBatch, Ranker, ranked_batches


class TestSet:
    """All that the metrics need apart from scores. It serves any model of these training rows."""

    __test__ = False  # its name is no call to pytest

    def __init__(self, holdout: Holdout, model: TrainedModel, settings: Evaluation) -> None:
        self.holdout, self.settings = holdout, settings
        self.scale, self.is_log = model.scale, model.is_log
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

    def reveal(self, model: TrainedModel) -> TrainedModel:
        """Fold the histories of held-out users into a model."""
        return model.fold_in(*self._revealed) if self._revealed else model

    @cached_property
    def training_values(self) -> Array:
        return np.asarray(self.holdout.dataset.ratings.value[self.holdout.parts.train])

    @cached_property
    def threshold(self) -> float:
        """The lowest relevant rating. By default every event is, and whatever a filter kept."""
        if self.settings.relevance_threshold != "auto":
            return self.settings.relevance_threshold
        if self.is_log:
            return 0.0
        if self.holdout.split.filter.min_rating is not None:
            return self.holdout.split.filter.min_rating
        return relevance_threshold(self.training_values, self.scale)

    @cached_property
    def has_ratings(self) -> bool:
        """Whether the ratings differ, so that errors and graded gains mean something."""
        return not self.is_log and bool(np.ptp(self.training_values))

    @cached_property
    def _relevant_rows(self) -> Array:
        """The positions of the relevant test rows, one for each pair that is a discovery."""
        holdout, rows = self.holdout, np.flatnonzero(self.rows.value >= self.threshold)
        if not holdout.dataset.may_repeat:
            return rows
        n_items, every = len(holdout.dataset.items), holdout.dataset.ratings
        keys = holdout.test.user[rows].astype(np.int64) * n_items + holdout.test.item[rows]
        keys, first = np.unique(keys, return_index=True)
        if self.settings.repeats:
            return rows[first]
        seen = holdout.parts.train | holdout.parts.history
        seen_keys = np.sort(every.user[seen].astype(np.int64) * n_items + every.item[seen])
        return rows[first[find(seen_keys, keys) == UNKNOWN]]

    @cached_property
    def n_relevant(self) -> Array:
        """Each test user's relevant items, with those that are not in the model's catalogue."""
        return np.bincount(self.user[self._relevant_rows], minlength=len(self.model_rows))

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


@dataclass(frozen=True)
class CatalogResults:
    per_user: PerUser
    coverage: float
    is_fallback: Array  # for each test user


class Predictions:
    """One model's scores on a test set. Each part is computed when it is first needed."""

    def __init__(self, model: TrainedModel, test: TestSet) -> None:
        self.model, self.test = test.reveal(model), test

    @cached_property
    def score(self) -> Array:
        scores = np.asarray(self.model.scorer.predict(self.model.pairs(self.test.rows)), float)
        if scores.shape != self.test.rows.value.shape or np.isnan(scores).any():
            raise LensfmError("predict should return one number for each pair")
        return scores

    @cached_property
    def prediction(self) -> Array:
        return self.model.clip(self.score)

    @cached_property
    def errors(self) -> PerUser:
        if not (self.model.predicts_ratings and self.test.has_ratings):
            return {}
        return rating_errors(self.test.user, self.test.rows.value, self.prediction)

    @cached_property
    def graded(self) -> GradedLists | None:
        if not self.test.has_ratings:
            return None
        return GradedLists(self.test.user, self.test.rows.value, self.score, self.model.scale[0])

    @cached_property
    def catalog(self) -> CatalogResults:
        model, test, settings = self.model, self.test, self.test.settings
        users, first_k = test.catalog_users, settings.cutoffs["_at_k"]
        bits = catalog.self_information(model.item_counts, model.n_trained_users)
        relevant, n_relevant = test.relevant, test.n_relevant
        covered = np.zeros(len(model.items), bool)

        def judge(batch: RankedBatch) -> PerUser:
            own, is_listed = users[batch.rows], batch.top_scores > -np.inf
            covered[batch.top[:, :first_k][is_listed[:, :first_k]]] = True
            positions = catalog.positions_of_batch(batch, relevant.take(own))
            found = catalog.list_metrics(positions, n_relevant[own], settings)
            return found | catalog.novelty(bits[batch.top], is_listed, settings)

        queries, length = model.queries(test.model_rows[users]), max(settings.cutoffs.values())
        ranker = Ranker(model, queries, length, Candidates(settings.repeats))
        parts = list(ranked_batches(ranker, judge))
        per_user = {name: np.zeros((2, len(test.model_rows))) for name in parts[0]}
        for name, table in per_user.items():
            table[:, users] = np.hstack([part[name] for part in parts])
        is_fallback = ~model.scorer.can_personalize(model.queries(test.model_rows))
        return CatalogResults(per_user, float(covered.mean()), is_fallback)

    def per_user(self, only: str = "") -> PerUser:
        """Return the metrics that apply, or just enough of them to have the one named."""
        cutoffs = self.test.settings.cutoffs
        found: PerUser = {}
        if only in ("", "rmse", "mae"):
            found |= self.errors
        if (not only or only.startswith("ndcg")) and self.graded:
            found |= self.graded.metrics(cutoffs)
        if not only or only.startswith("catalog"):
            found |= self.catalog.per_user
        return {name: found[name] for name in names_at(cutoffs) if name in found}

    def value(self, metric: str) -> float | None:
        per_user = self.per_user(metric).get(metric)
        return None if per_user is None else value_of(metric, per_user)
