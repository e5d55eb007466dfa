"""Check every entry of `models:` before any is fitted.

It also writes what a fit depends on beside its entry, so that only the models concerned are fitted
again: a hash of the plugins for an entry that names one, and whether repeats are recommended.
"""

from lensfm.core.project import CHECKED, FEATURES, PLUGINS, Project
from lensfm.core.storage import hash_files, new_folder, write_json
from lensfm.evaluation.settings import Evaluation
from lensfm.features.encoded import load_features
from lensfm.models.registry import check_models, names_plugin, plugin_files
from lensfm.stages import run


def main(project: Project) -> None:
    repeats = project.section("evaluate", Evaluation).repeats
    check_models(project, project.models, load_features(FEATURES))
    with new_folder(CHECKED) as folder:
        for name in project.models:
            is_own = names_plugin(project.entry(name))
            plugins = hash_files(PLUGINS, plugin_files(PLUGINS)) if is_own else None
            write_json(folder / f"{name}.json", {"repeats": repeats, "plugins": plugins})


if __name__ == "__main__":
    run(main)
