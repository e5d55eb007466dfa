"""Fetch a MovieLens release's files. For own data there is nothing to fetch."""

from lensfm.core.project import RAW, Project
from lensfm.core.storage import new_folder, write_text
from lensfm.data.descriptor import read_descriptor
from lensfm.data.download import download
from lensfm.pipeline.running import run


def main(project: Project) -> None:
    descriptor = read_descriptor(project.source)
    with new_folder(RAW) as folder:
        download(project.source.name, descriptor, folder)
        write_text(folder / "dataset.txt", f"{project.source.name}\n")  # DVC needs some output


if __name__ == "__main__":
    run(main)
