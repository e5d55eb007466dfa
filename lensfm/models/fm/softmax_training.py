"""Mini-batch training of the softmax FM, with negatives that a batch shares."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from lensfm.core.arrays import Array
from lensfm.core.threads import parallel_map, serial_blas
from lensfm.models.kernels import softmax as kernels
from lensfm.models.kernels.jit import sparse_rows
from lensfm.models.kernels.simd import padded_zeros
from lensfm.models.kernels.softmax import Adam, Batch, Encoder, Objective, Sequences

SHARDS = 2  # of a batch, whose gradients are computed side by side and summed in a fixed order
DROPOUT_MASKS = 1024  # drawn once for each epoch; a power of two
INIT_STD = 0.05
WARM_UP = 0.05  # the share of the steps over which the learning rate rises


@dataclass(frozen=True)
class Hyperparameters:
    rank: int
    epochs: int
    batches: int  # in an epoch
    negatives: int
    learning_rate: float
    weight_decay: float
    dropout: float
    decays: tuple[float, ...]  # of the running sums of a history
    query_length: float
    mask_history: bool  # whether a user's own items are kept out of their negatives


def inclusion_probabilities(counts: Array, negatives: int) -> Array:
    """Return each item's chance to be a negative: in proportion to count^0.75, and at most 1."""
    weights = counts.astype(float) ** 0.75
    if np.count_nonzero(weights) <= negatives:
        return np.sign(weights)
    falling = np.sort(weights)[::-1]
    # With the n heaviest items always included, the others share what is left.
    factors = (negatives - np.arange(negatives)) / np.cumsum(falling[::-1])[::-1][:negatives]
    return np.minimum(1, weights * factors[np.argmax(factors * falling[:negatives] <= 1)])


