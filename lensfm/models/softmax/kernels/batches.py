"""One mini-batch: its queries and targets, and who uses which row and feature.

The rows are the items, users and context values. A batch numbers its own, the negatives first.
"""

from typing import NamedTuple

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.jit import entries, inline, kernel, random_below, subroutine
from lensfm.models.softmax.kernels.encoder import QueryHistories

# The kinds of query, each of which has its own weights for `trend` and `repeat`.
NEXT, AFTER_CUT, NO_HISTORY = range(3)


class Sequences(NamedTuple):
    """Each user's events in time order, as a CSR matrix with several values for each entry."""

    indptr: Array
    item: Array
    input_weight: Array  # of the event in a history
    target_weight: Array  # of the event in the loss
    is_tied: Array  # see `QueryHistories`
    period: Array  # see features/recency.py; empty without `trend` and `repeat`
    extras: Array  # [events, n]: the rows of the user and of the event's context values


class Objective(NamedTuple):
    """How a user's events become queries and their targets."""

    hidden_share: float  # above 0: shuffle the events, and predict this share from the rest
    horizon: int  # the most targets of one query
    stride: int  # the distance between the first targets of two queries
    # Above 0, half of the users' time is cut into windows of so many periods. A window's events are
    # predicted from what was known at its start, as when one list is used for a while.
    window: int
    window_targets: int  # the most targets of one such query


class Targets(NamedTuple):
    """Query q predicts the events in `event[indptr[q]:indptr[q + 1]]`, as of `period[q]`."""

    indptr: Array
    event: Array
    weight: Array
    query: Array  # of each target
    kind: Array  # of each query
    period: Array  # of each query
    event_period: Array  # of each of the batch's events


class Groups(NamedTuple):
    """Group n has the members `members[indptr[n]:indptr[n + 1]]`."""

    indptr: Array
    members: Array


class Features(NamedTuple):
    """A CSR matrix of [rows, features], with a feature's value in an input and in an output."""

    indptr: Array
    indices: Array
    input_value: Array
    output_value: Array


class Batch(NamedTuple):
    histories: QueryHistories
    targets: Targets
    extras: Array  # [queries, n]: the rows whose input vectors are added to each query
    rows: Array  # the global row of each of the batch's
    events_by_row: Groups
    targets_by_row: Groups
    extras_by_row: Groups  # positions in the flattened `extras`
    # Running totals of the operations on vectors, by which the work is shared among the threads.
    work_by_user: Array
    work_by_row: Array


class FeatureUses(NamedTuple):
    """The features that a batch's rows have, and the transpose of their part of `Features`."""

    features: Array
    by_feature: Features  # its indices are the batch's rows
    work: Array  # a running total, as in `Batch`


@inline
def _number(key: int, numbers: Array, keys: Array, count: int) -> int:
    """Give a key the next number unless it has one, and return the new count."""
    if numbers[key] < 0:
        numbers[key], keys[count] = count, key
        return count + 1
    return count


@subroutine
def _group(keys: Array, n_groups: int) -> Groups:
    """Group the positions of `keys` by their value, with a counting sort."""
    indptr, members = np.zeros(n_groups + 1, np.uint32), np.empty(len(keys), np.uint32)
    for key in keys:
        indptr[key + 1] += 1
    for n in range(n_groups):
        indptr[n + 1] += indptr[n]
    free = indptr.copy()
    for position, key in enumerate(keys):
        members[free[key]] = position
        free[key] += 1
    return Groups(indptr, members)


@inline
def _shuffle(event: Array, is_tied: Array, all_of_them: bool, state: np.uint64) -> np.uint64:
    """Shuffle one user's events of equal time, or all of them, and return the generator's state."""
    run_start = 0
    for e in range(len(event)):
        if not (is_tied[e] or all_of_them):
            run_start = e
        else:
            state, other = random_below(state, e - run_start + 1)
            swapped = run_start + np.int64(other)
            event[e], event[swapped] = event[swapped], event[e]
    return state


