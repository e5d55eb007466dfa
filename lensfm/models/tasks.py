"""What a ranking model learns to predict, which follows from how it will be judged."""

from typing import Literal

from lensfm.models.base import TrainingData

Task = Literal["hidden", "next", "next_several"]
Preferences = tuple[float, float, float, float, float]  # for 1 to 5 stars

# The weight of an item in a history. That of a dislike is negative, and pushes similar items down.
HISTORY_WEIGHTS: Preferences = (-0.2, 0.2, 0.6, 1.0, 1.3)
# The weight of an item as something to predict.
TARGET_WEIGHTS: Preferences = (0.0, 0.05, 0.2, 1.0, 1.2)


def tasks_of(data: TrainingData) -> list[Task]:
    """Return the tasks that suit the split. Validation rows choose between two.

    After a cut in time, a user may be in the middle of a session or return months later. Where
    most return late, their last few items say less than their whole history does.
    """
    if not data.split.predicts_future or data.dataset.ratings.timestamp is None:
        return ["hidden"]
    if data.split.kind == "temporal":
        return ["next_several", "hidden"]
    return ["next" if data.split.kind == "last" else "next_several"]
