"""Which saved model a serving command uses, and whether it is up to date."""

import logging
from dataclasses import dataclass
from pathlib import Path

from lensfm.core.project import FEATURES, FINAL, FINAL_PIPELINE, MODELS, PLUGINS, Project
from lensfm.core.settings import Settings, as_numbers
from lensfm.data.freshness import behind_features, source_changed
from lensfm.features.encoded import EncodedDataset, load_features
from lensfm.models.registry import use_plugins_of
from lensfm.models.store import INDEX, load_model
from lensfm.serving.model import Model

log = logging.getLogger(__name__)


class Serving(Settings):
    """`recommend:` or `predict:` in params.yaml."""

    model: str


@dataclass(frozen=True)
class Opened:
    model: Model
    project: Project | None = None  # unless the model was given as a folder

    @property
    def plugins(self) -> Path | None:
        return self.project.root / PLUGINS if self.project else None

    def dataset(self) -> EncodedDataset | None:
        """Return all of the project's rows, test rows too, unless they have not been pulled."""
        if self.project and (self.project.root / FEATURES).is_dir():
            return load_features(self.project.root / FEATURES)
        return None


def _has_params(model: Model, project: Project, name: str) -> bool:
    entry = as_numbers(project.entry(name))
    return isinstance(entry, dict) and entry.items() <= as_numbers(model.settings).items()


def open_model(name: str | None, section: str = "recommend") -> Opened:
    """Open a folder, or a project's final model, or the pipeline's if that is more up to date."""
    if name and Path(name, INDEX).is_file():
        return Opened(Model(load_model(Path(name))))
    project = Project.find()
    name, root = name or project.section(section, Serving).model, project.root
    project.entry(name)
    use_plugins_of(root)
    kinds = [
        (
            FINAL / name,
            root / FINAL_PIPELINE.with_name("dvc.lock"),
            "refit",
            f"lensfm refit {name}",
        ),
        (MODELS / name, root / "dvc.lock", "train", "dvc repro"),
    ]
    has_new_data, found = source_changed(project), []
    for folder, lock, stage, command in [
        k for k in kinds if (root / k[0] / INDEX).is_file()
    ] or kinds[1:]:
        model, faults = Model(load_model(root / folder, allow_plugins=True)), []
        if not _has_params(model, project, name):
            faults.append("was not fitted with the params in params.yaml")
        if has_new_data or behind_features(project, lock, f"{stage}@{name}"):
            faults.append("was fitted before the data last changed")
        found.append((folder, model, faults))
        if not faults:
            break
        log.warning("%s %s; run `%s`", folder.as_posix(), " and ".join(faults), command)
    folder, model, _ = min(found, key=lambda each: len(each[2]))
    rows = "all rows" if folder.parent == FINAL else "the training rows"
    log.info("using %s, fitted on %s", folder.as_posix(), rows)
    return Opened(model, project)