@inline
def _add_hidden_queries(first: int, end: int, objective: Objective, spans: Array, q: int) -> int:
    """Predict the last share of a user's shuffled events. Returns the new number of queries."""
    cut = end - max(1, int(objective.hidden_share * (end - first) + 0.5))
    for target in range(cut, end, objective.stride):
        spans[q, 0], spans[q, 1], spans[q, 2] = cut, target, min(target + objective.horizon, end)
        q += 1
    return q


@inline
def _add_next_queries(start: int, end: int, objective: Objective, spans: Array, q: int) -> int:
    """Predict events from all that precede them. Returns the new number of queries."""
    for target in range(start, end, objective.stride):
        spans[q, 0], spans[q, 1], spans[q, 2] = target, target, min(target + objective.horizon, end)
        q += 1
    return q


@inline
def _add_window_queries(
    first: int,
    end: int,
    objective: Objective,
    phase: int,
    periods: Array,
    spans: Array,
    as_of: Array,
    q: int,
) -> int:
    """Predict each window's events from those before it. Returns the new number of queries."""
    cut = first
    while cut < end:
        start, past = periods[cut] - (periods[cut] + phase) % objective.window, cut
        while past < end and periods[past] < start + objective.window:
            past += 1
        for target in range(cut, past, objective.window_targets):
            spans[q, 0], spans[q, 1], spans[q, 2] = (
                cut,
                target,
                min(target + objective.window_targets, past),
            )
            as_of[q] = max(start, 0)
            q += 1
        cut = past
    return q


@kernel
def plan_batch(
    users: Array, data: Sequences, objective: Objective, negatives: Array, numbers: Array, seed: int
) -> Batch:
    """Make these users' queries. `numbers` is scratch space, of -1 for each global row."""
    event_indptr = np.zeros(len(users) + 1, np.int64)
    for n, user in enumerate(users):
        event_indptr[n + 1] = event_indptr[n] + data.indptr[user + 1] - data.indptr[user]
    n_events, query_indptr = event_indptr[-1], np.zeros(len(users) + 1, np.int64)
    event, is_tied = np.empty(n_events, np.int64), np.empty(n_events, np.bool_)
    periods = np.zeros(n_events, np.int32)
    # Each query's cut, its first target, and one past its last.
    spans = np.empty((n_events, 3), np.int64)
    kind, as_of = np.full(n_events, NEXT, np.uint8), np.empty(n_events, np.int32)
    q, state = 0, np.uint64(seed)
    for n, user in enumerate(users):
        first, end = event_indptr[n], event_indptr[n + 1]
        for e in range(first, end):
            event[e] = data.indptr[user] + e - first
            is_tied[e] = data.is_tied[event[e]]
            if len(data.period):
                periods[e] = data.period[event[e]]
        state = _shuffle(event[first:end], is_tied[first:end], objective.hidden_share > 0, state)
        state, coin = random_below(state, 2)
        if objective.window and coin:
            state, phase = random_below(state, objective.window)
            q = _add_window_queries(first, end, objective, int(phase), periods, spans, as_of, q)
            for own in range(query_indptr[n], q):
                kind[own] = NO_HISTORY if spans[own, 0] == first else AFTER_CUT
        else:
            if objective.hidden_share:
                q = _add_hidden_queries(first, end, objective, spans, q)
            else:
                state, shift = random_below(state, min(objective.stride, max(1, end - first - 1)))
                q = _add_next_queries(first + 1 + np.int64(shift), end, objective, spans, q)
            for own in range(query_indptr[n], q):
                as_of[own] = periods[spans[own, 1]]
        query_indptr[n + 1] = q

    n_extras = data.extras.shape[1]
    rows, count = np.empty(len(negatives) + n_events + q * n_extras, np.int64), 0
    for item in negatives:
        count = _number(item, numbers, rows, count)
    row, weight = np.empty(n_events, np.uint32), np.empty(n_events, np.float32)
    for e in range(n_events):
        count = _number(data.item[event[e]], numbers, rows, count)
        row[e], weight[e] = numbers[data.item[event[e]]], data.input_weight[event[e]]
    extras, target_indptr = np.empty((q, n_extras), np.uint32), np.zeros(q + 1, np.int64)
    for own in range(q):
        target_indptr[own + 1] = target_indptr[own] + spans[own, 2] - spans[own, 1]
        for x in range(n_extras):
            extra = data.extras[event[spans[own, 1]], x]
            count = _number(extra, numbers, rows, count)
            extras[own, x] = numbers[extra]
    for each in rows[:count]:
        numbers[each] = -1

    n_targets = target_indptr[-1]
    target, query = np.empty(n_targets, np.uint32), np.empty(n_targets, np.uint32)
    target_row, target_weight = np.empty(n_targets, np.uint32), np.empty(n_targets, np.float32)
    for own in range(q):
        for t in range(target_indptr[own], target_indptr[own + 1]):
            e = spans[own, 1] + t - target_indptr[own]
            target[t], query[t], target_row[t] = e, own, row[e]
            target_weight[t] = data.target_weight[event[e]]
    events_by_row, targets_by_row = _group(row, count), _group(target_row, count)
    # In a matrix product, an operation takes a tenth of the time that it takes elsewhere.
    work_by_user, work_by_row = np.empty(len(users) + 1, np.int64), np.empty(count + 1, np.int64)
    for n in range(len(users) + 1):
        work_by_user[n] = query_indptr[n] * len(negatives) // 5 + 4 * event_indptr[n]
    for n in range(count + 1):
        gathered = np.int64(events_by_row.indptr[n] + targets_by_row.indptr[n])
        work_by_row[n] = min(n, len(negatives)) * q // 10 + n + gathered
    return Batch(
        QueryHistories(event_indptr, row, weight, is_tied, query_indptr, spans[:q, 0].copy(), seed),
        Targets(target_indptr, target, target_weight, query, kind[:q], as_of[:q], periods),
        extras,
        rows[:count],
        events_by_row,
        targets_by_row,
        _group(extras.ravel(), count),
        work_by_user,
        work_by_row,
    )


