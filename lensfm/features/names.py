"""What the names under an entry's `features:` mean on a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass

from lensfm.core.errors import LensfmError, suggest
from lensfm.data.ids import feature_name
from lensfm.features.contexts import COLUMN_PREFIX, SESSIONS, TIME_GROUPS
from lensfm.features.encoded import EncodedDataset

SIDES = ("user", "item")
OTHER_SIDE = {"user": "item", "item": "user"}
# The implicit-feedback group of each side, as in SVD++: a user's items, and an item's users.
IMPLICIT_GROUP = {"user": "history", "item": "audience"}
SIDE_GROUPS = {side: (side, IMPLICIT_GROUP[side], f"{side}_count") for side in SIDES}
FROM_RATINGS = {name for names in SIDE_GROUPS.values() for name in names[1:]}
# The groups that depend on when a query is asked, and so are no columns of a design matrix.
TIME_ORDER_GROUPS = ("recent", "trend", "repeat")
# MovieLens's own columns are no typos on a dataset that lacks them.
MOVIELENS_ATTRIBUTES = ("genres", "year", "age", "gender", "occupation", "zip_region")


@dataclass(frozen=True)
class Selection:
    """Feature groups in one fixed order, so that the order of `features:` changes nothing."""

    sides: dict[str, list[str]]  # under "user" and "item"
    contexts: list[str]  # the context blocks
    by_time: list[str]  # those of TIME_ORDER_GROUPS
    lacking: list[str]  # the names that were asked for, and that the data lacks

    def attributes(self, side: str) -> list[str]:
        return [name for name in self.sides[side] if name not in SIDE_GROUPS[side]]

    @property
    def names(self) -> list[str]:
        return [*self.sides["user"], *self.sides["item"], *self.contexts, *self.by_time]


def select_features(asked: Sequence[str], dataset: EncodedDataset) -> Selection:
    """Expand `user_attributes` and the like, and refuse a name that means nothing."""
    names = set(map(feature_name, asked))
    reserved = [*SIDE_GROUPS["user"], *SIDE_GROUPS["item"], *TIME_GROUPS]
    reserved += ["user_attributes", "item_attributes", "item_content"]
    known = [*reserved, *TIME_ORDER_GROUPS, "context", *dataset.contexts]

    meaningless = {*FROM_RATINGS, "session"} if dataset.reading.absent else set()
    asked_names, names = names, names - meaningless
    timed = dataset.ratings.timestamp is not None
    times = [
        name for name in TIME_GROUPS if name in names and timed and name not in dataset.contexts
    ]
    columns = [name for name in dataset.contexts if name in names or "context" in names]
    blocks = [COLUMN_PREFIX + name for name in columns]
    blocks += [block for name in times for block in TIME_GROUPS[name]]
    by_time = [name for name in TIME_ORDER_GROUPS if name in names and timed]
    found = {*times, *columns, *by_time}
    if columns:
        found.add("context")

    sides = {}
    for side, entities in zip(SIDES, (dataset.users, dataset.items), strict=True):
        attributes = [attribute.name for attribute in entities.attributes]
        if taken := sorted(set(attributes) & {*reserved, *SESSIONS}):
            raise LensfmError(
                f"the {side}s column {taken[0]!r} has a feature group's name; rename it"
            )
        every = f"{side}_attributes"
        sides[side] = [name for name in SIDE_GROUPS[side] if name in names]
        if side == "item" and "item_content" in names:
            content = {each.name for each in entities.attributes if each.is_content}
            names = (names - {"item_content"} | content) if content else names
        sides[side] += [name for name in attributes if name in names or every in names]
        found.update(sides[side], [every] if attributes else [])
        known += attributes
    if unknown := sorted(names - {*known, *MOVIELENS_ATTRIBUTES}):
        raise LensfmError(f"unknown feature group {unknown[0]!r}; {suggest(unknown[0], known)}")
    if not found:
        raise LensfmError(f"the data has none of the features {', '.join(sorted(names))}")
    return Selection(sides, blocks, by_time, sorted(names - found | asked_names & meaningless))
