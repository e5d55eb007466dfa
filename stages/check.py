"""Check every entry of `models:` before any is fitted."""

from lensfm.core.project import CHECKED, FEATURES, Project
from lensfm.core.storage import new_folder
from lensfm.features.encoded import load_features
from lensfm.models.registry import check_models
from lensfm.pipeline.fitting import write_dependencies
from lensfm.pipeline.running import run


def main(project: Project) -> None:
    check_models(project, project.models, load_features(FEATURES))
    with new_folder(CHECKED) as folder:
        write_dependencies(project, folder)


if __name__ == "__main__":
    run(main)
