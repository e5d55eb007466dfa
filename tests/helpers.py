import json
import os
import re
import shlex
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import yaml

from lensfm.data.descriptor import Descriptor, read_descriptor
from lensfm.data.source import read_source
from lensfm.data.splits import Partition, Split
from lensfm.data.tables import from_frame
from lensfm.data.validate import build_dataset
from lensfm.evaluation.predictions import Predictions
from lensfm.evaluation.settings import Evaluation
from lensfm.evaluation.testset import TestSet
from lensfm.features.encoded import encode
from lensfm.features.holdout import Holdout
from lensfm.interface.training_data import TrainingData
from lensfm.models.fitting.training import train
from lensfm.models.registry import parse_entry

ROOT = Path(__file__).parents[1]
DEFAULTS = yaml.safe_load((ROOT / "params.yaml").read_text())["models"]
IDS = ["user", "item"]
SMALL_MODELS = {
    "mf": {"features": IDS, "solver": "sgd", "rank": 8, "learning_rate": 0.02},
    "ials": {"features": IDS, "solver": "ials", "rank": 8},
}
PLUGIN = """
from dataclasses import dataclass

import numpy as np

import lensfm


@dataclass
class CountScorer(lensfm.Scorer):
    by_user: np.ndarray
    by_item: np.ndarray

    def score_items(self, queries):
        return self.by_user[queries.user, None] + self.by_item


class Counts(lensfm.Recommender):
    power: float = 1.0

    def fit(self, data):
        counts = np.bincount(data.interactions.item, minlength=data.n_items)
        return CountScorer(np.append(np.ones(data.n_users), 0), counts**self.power)
"""


@dataclass
class Workspace:
    root: Path

    @staticmethod
    def new(root):
        subprocess.run(["lensfm", "init", root], check=True, capture_output=True)
        return Workspace(root)

    def attempt(self, command, **environment):
        options = {"capture_output": True, "text": True, "env": os.environ | environment}
        return subprocess.run(shlex.split(command), cwd=self.root, **options)

    def run(self, command, **environment):
        done = self.attempt(command, **environment)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def refuses(self, command):
        """The one line of the error."""
        done = self.attempt(command)
        assert done.returncode and "Traceback" not in done.stderr, done.stderr
        (line,) = [line for line in done.stderr.splitlines() if line.startswith("error: ")]
        return line

    def repro(self, options="", **environment):
        """The stages that ran."""
        output = self.run(f"dvc repro {options}", **environment)
        return set(re.findall(r"Running stage '(.*)'", output))

    def set(self, **values):
        """A `__` in a key goes down a level; None removes the key."""
        params = yaml.safe_load((self.root / "params.yaml").read_text())
        for key, value in values.items():
            node = params
            *parents, last = key.split("__")
            for parent in parents:
                node = node[parent]
            node[last] = value
            if value is None:
                del node[last]
        plain = json.loads(json.dumps(params))  # so that YAML shares no lists by anchors
        (self.root / "params.yaml").write_text(yaml.safe_dump(plain, sort_keys=False))

    def commit(self):
        self.run("git add -A")
        self.run("git commit -m step")

    def json(self, path="metrics/summary.json"):
        return json.loads((self.root / path).read_text())


def features_of(ratings, items=None, users=None, **descriptor):
    keys = Descriptor.parse(descriptor)
    tables = [
        None if each is None else replace(from_frame(each, "table"), roles=keys.roles(keys.ratings))
        for each in (ratings, items, users)
    ]
    return encode(build_dataset(*tables, keys))


def read_files(folder, files, **descriptor):
    """Write a dataset's files, given as text or bytes by name, and read them."""
    folder.mkdir(exist_ok=True)
    for name, content in (files | {"dataset.yaml": yaml.safe_dump(descriptor)}).items():
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_source(folder, read_descriptor(folder))


def pasted(message):
    """The lines of YAML that an error advises, each as the keys of dataset.yaml."""
    return [yaml.safe_load(line) for line in re.findall(r"`(\w+: [^`]*)`", str(message))]


def rows_of(dataset):
    ratings = dataset.ratings
    columns = [
        [dataset.users["user"][row] for row in ratings.user],
        [dataset.items["item"][row] for row in ratings.item],
        ratings.value.tolist(),
    ]
    times = [] if ratings.timestamp is None else [ratings.timestamp.tolist()]
    return list(zip(*columns, *times, strict=True))


def naive_fm(x, bias, factors, interacts=lambda first, second: True):
    """The equation as it is written, for one dense row."""
    present = np.flatnonzero(x)
    total = sum(bias[j] * x[j] for j in present)
    for j in present:
        for k in present:
            if j < k and interacts(j, k):
                total += factors[j] @ factors[k] * x[j] * x[k]
    return total


def rmse(predictions, ratings):
    return float(np.sqrt(np.mean((np.asarray(predictions) - np.asarray(ratings)) ** 2)))


def holdout_of(features, test):
    """Hold out the rows of a mask."""
    test = np.asarray(test)
    return Holdout(features, Split(), Partition(~test, test, np.zeros_like(test)))


def evaluated(holdout, entry, **settings):
    """Fit and evaluate as the pipeline does."""
    evaluation = Evaluation.parse(settings)
    data = TrainingData(holdout.training(), holdout.split, evaluation.repeats)
    model = train(parse_entry(entry), data)
    return Predictions(model, TestSet(holdout, model, evaluation))


def small(entry):
    """A default entry, cut down to fit in a moment."""
    if "members" in entry:
        return entry | {"members": [small(member) for member in entry["members"]]}
    return (
        entry
        if entry["solver"] in ("ease", "popularity", "trending", "content")
        else entry | {"epochs": 8, "rank": 7}
    )
