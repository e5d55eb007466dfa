"""Mini-batch training of the softmax FM, with negatives that a batch shares."""

import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lensfm.core.arrays import Array
from lensfm.core.jit import LANES, SparseRows, sparse_rows
from lensfm.core.simd import LINE, padded_zeros
from lensfm.core.threads import FastestThreadCount, parallel_map, slices
from lensfm.features.recency import HALF_LIVES, PERIODS, PSEUDO_COUNT, Trend, decay_table
from lensfm.models.fitting.schedule import cosine_rates
from lensfm.models.softmax.kernels.batches import (
    Features,
    Objective,
    Sequences,
    feature_uses,
    plan_batch,
)
from lensfm.models.softmax.kernels.encoder import Encoded, Encoder
from lensfm.models.softmax.kernels.loss import HAS_HAD, REPEAT, TREND, Gradients, Negatives, Recency
from lensfm.models.softmax.kernels.step import (
    STAGES,
    Parameters,
    Step,
    Tasks,
    Workspace,
    take_tasks,
)
from lensfm.models.softmax.kernels.weights import Adam, RowVectors

DROPOUT_MASKS = 1024  # drawn once for each epoch; a power of two
INIT_STD = 0.05
INIT_RECENCY = 0.15  # of each weight of `trend` and `repeat`
PLANNED_TOGETHER = 32  # batches, which threads plan side by side
KINDS = 3  # of query


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    rank: int
    epochs: int
    batches: int  # in an epoch
    negatives: int
    learning_rate: float
    weight_decay: float
    dropout: float
    decays: Array  # see `Encoder`
    query_length: float
    mask_history: bool  # whether a user's own items are kept out of their negatives
    trend: Trend | None = None
    has_repeat: bool = False


def inclusion_probabilities(counts: Array, negatives: int) -> Array:
    """Return each item's chance to be a negative: in proportion to count^0.75, and at most 1."""
    weights = counts.astype(float) ** 0.75
    if np.count_nonzero(weights) <= negatives:
        return np.sign(weights)
    falling = np.sort(weights)[::-1]
    # With the n heaviest items always included, the others share what is left.
    factors = (negatives - np.arange(negatives)) / np.cumsum(falling[::-1])[::-1][:negatives]
    return np.minimum(1, weights * factors[np.argmax(factors * falling[:negatives] <= 1)])


def _new_adam(rows: int, columns: int) -> Adam:
    return Adam(*(padded_zeros(rows, columns) for _ in Adam._fields))


def _new_recency(settings: Hyperparameters, n_items: int, table: Array) -> Recency:
    """Return what the loss needs for `trend` and `repeat`, and start their weights in `table`."""
    n_half_lives = len(HALF_LIVES)
    by_item: SparseRows = sparse_rows(sparse.csr_array((0, 0)))
    if settings.trend:
        own = settings.trend.by_period
        by_period = sparse.csr_array((own.data, own.indices, own.indptr), shape=(PERIODS, n_items))
        by_item = sparse_rows(by_period.tocsc())
        table[:, TREND : TREND + n_half_lives] = INIT_RECENCY
    if settings.has_repeat:
        table[:, REPEAT : REPEAT + n_half_lives] = INIT_RECENCY
    decays = padded_zeros(PERIODS + 1, LANES)
    decays[:, :n_half_lives] = np.maximum(decay_table(), 1e-15)  # so that no product is denormal
    n_trends = n_half_lives if settings.trend else 0
    return Recency(n_trends, settings.has_repeat, by_item, decays, np.float32(PSEUDO_COUNT), table)


