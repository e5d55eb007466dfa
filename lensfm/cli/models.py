"""Which saved model a serving command uses, and whether it is up to date."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lensfm.core.errors import error_context
from lensfm.core.project import FEATURES, FINAL, FINAL_PIPELINE, MODELS, PLUGINS, Project
from lensfm.core.settings import Settings
from lensfm.core.storage import hash_files
from lensfm.data.freshness import out_of_date
from lensfm.features.encoded import EncodedDataset, load_features
from lensfm.models.registry import plugin_files, use_plugins_of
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


class Candidate(NamedTuple):
    """One of the two places where a project may have a model."""

    folder: Path
    rows: str
    lock: Path
    stage: str
    command: str  # which brings it up to date


def open_model(name: str | None, section: str = "recommend") -> Opened:
    """Open a folder, or a project's final model, or the pipeline's if that is more up to date."""
    if name and Path(name, INDEX).is_file():
        return Opened(Model(load_model(Path(name))))
    project = Project.find()
    root, asker = project.root, "--model" if name else f"no --model, and `{section}.model`"
    name = name or project.section(section, Serving).model
    with error_context(f"{asker} is {name!r}"):
        project.entry(name)
    final_lock = FINAL_PIPELINE.with_name("dvc.lock")
    final = Candidate(FINAL / name, "all rows", final_lock, "refit", f"lensfm refit {name}")
    tested = Candidate(MODELS / name, "the training rows", Path("dvc.lock"), "train", "dvc repro")
    changes = {}
    for each in (each for each in (final, tested) if (root / each.folder / INDEX).is_file()):
        changes[each] = out_of_date(project, root / each.lock, f"{each.stage}@{name}")
        if not changes[each]:
            break
        log.warning(
            "%s %s; run `%s`", each.folder.as_posix(), " and ".join(changes[each]), each.command
        )
    used = min(changes, key=lambda each: len(changes[each]), default=tested)
    use_plugins_of(root)
    model = load_model(root / used.folder, allow_plugins=True)
    folder, plugins = used.folder.as_posix(), root / PLUGINS
    # dvc.lock may describe another model than the one on disk, as after `git checkout` alone.
    if not changes.get(used) and model.training.get("params") != project.params_of(name):
        log.warning("%s was not fitted with the params in params.yaml; run `dvc checkout`", folder)
    if model.training.get("plugins") not in (None, hash_files(plugins, plugin_files(plugins))):
        log.warning("%s was fitted before plugins/ last changed; run `%s`", folder, used.command)
    log.info("using %s, fitted on %s", folder, used.rows)
    return Opened(Model(model), project)
