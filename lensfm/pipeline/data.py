"""What the stages before the fits report."""

from typing import Any

import numpy as np

from lensfm.features.encoded import EncodedDataset
from lensfm.features.holdout import Holdout
from lensfm.interface.training_data import TrainingData


def describe_features(features: EncodedDataset) -> str:
    """Say how many columns each block of the one-hot matrix has."""
    widths: list[tuple[str, Any]] = [
        ("user", np.count_nonzero(features.user_counts)),
        ("item", np.count_nonzero(features.item_counts)),
    ]
    widths += [
        (each.name, each.n_features)
        for each in features.users.attributes + features.items.attributes
    ]
    widths = [each for each in widths if each[0] not in features.reading.absent]
    widths += [(name, len(labels)) for name, labels in features.contexts.items()]
    return f"{len(features.ratings):,} rows; columns: " + ", ".join(
        f"{name} {n:,}" for name, n in widths
    )


def describe_split(holdout: Holdout) -> str:
    """Say how many rows the filter keeps, and how many are used on each side."""
    dataset, split, parts, lines = holdout.dataset, holdout.split, holdout.parts, []
    if split.filter.drops_rows:
        kept, rows = parts.train | parts.test | parts.history, dataset.ratings
        users, items = (np.count_nonzero(np.bincount(ids[kept])) for ids in (rows.user, rows.item))
        lines.append(f"the filter keeps {kept.sum():,} rows, {users:,} users and {items:,} items")
    given = {"valid": dataset.given_validation_rows, "test": dataset.given_test_rows}
    for table, count in given.items():
        if count and split.method != "given":
            lines.append(f"the {table} table is not used, since split.method is not `given`")
    n_training, n_test = int(parts.train.sum()), int(parts.test.sum())
    if dataset.may_repeat and not dataset.has_labels:
        used = len(TrainingData(holdout.training()).interactions), len(holdout.test)
        if repeated := n_training + n_test - sum(used):
            lines.append(f"{repeated:,} rows repeat another row's pair, and count as one with it")
        n_training, n_test = used
    sizes = f"{n_training:,} training rows, {n_test:,} test rows"
    if parts.history.any():
        sizes += f", {parts.history.sum():,} rows of held-out users' histories"
    return "\n".join([*lines, sizes])
