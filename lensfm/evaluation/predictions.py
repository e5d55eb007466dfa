"""What one model does on a test set."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.errors import LensfmError
from lensfm.core.threads import slices
from lensfm.evaluation.graded import GradedLists
from lensfm.evaluation.metrics import Statistics, metric_of, names_at, value_of
from lensfm.evaluation.testset import TestSet
from lensfm.interface.metric import Needs
from lensfm.interface.trained import TrainedModel
from lensfm.topn.ranking import Candidates, RankedBatch, Ranker, ranked_batches


@dataclass(frozen=True)
class CatalogResults:
    statistics: Statistics
    coverage: float
    top: Array  # [users, k]: the lists that were judged
    top_scores: Array  # with -inf where a list is short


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
        return self.model.predictions(self.score)

    @cached_property
    def errors(self) -> Statistics:
        if not (self.model.likelihood and self.test.has_ratings):
            return {}
        return self.test.judge_predictions(self.model.likelihood, self.prediction)

    @cached_property
    def graded(self) -> GradedLists | None:
        return (
            self.test.in_order_of(self.score)
            if self.test.has_ratings and self.test.has_lists
            else None
        )

    @cached_property
    def catalog(self) -> CatalogResults:
        model, test, cutoffs = self.model, self.test, self.test.settings.cutoffs
        users, relevant = test.catalog_users, test.relevant
        queries, covered = model.queries(test.model_rows[users]), np.zeros(len(model.items), bool)

        def judge(batch: RankedBatch) -> tuple[Statistics, Array, Array]:
            own, first = users[batch.rows], slice(cutoffs["_at_k"])
            covered[batch.top[:, first][batch.top_scores[:, first] > -np.inf]] = True
            lists = batch.top, batch.top_scores
            found = test.judge_lists(own, batch.scores, relevant.take(own), *lists)
            if test.settings.repeats:
                had = queries.history.items.take(batch.rows)
                found |= test.judge_discoveries(own, batch.scores, relevant.take(own), had)
            return found, *lists

        ranker = Ranker(model, queries, max(cutoffs.values()), Candidates(test.settings.repeats))
        parts, top, top_scores = zip(*ranked_batches(ranker, judge), strict=True)
        lists = np.concatenate(top), np.concatenate(top_scores)
        return CatalogResults(test.for_all_users(parts), float(covered.mean()), *lists)

    @cached_property
    def is_fallback(self) -> Array:
        """True for each test user whom the model has nothing to rank by."""
        rows, model = self.test.model_rows, self.model
        parts = (model.queries(rows[part]) for part in slices(len(rows), 1 << 14))
        return ~np.concatenate([model.can_personalize(queries) for queries in parts])

    def _statistics_from(self, needs: Needs) -> Statistics:
        if needs is Needs.PREDICTIONS:
            return self.errors
        if needs is Needs.SCORES:
            return self.graded.metrics(self.test.settings.cutoffs) if self.graded else {}
        return self.catalog.statistics if self.test.has_lists else {}

    def statistics(self) -> Statistics:
        """Return the statistics of every metric that applies."""
        found = {
            name: each for needs in Needs for name, each in self._statistics_from(needs).items()
        }
        return {name: found[name] for name in names_at(self.test.settings.cutoffs) if name in found}

    def value(self, metric: str) -> float | None:
        """Return one metric, and compute no more than it needs."""
        statistics = self._statistics_from(metric_of(metric).needs).get(metric)
        return None if statistics is None else value_of(metric, statistics)
