"""One step of training on a batch that batches.py has planned, in four stages.

1. Sum the features' weights into the input and output vector of each of the batch's rows.
2. For each user: encode their queries, take the softmax of each, and carry its gradient back.
3. For each row: gather the gradient from every query and event that used it.
4. For each feature: gather the gradient from its rows, and update its weights.

A stage is cut into tasks, one for each thread. A step takes about a millisecond, and waking a
sleeping thread a twentieth of that, so the threads stay in the kernel and share some counters.
"""

from typing import NamedTuple

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.jit import LANES, atomic_add, atomic_read, expanded, inline, kernel
from lensfm.models.softmax.kernels import encoder, loss, weights
from lensfm.models.softmax.kernels.batches import Batch, Features, FeatureUses
from lensfm.models.softmax.kernels.encoder import Encoded, Encoder
from lensfm.models.softmax.kernels.loss import Gradients, Negatives, Recency
from lensfm.models.softmax.kernels.weights import Adam, RowVectors

STAGES = 4
VECTORS, QUERIES, ROWS, FEATURES = range(STAGES)
LONGEST_WAIT = 400_000  # readings of a counter, after which a thread lets others use its core


class Parameters(NamedTuple):
    """All that is learned, with what the kernels need to use it."""

    features: Features
    adam: Adam  # of the features' weights
    decayed: Array  # for each feature, the total weight decay that it has had
    gates: Adam
    recency: Adam
    encoder: Encoder  # whose gates are `gates.weights`
    recency_inputs: Recency  # whose weights are `recency.weights`
    mask_history: bool


class Step(NamedTuple):
    batch: Batch
    uses: FeatureUses
    log_chances: Array  # of each negative's being drawn
    rate: float
    total_decay: float  # of all steps up to this one


class Tasks(NamedTuple):
    """The counters by which threads share the tasks of several steps."""

    n_parts: int  # of each stage
    takers: Array  # for each task, how many threads have tried to take it; the first one got it
    finished: Array  # one counter


class Workspace(NamedTuple):
    """What one stage leaves for the next. Its tables have room for any of several steps."""

    vectors: RowVectors
    negatives: Negatives
    encoded: Encoded
    by_logit: Gradients
    by_unscaled_query: Array
    by_event: Array
    by_gate: Array
    by_row: RowVectors


@inline
def _share(count: int, part: int, n_parts: int) -> tuple[int, int]:
    return count * part // n_parts, count * (part + 1) // n_parts


@inline
def _share_of_work(work: Array, part: int, n_parts: int) -> tuple[int, int]:
    """Return one of some ranges of about equal work, given the running total of the work."""
    low, high = _share(work[-1], part, n_parts)
    return int(np.searchsorted(work, low)), int(np.searchsorted(work, high))


@expanded
def _vectors(part: int, n_parts: int, step: Step, learned: Parameters, space: Workspace) -> None:
    rows, negatives, table = step.batch.rows, space.negatives, learned.adam.weights
    first, end = _share(negatives.columns.shape[1] // LANES, part, n_parts)
    first, end, count = first * LANES, end * LANES, negatives.size
    weights.sum_features(first, min(end, count), rows, learned.features, table, space.vectors)
    weights.transpose_negatives(first, end, step.log_chances, negatives)
    if learned.recency_inputs.n_trends:
        loss.negative_trends(first, end, rows[:count], learned.recency_inputs, negatives.trends)
    first, end = _share(len(rows) - count, part, n_parts)
    weights.sum_features(count + first, count + end, rows, learned.features, table, space.vectors)


@expanded
def _queries(part: int, n_parts: int, step: Step, learned: Parameters, space: Workspace) -> None:
    batch, encoded, (inputs, outputs) = step.batch, space.encoded, space.vectors
    histories, by_logit, by_unscaled = batch.histories, space.by_logit, space.by_unscaled_query
    first, end = _share_of_work(batch.work_by_user, part, n_parts)
    weights.sum_extras(
        histories.query_indptr[first],
        histories.query_indptr[end],
        batch.extras,
        inputs,
        encoded.vectors,
    )
    encoder.encode(first, end, histories, learned.encoder, inputs, encoded)
    loss.softmax_gradients(
        first,
        end,
        batch,
        encoded.vectors,
        outputs,
        space.negatives,
        learned.recency_inputs,
        learned.mask_history,
        by_logit,
    )
    encoder.through_scaling(
        first, end, histories, learned.encoder, encoded, by_logit.queries, by_unscaled
    )
    encoder.through_sums(
        first,
        end,
        histories,
        learned.encoder,
        inputs,
        encoded.inverse_norms,
        by_unscaled,
        space.by_event,
        space.by_gate,
    )


@expanded
def _rows(part: int, n_parts: int, step: Step, space: Workspace) -> None:
    first, end = _share_of_work(step.batch.work_by_row, part, n_parts)
    weights.row_gradients(
        first,
        end,
        step.batch,
        space.negatives.size,
        space.encoded.vectors,
        space.by_logit,
        space.by_event,
        space.by_unscaled_query,
        space.by_row,
    )


@expanded
def _features(part: int, n_parts: int, step: Step, learned: Parameters, space: Workspace) -> None:
    first, end = _share_of_work(step.uses.work, part, n_parts)
    weights.update_features(
        first,
        end,
        step.uses,
        space.by_row,
        learned.adam,
        step.rate,
        step.total_decay,
        learned.decayed,
    )
    if part == 0:
        n_users, n_gates = len(step.batch.work_by_user) - 1, len(learned.gates.weights)
        gate = np.empty(n_users * n_gates, np.uint8)
        for n in range(len(gate)):
            gate[n] = n % n_gates
        weights.update_table(learned.gates, space.by_gate, gate, step.rate)
    if part == n_parts - 1 and (
        learned.recency_inputs.n_trends or learned.recency_inputs.has_repeat
    ):
        weights.update_table(
            learned.recency, space.by_logit.recency, step.batch.targets.kind, step.rate
        )


@expanded
def run_task(
    stage: int, part: int, n_parts: int, step: Step, learned: Parameters, space: Workspace
) -> None:
    """Do one part of one stage."""
    if stage == VECTORS:
        _vectors(part, n_parts, step, learned, space)
    elif stage == QUERIES:
        _queries(part, n_parts, step, learned, space)
    elif stage == ROWS:
        _rows(part, n_parts, step, space)
    else:
        _features(part, n_parts, step, learned, space)


@kernel
def take_tasks(
    thread: int, number: int, tasks: Tasks, step: Step, learned: Parameters, space: Workspace
) -> bool:
    """Do those tasks of step `number` that no other thread takes, this thread's own part first.

    Each stage waits for the one before it. After a long wait this returns False: the caller
    can let other threads run and then call it again.
    """
    n_parts = tasks.n_parts
    for stage in range(number * STAGES, (number + 1) * STAGES):
        waited = 0
        while atomic_read(tasks.finished, 0) < stage * n_parts:
            waited += 1
            if waited == LONGEST_WAIT:
                return False
        for offset in range(n_parts):
            part = (thread + offset) % n_parts
            if atomic_add(tasks.takers, stage * n_parts + part, 1) == 0:
                run_task(stage % STAGES, part, n_parts, step, learned, space)
                atomic_add(tasks.finished, 0, 1)
    return True