class SoftmaxTrainer:
    """Holds the weights and the optimizer's state. kernels/step.py has one step.

    `features` has a row for each item, and then one for each user and context value. It says which
    weights add up to that row's vectors.
    """

    def __init__(
        self,
        data: Sequences,
        objective: Objective,
        features: Features,
        n_features: int,
        settings: Hyperparameters,
        seed: int,
    ) -> None:
        self.data, self.objective, self.settings = data, objective, settings
        self.rng, rank = np.random.default_rng(seed), settings.rank
        adam, gates = _new_adam(n_features, rank + 1), _new_adam(len(settings.decays), rank + 1)
        adam.weights[:, :rank] = INIT_STD * self.rng.standard_normal((n_features, rank), np.float32)
        gates.weights[:, :rank] = 1
        dropout, recency = padded_zeros(DROPOUT_MASKS, rank + 1), _new_adam(KINDS, 3 * LANES)
        self.learned = Parameters(
            features=features,
            adam=adam,
            decayed=np.zeros(n_features),
            gates=gates,
            recency=recency,
            encoder=Encoder(
                settings.decays, gates.weights, dropout, float(settings.query_length), 1.0
            ),
            recency_inputs=_new_recency(settings, len(features.indptr) - 1, recency.weights),
            mask_history=settings.mask_history,
        )
        self.inclusion = inclusion_probabilities(np.bincount(data.item), settings.negatives)
        self.epochs_done, self.total_decay = 0, 0.0
        self._tables: dict[str, Array] = {}
        self._of_thread, self._threads = threading.local(), FastestThreadCount()

    def feature_weights(self) -> Array:
        """Return [features, 1 + rank] as they are now, with the bias first as in a saved model."""
        pending = np.exp(self.learned.decayed - self.total_decay).astype(np.float32)
        return pending[:, None] * self.learned.adam.weights[:, [-1, *range(self.settings.rank)]]

    def recency_weights(self, kind: int) -> tuple[Array, Array]:
        """Return the weights of `Trend.features` and of `repeat_features` for a kind of query."""
        own, n = self.learned.recency.weights[kind], len(HALF_LIVES)
        return own[TREND : TREND + n].copy(), np.append(own[REPEAT : REPEAT + n], own[HAS_HAD])

    def epoch(self) -> None:
        """Pass once over the users in a random order."""
        masks, dropout = self.learned.encoder.dropout, self.settings.dropout
        np.divide(self.rng.random(masks.shape, np.float32) >= dropout, 1 - dropout, out=masks)
        for steps in self._plan_epoch():
            with self._threads.choose(len(steps)) as n_threads:
                self.run_steps(steps, n_threads)
        self.epochs_done += 1

    def _plan_epoch(self) -> Iterator[list[Step]]:
        """Deal the users into batches, draw their negatives, and yield a few steps at a time."""
        rng, own = self.rng, self.settings
        rates = cosine_rates(own.learning_rate, self.epochs_done, own.epochs, own.batches)
        # Systematic sampling: over a shuffled catalogue, one draw picks all of a batch's negatives.
        shuffled = rng.permutation(len(self.inclusion))
        cumulative = np.cumsum(self.inclusion[shuffled])
        points = np.arange(round(cumulative[-1]))
        users = rng.permutation(np.flatnonzero(np.diff(self.data.indptr)))
        groups = np.array_split(users, self.settings.batches)
        offsets, seeds = rng.uniform(0.01, 0.99, len(groups)), rng.integers(2**62, size=len(groups))
        total_decays = self.total_decay + np.cumsum(rates * self.settings.weight_decay)
        self.total_decay = float(total_decays[-1])

        def plan(n: int) -> Step:
            negatives = shuffled[np.searchsorted(cumulative, points + offsets[n])]
            return self.plan(
                groups[n], negatives, int(seeds[n]), float(rates[n]), float(total_decays[n])
            )

        for part in slices(len(groups), PLANNED_TOGETHER):
            yield parallel_map(plan, range(part.start, part.stop))

    def plan(
        self, users: Array, negatives: Array, seed: int, rate: float, total_decay: float
    ) -> Step:
        """Draw these users' queries. Nothing here depends on the weights."""
        features, own = self.learned.features, self._of_thread
        if not hasattr(own, "numbers"):
            own.numbers = np.full(
                max(len(features.indptr), len(self.learned.decayed)), -1, np.int32
            )
        batch = plan_batch(users, self.data, self.objective, negatives, own.numbers, seed)
        uses = feature_uses(batch.rows, features, own.numbers)
        return Step(
            batch, uses, np.log(self.inclusion[negatives]).astype(np.float32), rate, total_decay
        )

    def _table(self, name: str, rows: int, columns: int) -> Array:
        """Return a table of at least so many rows. It is kept: new memory is slow to touch."""
        if name not in self._tables or len(self._tables[name]) < rows:
            self._tables[name] = padded_zeros(rows, columns)
        return self._tables[name]

    def workspace(self, steps: list[Step]) -> Workspace:
        """Return tables that are large enough for each of these steps."""
        batches, table = [step.batch for step in steps], self._table
        rows = max(len(batch.rows) for batch in batches)
        events = max(len(batch.histories.row) for batch in batches)
        queries = max(len(batch.histories.cut) for batch in batches)
        users = max(len(batch.work_by_user) for batch in batches)
        (n_gates, width), count = self.learned.gates.weights.shape, len(steps[0].log_chances)
        padded = count + LINE  # so that no column's cells all compete for one set of the cache
        vectors = RowVectors(table("inputs", rows, width), table("outputs", rows, width))
        trends = table("trends", PERIODS * self.learned.recency_inputs.n_trends, padded)
        return Workspace(
            vectors=vectors,
            negatives=Negatives(
                count, vectors.outputs[:count], table("columns", width, padded), trends
            ),
            encoded=Encoded(
                vectors=table("queries", queries, width),
                inverse_norms=np.empty((queries, n_gates), np.float32),
                scales=np.empty(queries, np.float32),
            ),
            by_logit=Gradients(
                loss=np.empty(queries),
                negatives=table("logits", queries, padded),
                targets=np.empty(max(len(batch.targets.event) for batch in batches), np.float32),
                queries=table("by query", queries, width),
                recency=table("by recency", queries, 3 * LANES),
            ),
            by_unscaled_query=table("by unscaled query", queries, width),
            by_event=table("by event", events, width),
            by_gate=table("by gate", users * n_gates, width),
            by_row=RowVectors(table("by input", rows, width), table("by output", rows, width)),
        )

    def run_steps(self, steps: list[Step], n_parts: int) -> None:
        """Take these steps in turn, with so many threads working on each."""
        space = self.workspace(steps)
        tasks = Tasks(
            n_parts, np.zeros(len(steps) * STAGES * n_parts, np.int64), np.zeros(1, np.int64)
        )
        has_failed = threading.Event()

        def work(thread: int) -> None:
            try:
                for number, step in enumerate(steps):
                    while not take_tasks(thread, number, tasks, step, self.learned, space):
                        if has_failed.is_set():
                            return
                        time.sleep(0)
            except BaseException:  # such as Ctrl-C: the others would wait for this thread's task
                has_failed.set()
                raise

        parallel_map(work, range(n_parts))
