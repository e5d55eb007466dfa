"""Top-N metrics over the whole catalogue, with a gain of 1 for each relevant test item.

Where scores tie, each metric is its expected value over all orders of the tied items (McSherry and
Najork, 2008), so that no model gains from the order of the catalogue.
"""

from typing import NamedTuple

import numpy as np

from lensfm.core.arrays import Array, Csr
from lensfm.evaluation.metrics import Statistics, mean_over_users
from lensfm.evaluation.settings import Evaluation


class Positions(NamedTuple):
    """Describes the group of tied items that each position of a list is in: [users, positions]."""

    size: Array
    relevant: Array  # its relevant items
    offset: Array  # the position's distance from the group's first
    relevant_above: Array  # the relevant items of all earlier groups


def positions_at_random(n_candidates: Array, n_relevant: Array, length: int) -> Positions:
    """Describe a random order, in which all of a user's candidates are tied."""
    offset = np.tile(np.arange(length), (len(n_candidates), 1))
    size = np.maximum(n_candidates, np.maximum(n_relevant, 1))[:, None]
    return Positions(size + 0 * offset, n_relevant[:, None] * (offset < size), offset, 0 * offset)


def positions_of_lists(all_scores: Array, top_scores: Array, relevant: Csr) -> Positions:
    """Describe lists, given each user's scores, the highest of them, and the relevant columns."""
    length = top_scores.shape[1]
    is_first = np.ones(top_scores.shape, bool)
    is_first[:, 1:] = top_scores[:, 1:] != top_scores[:, :-1]
    group = np.cumsum(is_first).reshape(top_scores.shape) - 1
    first = np.maximum.accumulate(is_first * np.arange(length), axis=1)
    sizes = np.bincount(group.ravel())

    user = relevant.entry_rows
    scores, last = all_scores[user, relevant.indices], top_scores[:, -1]
    listed = (scores >= last[user]) & (scores > -np.inf)
    user, scores = user[listed], scores[listed]
    place = (top_scores[user] > scores[:, None]).sum(axis=1)
    in_group = np.bincount(group[user, place], minlength=len(sizes))[group]
    # A tie with the last position may reach past the end of the list.
    cut = np.flatnonzero(in_group[:, -1])
    sizes[group[cut, -1]] = np.count_nonzero(all_scores[cut] == last[cut, None], axis=1)
    above = np.cumsum(in_group * is_first, axis=1) - in_group
    return Positions(sizes[group], in_group, np.arange(length) - first, above)


def list_metrics(positions: Positions, n_relevant: Array, settings: Evaluation) -> Statistics:
    """Return each accuracy metric at each cut-off. A user with no relevant item is left out."""
    size, relevant, offset, above = positions
    ranks = np.arange(1, size.shape[1] + 1)
    hit = relevant / size  # the chance that a position holds a relevant item
    # Given that it does, the expected number of relevant items down to it.
    hits_so_far = above + 1 + offset * (relevant - 1) / np.maximum(size - 1, 1)
    none_yet = np.cumprod(1 - np.minimum(relevant / np.maximum(size - offset, 1), 1), axis=1)
    first_hit = -np.diff(none_yet, axis=1, prepend=1)
    has_relevant = 1.0 * (n_relevant > 0)

    found: Statistics = {}
    for ending, k in settings.cutoffs.items():
        ideal_dcg = np.append(0, np.cumsum(1 / np.log2(np.arange(k) + 2)))
        reachable = np.minimum(n_relevant, k)
        hits = hit[:, :k].sum(axis=1)
        parts = {
            "ndcg": ((hit / np.log2(ranks + 1))[:, :k].sum(axis=1), ideal_dcg[reachable]),
            "recall": (hits, reachable if settings.recall_denominator == "capped" else n_relevant),
            "hit_rate": (first_hit[:, :k].sum(axis=1), has_relevant),
            "precision": (hits, k * has_relevant),
            "mrr": ((first_hit / ranks)[:, :k].sum(axis=1), has_relevant),
            "map": ((hit * hits_so_far / ranks)[:, :k].sum(axis=1), n_relevant),
        }
        found |= {f"catalog_{name}{ending}": mean_over_users(*part) for name, part in parts.items()}
    return found


def discovery(positions: Positions, n_relevant: Array, settings: Evaluation) -> Statistics:
    """Return the NDCG of lists that have only the items which are new to their user."""
    found = list_metrics(positions, n_relevant, settings)
    return {f"catalog_discovery_ndcg{end}": found[f"catalog_ndcg{end}"] for end in settings.cutoffs}


def self_information(item_counts: Array, n_users: int) -> Array:
    """Return -log2 of the share of the training users who have each item, and at least one."""
    return np.asarray(-np.log2(np.maximum(item_counts, 1) / n_users))


def novelty(bits: Array, is_listed: Array, settings: Evaluation) -> Statistics:
    """Return the mean self-information of each list's items, from two [users, positions]."""
    return {
        f"catalog_novelty{ending}": mean_over_users(
            (bits * is_listed)[:, :k].sum(axis=1), is_listed[:, :k].sum(axis=1)
        )
        for ending, k in settings.cutoffs.items()
    }
