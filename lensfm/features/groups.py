"""Feature groups: the columns of the design matrix that describe a user or an item."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lensfm.core.arrays import Array, Csr
from lensfm.features.attributes import Attribute
from lensfm.features.entities import Entities

COUNT_CENTRE = 30  # log(count / 30) / 2 is near zero mean and unit size on rating data


@dataclass(frozen=True)
class Group:
    """`table` has a column for each label, and a row for each user or item and for UNKNOWN."""

    name: str
    labels: Sequence[Any] | Array
    table: csr_array


@dataclass(frozen=True)
class GroupInputs:
    """All that the feature groups of the users, or of the items, are computed from."""

    entities: Entities
    counts: Array  # of each one's ratings
    n_trained: int  # rows below this index have training ratings, and so an id column
    # For `history`, the trained items and each user's items; for `audience`, the reverse.
    other_ids: Sequence[Any] = ()
    rated: Callable[[], Csr] | None = None
    # A training row counts itself in `history`, `audience` and the counts. For a query to look
    # like one, each count is then one higher.
    for_query: bool = False


def as_table(rows: Csr, width: int) -> csr_array:
    """Return rows with values as a SciPy matrix, with an empty last row for UNKNOWN."""
    indptr = np.append(rows.indptr, rows.indptr[-1]).astype(np.int32)
    return csr_array((rows.data, rows.indices, indptr), shape=(len(rows) + 1, width))


def one_hot(n_rows: int, width: int) -> csr_array:
    """Return [n_rows + 1, width], which is the identity on its first `width` rows."""
    indptr = np.minimum(np.arange(n_rows + 1), width)
    return as_table(
        Csr(indptr, np.arange(width, dtype=np.int32), np.ones(width, np.float32)), width
    )


def _ids(name: str, inputs: GroupInputs) -> Group:
    labels = inputs.entities.ids[: inputs.n_trained]
    return Group(name, labels, one_hot(len(inputs.entities), inputs.n_trained))


def _implicit_feedback(name: str, inputs: GroupInputs) -> Group:
    rated = inputs.rated() if inputs.rated else Csr.from_lists([()] * len(inputs.entities))
    table = as_table(rated.with_unit_rows(inputs.counts + inputs.for_query), len(inputs.other_ids))
    return Group(name, inputs.other_ids, table)


def _log_count(name: str, inputs: GroupInputs) -> Group:
    counts = np.maximum(np.append(inputs.counts, 0) + inputs.for_query, 1)
    values = np.log(counts / COUNT_CENTRE, dtype=np.float32) / 2
    return Group(name, ["log"], csr_array(values[:, None]))


def attribute_table(attribute: Attribute) -> csr_array:
    return as_table(attribute.features, attribute.n_features)


def _attribute_group(name: str, inputs: GroupInputs) -> Group:
    attribute = inputs.entities.attribute(name)
    assert attribute
    return Group(name, attribute.labels[: attribute.n_features], attribute_table(attribute))


BUILDERS: dict[str, Callable[[str, GroupInputs], Group]] = {
    "user": _ids,
    "history": _implicit_feedback,
    "user_count": _log_count,
    "item": _ids,
    "audience": _implicit_feedback,
    "item_count": _log_count,
}


def build_groups(names: Sequence[str], inputs: GroupInputs) -> list[Group]:
    """Build these groups of one side. A name that is not in BUILDERS is an attribute's."""
    return [BUILDERS.get(name, _attribute_group)(name, inputs) for name in names]
