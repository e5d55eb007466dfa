"""Content-based filtering with a profile for each user (Lops and others, 2011)."""

from lensfm.core.errors import LensfmError
from lensfm.features.encoded import EncodedDataset
from lensfm.features.names import Selection, select_features
from lensfm.interface.scorer import Scorer
from lensfm.interface.training_data import TrainingData
from lensfm.models.content.scorer import ContentModel
from lensfm.models.fitting.tasks import Task, TaskRecommender

# Of the history, for each event, as validation rows chose it.
DECAYS: dict[Task, float] = {"hidden": 1.0, "next": 0.6, "next_several": 0.9, "future": 0.9}


class Content(TaskRecommender):
    """Score: the likeness of an item's attributes to the weighted sum of the history's.

    Nothing is fitted but the attributes' own weights, such as a word's IDF.
    """

    features: list[str] = ["item_attributes"]

    def why_not(self, dataset: EncodedDataset) -> str | None:
        attributes = dataset.items.attributes
        if self.features == ["item_content"] and not any(each.is_content for each in attributes):
            return "the items have no text or vector attribute"
        return dataset.lacks_pairs if attributes else "the items have no attributes"

    def check(self, dataset: EncodedDataset) -> None:
        if not self.why_not(dataset):
            self.check_features(select_features(self.features, dataset))

    def check_features(self, selection: Selection) -> None:
        if selection.names != selection.attributes("item"):
            raise LensfmError("content takes only attributes of the items as its features")

    def candidates(self, task: Task, data: TrainingData) -> list["Content"]:
        return [self.model_copy(update={"task": task})]

    def fit(self, data: TrainingData) -> Scorer:
        assert self.task != "auto"
        names = select_features(self.features, data.dataset).attributes("item")
        preferences = data.grades.to_targets(self.preferences)
        return ContentModel.of(data.dataset.items, names, preferences, DECAYS[self.task])
