"""The softmax FM's settings for each task."""

from typing import NamedTuple

from lensfm.models.fitting.tasks import Task


class Preset(NamedTuple):
    """The settings for one task, chosen on validation rows of several datasets."""

    rank: int
    learning_rate: float
    dropout: float
    sparse_dropout: float  # on sparse data
    query_length: float  # the softmax's inverse temperature
    sparse_query_length: float
    negatives: int
    batch_events: int
    weight_decay: float  # for each epoch at this rank; it grows with the root of the rank
    input_value: float = 1.0  # of the feature that an item has as an input alone
    activity_power: float = 0.0  # a target weighs its user's number of events to minus this power
    age_power: float = 0.0  # and (1 + the events after it / 10) to minus this power
    horizon: int = 1  # see `Objective`
    stride: int = 1


PRESETS: dict[Task, Preset] = {
    "hidden": Preset(
        rank=63,
        learning_rate=0.03,
        dropout=0.3,
        sparse_dropout=0.3,
        query_length=2.5,
        sparse_query_length=4.0,
        negatives=1024,
        batch_events=8192,
        weight_decay=8,
        input_value=0.5,
        activity_power=0.4,
    ),
    "next": Preset(
        rank=127,
        learning_rate=0.01,
        dropout=0.15,
        sparse_dropout=0.4,
        query_length=6.0,
        sparse_query_length=8.0,
        negatives=512,
        batch_events=4096,
        weight_decay=16,
        age_power=0.5,
    ),
    "next_several": Preset(
        rank=63,
        learning_rate=0.015,
        dropout=0.2,
        sparse_dropout=0.4,
        query_length=3.0,
        sparse_query_length=5.0,
        negatives=512,
        batch_events=4096,
        weight_decay=15,
        activity_power=0.5,
        horizon=6,
        stride=3,
    ),
}
PRESETS["future"] = PRESETS["next_several"]