@kernel
def feature_uses(rows: Array, features: Features, numbers: Array) -> FeatureUses:
    """Transpose these rows of `features`. `numbers` is scratch space, of -1 for each feature."""
    n_entries = 0
    for row in rows:
        n_entries += features.indptr[row + 1] - features.indptr[row]
    used, own_feature = np.empty(n_entries, np.int64), np.empty(n_entries, np.uint32)
    own_row, source = np.empty(n_entries, np.uint32), np.empty(n_entries, np.uint32)
    count, position = 0, 0
    for n, row in enumerate(rows):
        for j in entries(features.indptr, row):
            count = _number(features.indices[j], numbers, used, count)
            own_row[position], source[position] = n, j
            position += 1
    # Put them roughly in order, so that a thread updates the same ones in each step, in its cache.
    shift = max(0, int(np.log2(len(numbers))) - 10)
    band, in_order = np.empty(count, np.uint32), np.empty(count, np.int64)
    for n in range(count):
        band[n] = used[n] >> shift
    for n, first_number in enumerate(_group(band, (len(numbers) >> shift) + 1).members):
        in_order[n], numbers[used[first_number]] = used[first_number], n
    for n in range(n_entries):
        own_feature[n] = numbers[features.indices[source[n]]]
    for feature in in_order:
        numbers[feature] = -1
    indptr, members = _group(own_feature, count)
    indices, input_value = np.empty(n_entries, np.uint32), np.empty(n_entries, np.float32)
    output_value = np.empty(n_entries, np.float32)
    for n, member in enumerate(members):
        indices[n], input_value[n] = own_row[member], features.input_value[source[member]]
        output_value[n] = features.output_value[source[member]]
    work = np.empty(count + 1, np.int64)
    for n in range(count + 1):
        work[n] = 6 * n + np.int64(indptr[n])  # an update reads and writes three tables
    return FeatureUses(in_order, Features(indptr, indices, input_value, output_value), work)
