"""Encode the ids and attributes as the blocks of the one-hot matrix."""

from lensfm.core.project import FEATURES, PREPARED, Project
from lensfm.core.storage import new_folder
from lensfm.data.dataset import load_dataset
from lensfm.features.encoded import encode, save_features
from lensfm.pipeline.data import describe_features
from lensfm.pipeline.running import run


def main(project: Project) -> None:
    features = encode(load_dataset(PREPARED))
    with new_folder(FEATURES) as folder:
        save_features(features, folder)
    print(describe_features(features))


if __name__ == "__main__":
    run(main)
