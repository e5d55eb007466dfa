"""Mini-batch training of the field-weighted FM by AdamW, with dropout on the fields' vectors."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lensfm.core.arrays import Array, indptr_of
from lensfm.core.jit import sparse_rows
from lensfm.core.simd import padded_zeros
from lensfm.core.threads import parallel_map, serial_blas, slices
from lensfm.interface.likelihoods import Likelihood
from lensfm.models.fitting.schedule import cosine_rates
from lensfm.models.fwfm import kernels
from lensfm.models.fwfm.fields import Field

DROPOUT_MASKS = 1024  # drawn once for each epoch
INIT_STD = 0.01
EXAMPLES_IN_A_CHUNK = 128
BATCHES_GATHERED = 32  # whose rows are looked up together


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    rank: int
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float  # for each epoch, in units of the learning rate
    dropout: float


class FieldTrainer:
    """Holds the weights and the optimizer's state. A score is `intercept` plus the FM's output."""

    def __init__(
        self,
        fields: list[Field],
        targets: Array,
        likelihood: Likelihood,
        settings: Hyperparameters,
        seed: int,
    ) -> None:
        self.fields, self.targets, self.likelihood = fields, targets, likelihood
        self.settings, self.rng = settings, np.random.default_rng(seed)
        self.intercept = float(likelihood.link(targets.mean(dtype=float)))
        self.table = sparse_rows(sparse.block_diag([each.table for each in fields], format="csr"))
        self.first_rows, self.first_columns = (
            indptr_of(np.array([each.table.shape[axis] for each in fields])) for axis in (0, 1)
        )
        n_columns, n_fields, size = self.first_columns[-1], len(fields), 1 + settings.rank
        vectors, mean, square = (padded_zeros(n_columns, size) for _ in range(3))
        for part in slices(n_columns, 1 << 14):
            shape = part.stop - part.start, settings.rank
            vectors[part, 1:size] = INIT_STD * self.rng.standard_normal(shape, np.float32)
        self.weights = kernels.Weights(vectors, mean, square, np.zeros(n_columns))
        self.slots = np.full(n_columns, -1, np.int32)
        self.dropout = padded_zeros(DROPOUT_MASKS, size)
        self.pairs = np.tril_indices(n_fields, -1)
        self.pair_weights = 1 - np.eye(n_fields, dtype=np.float32)
        self.pair_mean, self.pair_square = np.zeros((2, len(self.pairs[0])), np.float32)
        self._by_vector = padded_zeros(settings.batch_size * n_fields, size)
        self._by_pair = np.empty((settings.batch_size, len(self.pairs[0])), np.float32)
        self.epochs_done, self.total_decay = 0, 0.0

    def rows_of(self, examples: Array) -> Array:
        """Return these examples' rows of the stacked table, as [examples, fields]."""
        numbers = range(len(self.fields))
        own = parallel_map(lambda f: self.fields[f].rows[examples] + self.first_rows[f], numbers)
        return np.ascontiguousarray(np.array(own, np.int32).T)

    def epoch(self) -> float:
        """Pass once over the examples in a random order, and return their mean loss on the way."""
        settings, masks, loss = self.settings, self.dropout, 0.0
        masks[:] = self.rng.random(masks.shape) >= settings.dropout
        masks /= 1 - settings.dropout
        masks[:, 0] = 1
        order, size = self.rng.permutation(len(self.targets)), settings.batch_size
        n_batches = len(slices(len(order), size))
        rates = cosine_rates(settings.learning_rate, self.epochs_done, settings.epochs, n_batches)
        with serial_blas():
            for several in slices(len(order), BATCHES_GATHERED * size):
                rows, targets = self.rows_of(order[several]), self.targets[order[several]]
                for part in slices(len(rows), size):
                    rate = float(rates[(several.start + part.start) // size])
                    self.total_decay += rate * settings.weight_decay / n_batches
                    loss += self.step(rows[part], targets[part], rate)
        self.epochs_done += 1
        return loss / len(order)

    def forward(self, rows: Array) -> kernels.Batch:
        """Compute these examples' outputs under dropout, and the gradients of those."""
        outputs = np.empty(len(rows), np.float32)
        batch = kernels.Batch(rows, outputs, self._by_vector, self._by_pair[: len(rows)])
        rest = batch, self.table, self.weights.vectors, self.pair_weights, self.dropout
        seed = int(self.rng.integers(2**62))
        parallel_map(
            lambda part: kernels.forward(part.start, part.stop, *rest, seed + 7919 * part.start),
            slices(len(rows), EXAMPLES_IN_A_CHUNK),
        )
        return batch

    def step(self, rows: Array, targets: Array, rate: float) -> float:
        """Update the weights on one batch, and return its summed loss."""
        batch = self.forward(rows)
        losses, slopes = self.likelihood.loss_and_gradient(self.intercept + batch.scores, targets)
        slopes = slopes.astype(np.float32)
        rest = batch, slopes, self.table, self.slots, self.weights, rate, self.total_decay
        parallel_map(lambda field: kernels.update_field(field, *rest), range(len(self.fields)))
        gradient = slopes @ batch.by_pair
        self.pair_mean += 0.1 * (gradient - self.pair_mean)
        self.pair_square += 0.01 * (gradient**2 - self.pair_square)
        self.pair_weights[self.pairs] -= rate * self.pair_mean / np.sqrt(self.pair_square + 1e-12)
        self.pair_weights.T[self.pairs] = self.pair_weights[self.pairs]
        return float(losses.sum())

    def field_weights(self, number: int) -> Array:
        """Return one field's [columns, 1 + rank] as they are now."""
        own = slice(*self.first_columns[number : number + 2])
        pending = np.exp(self.weights.decayed[own] - self.total_decay).astype(np.float32)
        return np.asarray(pending[:, None] * self.weights.vectors[own, : 1 + self.settings.rank])
