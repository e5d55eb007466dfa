"""Read and check the dataset's files."""

from lensfm.core.project import PREPARED, RAW, Project
from lensfm.core.storage import new_folder
from lensfm.datasets.dataset import describe, save_dataset
from lensfm.datasets.descriptor import read_descriptor
from lensfm.datasets.source import read_source
from stages import run


def main(project: Project) -> None:
    descriptor = read_descriptor(project.source)
    dataset = read_source(RAW if descriptor.release else project.source, descriptor)
    with new_folder(PREPARED) as folder:
        save_dataset(dataset, folder)
    print(describe(dataset.summary()))


if __name__ == "__main__":
    run(main)
