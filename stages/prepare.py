"""Read and check the dataset's files."""

from lensfm.core.project import PREPARED, RAW, Project
from lensfm.core.storage import new_folder
from lensfm.data.dataset import describe, save_dataset
from lensfm.data.descriptor import read_descriptor
from lensfm.data.fingerprint import fingerprint_source
from lensfm.data.source import read_source
from lensfm.pipeline.running import run


def main(project: Project) -> None:
    descriptor = read_descriptor(project.source)
    dataset = read_source(RAW if descriptor.release else project.source, descriptor)
    with new_folder(PREPARED) as folder:
        summary = save_dataset(dataset, fingerprint_source(project.source), folder)
    print(describe(summary))


if __name__ == "__main__":
    run(main)