class SoftmaxTrainer:
    """Holds the weights and the optimizer's state.

    `input_features` and `output_features` are [rows, features], with a row for each item and then
    one for each user and context value. They say which weights add up to that row's vectors.
    """

    def __init__(
        self,
        data: Sequences,
        objective: Objective,
        input_features: sparse.csr_array,
        output_features: sparse.csr_array,
        settings: Hyperparameters,
        seed: int,
    ) -> None:
        self.data, self.objective, self.settings = data, objective, settings
        self.rng = np.random.default_rng(seed)
        self.features = sparse_rows(input_features), sparse_rows(output_features)
        n_rows, self.n_features = input_features.shape
        n_weights = self.n_features + len(settings.decays)  # the gates come last
        self.adam = Adam(*(padded_zeros(n_weights, settings.rank + 1) for _ in Adam._fields))
        shape = self.n_features, settings.rank
        initial = INIT_STD * self.rng.standard_normal(shape, np.float32)
        self.adam.weights[: self.n_features, : settings.rank] = initial
        self.gates[:, : settings.rank] = 1
        self.width = self.adam.weights.shape[1]

        self.inclusion = inclusion_probabilities(np.bincount(data.item), settings.negatives)
        self.local = np.full(n_rows, -1, np.int32)
        self.touched = np.zeros(n_weights, bool)
        # For each local row: its input and output vectors, and each shard's gradients of them.
        self.vectors = self._zeros(2, 0)
        self.shard_gradients = self._zeros(2, SHARDS, 0)
        # A feature is updated only when a batch has it, and then catches up on its weight decay.
        self.steps, self.total_decay, self.decayed = 0, 0.0, np.zeros(n_weights)

    def _zeros(self, *shape: int) -> Array:
        return padded_zeros(int(np.prod(shape)), self.width).reshape(*shape, self.width)

    @property
    def gates(self) -> Array:
        return self.adam.weights[self.n_features :]

    def feature_weights(self) -> Array:
        """Return [features, 1 + rank] with the bias first, as they are now."""
        pending = np.exp(self.decayed[: self.n_features] - self.total_decay).astype(np.float32)
        columns = [self.width - 1, *range(self.settings.rank)]
        return pending[:, None] * self.adam.weights[: self.n_features, columns]

    def epoch(self) -> float:
        """Pass once over the users in a random order, and return the mean cross-entropy."""
        settings, rng = self.settings, self.rng
        kept = rng.random((DROPOUT_MASKS, self.width), np.float32) >= settings.dropout
        masks = np.divide(kept, 1 - settings.dropout, out=self._zeros(DROPOUT_MASKS))
        decays = np.array(settings.decays, np.float32)
        # Systematic sampling: over a shuffled catalogue, one draw picks all of a batch's negatives.
        shuffled = rng.permutation(len(self.inclusion))
        cumulative = np.cumsum(self.inclusion[shuffled])
        points = np.arange(round(cumulative[-1]))
        users = rng.permutation(np.flatnonzero(np.diff(self.data.indptr)))
        totals = np.zeros(2)
        with serial_blas():
            for group in np.array_split(users, settings.batches):
                negatives = shuffled[np.searchsorted(cumulative, points + rng.uniform(0.01, 0.99))]
                seed = int(rng.integers(2**62))
                batch = kernels.plan_batch(
                    group, self.data, self.objective, negatives, self.local, seed
                )
                offset = int(rng.integers(DROPOUT_MASKS))
                encoder = Encoder(decays, self.gates, masks, offset, settings.query_length)
                totals += self.accumulate_gradient(batch, len(negatives), encoder)
                self._update()
        return float(totals[0] / max(totals[1], 1e-12))

    def accumulate_gradient(self, batch: Batch, n_negatives: int, encoder: Encoder) -> Array:
        """Add the batch's gradient to `adam.gradient`, and return [loss, weight of the targets]."""
        rows, n_queries = batch.rows, len(batch.cut)
        if self.vectors.shape[1] < len(rows):
            room = len(rows) * 5 // 4
            self.vectors, self.shard_gradients = self._zeros(2, room), self._zeros(2, SHARDS, room)
        inputs, outputs = self.vectors
        for features, out in zip(self.features, self.vectors, strict=True):
            kernels.sum_features(rows, features, self.adam.weights, out)
        # Dividing each term by its chance of being drawn keeps the softmax's sum unbiased.
        negatives = outputs[:n_negatives].copy()
        negatives[:, -1] -= np.log(self.inclusion[rows[:n_negatives]])
        queries, query_gradient = self._zeros(2, n_queries)
        scales = np.empty((n_queries, len(encoder.decays) + 1), np.float32)
        gate_gradients = self._zeros(SHARDS, len(self.gates))
        cuts = np.searchsorted(batch.query_indptr, np.arange(SHARDS) * n_queries / SHARDS)
        user_ranges = list(pairwise([*cuts.tolist(), len(batch.query_indptr) - 1]))

        def work(shard: int) -> tuple[float, float]:
            users = user_ranges[shard]
            own = slice(*batch.query_indptr[list(users)].tolist())
            input_gradient, output_gradient = self.shard_gradients[:, shard]
            encoding = users, batch, self.data, encoder, inputs, queries, scales
            kernels.encode_queries(*encoding)
            logits = queries[own] @ negatives.T
            kernels.mask_logits(users, batch, self.settings.mask_history, logits)
            top = logits.max(axis=1)
            logits -= top[:, None]
            terms = np.exp(logits, out=logits)
            sums = terms.sum(axis=1)
            share = np.empty_like(sums)
            totals = kernels.target_gradients(
                own.start,
                batch,
                self.data,
                queries,
                outputs,
                top + np.log(sums),
                query_gradient,
                output_gradient,
                share,
            )
            slopes = (share / sums)[:, None]
            query_gradient[own] += slopes * (terms @ negatives)
            output_gradient[:n_negatives] += terms.T @ (slopes * queries[own])
            kernels.backpropagate(*encoding, query_gradient, input_gradient, gate_gradients[shard])
            return totals

        totals = np.sum(parallel_map(work, range(SHARDS)), axis=0)
        for features, shards in zip(self.features, self.shard_gradients, strict=True):
            kernels.add_feature_gradients(rows, features, shards, self.adam.gradient, self.touched)
        self.adam.gradient[self.n_features :] += gate_gradients.sum(axis=0)
        return np.asarray(totals)

    def _update(self) -> None:
        """Take one step, at a learning rate that warms up and then follows a cosine to zero."""
        settings = self.settings
        done = (self.steps + 0.5) / (settings.epochs * settings.batches)
        rate = settings.learning_rate * min(1, done / WARM_UP) * (1 + np.cos(np.pi * done)) / 2
        self.steps += 1
        self.total_decay += rate * settings.weight_decay
        self.decayed[self.n_features :] = self.total_decay  # the gates don't decay
        self.touched[self.n_features :] = True
        features = np.flatnonzero(self.touched)
        weight_decay = np.exp(self.decayed[features] - self.total_decay).astype(np.float32)
        kernels.adam_step(features, self.adam, rate, weight_decay)
        self.touched[features], self.decayed[features] = False, self.total_decay
