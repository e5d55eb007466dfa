"""What a ranking model learns to predict. The split supplies the default."""

from typing import Literal, Self

from pydantic import Field

from lensfm.data.relevance import HISTORY_WEIGHTS, Preferences
from lensfm.evaluation.validation import best_ranker
from lensfm.interface.recommender import Recommender
from lensfm.interface.training_data import TrainingData

# Some of a user's items from the rest; their next item; their next few; or all that they will have
# in the time after a cut, if they are a new user too.
Task = Literal["hidden", "next", "next_several", "future"]


def default_task(data: TrainingData) -> Task:
    """Return the task that the split judges a model on."""
    by_split: dict[str, Task] = {
        "last": "next",
        "user_temporal": "next_several",
        "temporal": "future",
    }
    return by_split[data.split.kind] if data.looks_ahead else "hidden"


class TaskRecommender(Recommender):
    """A ranking model that reads histories, and whose other defaults follow from its task."""

    features: list[str] = Field(min_length=1)
    task: Task | Literal["auto"] = "auto"
    preferences: Preferences = HISTORY_WEIGHTS

    def resolve(self, data: TrainingData) -> Self:
        """Settle the task, and what follows from it. Validation rows choose among candidates."""
        task = default_task(data) if self.task == "auto" else self.task
        return best_ranker(self.candidates(task, data), data)

    def candidates(self, task: Task, data: TrainingData) -> list[Self]:
        """Return the resolved copies that may suit a task, in the order in which to try them."""
        raise NotImplementedError

    def task_on(self, data: TrainingData) -> str | None:
        return self.task

    def uses_order(self, data: TrainingData) -> bool:
        return self.task != "hidden"
