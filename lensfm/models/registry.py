"""Recommenders and scorers by name: lensfm's own, and the classes in a project's plugins/."""

import importlib
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from lensfm.core.errors import LensfmError, error_context, suggest
from lensfm.core.project import PLUGINS, Project
from lensfm.features.encoded import EncodedDataset
from lensfm.interface.recommender import Recommender
from lensfm.interface.scorer import Scorer

# Each is imported on first use, so that a command loads only the models that it runs.
SOLVERS = {
    "sgd": "lensfm.models.fm.sgd:SGD",
    "als": "lensfm.models.fm.als:ALS",
    "gibbs": "lensfm.models.fm.gibbs:Gibbs",
    "ials": "lensfm.models.fm.ials:ImplicitALS",
    "softmax": "lensfm.models.softmax.recommender:Softmax",
    "poly2": "lensfm.models.fm.poly2:Poly2",
    "fwfm": "lensfm.models.fwfm.recommender:FieldWeightedFM",
    "ease": "lensfm.models.ease.recommender:Ease",
    "content": "lensfm.models.content.recommender:Content",
    "popularity": "lensfm.models.baselines.popularity:Popularity",
    "mean": "lensfm.models.baselines.mean:Mean",
    "trending": "lensfm.models.baselines.trending:Trending",
    "repeat": "lensfm.models.baselines.popularity:Repeat",
    "blend": "lensfm.models.blend.recommender:Blend",
}
# The names are part of the model format.
SCORERS = {
    "fm": "lensfm.models.fm.scorer:FMModel",
    "softmax": "lensfm.models.softmax.scorer:SoftmaxModel",
    "poly2": "lensfm.models.fm.poly2:Poly2Model",
    "fwfm": "lensfm.models.fwfm.scorer:FieldModel",
    "ease": "lensfm.models.ease.scorer:EaseModel",
    "popularity": "lensfm.models.baselines.popularity:PopularityModel",
    "content": "lensfm.models.content.scorer:ContentModel",
    "constant": "lensfm.models.baselines.mean:ConstantModel",
    "trending": "lensfm.models.baselines.trending:TrendingModel",
    "list_blend": "lensfm.models.blend.list_scorer:ListBlendModel",
    "blend": "lensfm.models.blend.scorer:BlendModel",
    "folded_by_history": "lensfm.interface.scorer:FoldedByHistory",
}
_PLUGIN = re.compile(r"plugins(\.\w+)+:\w+")


def use_plugins_of(project: Path) -> None:
    """Make `plugins` the package of this project's folder, in place of any other."""
    path = [str(project.resolve() / PLUGINS)]
    if getattr(sys.modules.get(PLUGINS.name), "__path__", None) != path:
        for name in [name for name in sys.modules if name.split(".")[0] == PLUGINS.name]:
            del sys.modules[name]
        package = sys.modules[PLUGINS.name] = ModuleType(PLUGINS.name)
        package.__path__ = path


def plugin_files(folder: Path) -> list[Path]:
    """Return the files in a plugins folder, without Python's compiled ones."""
    return sorted(path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")


def is_plugin(name: Any) -> bool:
    return isinstance(name, str) and bool(_PLUGIN.fullmatch(name))


def names_plugin(entry: Any) -> bool:
    """Tell whether an entry, or one inside it, has a plugin as its solver."""
    parts = entry.values() if isinstance(entry, dict) else entry if isinstance(entry, list) else ()
    return is_plugin(entry) or any(map(names_plugin, parts))


def _import_class(path: str, base: type) -> Any:
    module, name = path.split(":")
    try:
        found = getattr(importlib.import_module(module), name, None)
    except ModuleNotFoundError as error:
        if not module.startswith(error.name or "?"):
            raise LensfmError(f"{module} needs {error.name}, which is not installed") from None
        raise LensfmError(f"there is no file {module.replace('.', '/')}.py") from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise LensfmError(f"{module} has no class {name} that extends lensfm.{base.__name__}")
    return found


def parse_entry(entry: Any) -> Recommender:
    """Return the recommender that one entry of `models:` describes."""
    if not isinstance(entry, dict) or "solver" not in entry:
        raise LensfmError(f"the key 'solver' is missing; choose from {', '.join(SOLVERS)}")
    kind = recommender_class(str(entry["solver"]))
    if entry["solver"] == "blend" and isinstance(members := entry.get("members"), list):
        entry = entry | {"members": [_parse_member(n, each) for n, each in enumerate(members, 1)]}
    return kind.parse(entry)


def recommender_class(name: str) -> type[Recommender]:
    """Return the class of a built-in solver or of a plugin."""
    if name not in SOLVERS and not is_plugin(name):
        is_path = ":" in name or "." in name
        hint = (
            "a class of your own is named plugins.FILE:CLASS" if is_path else suggest(name, SOLVERS)
        )
        raise LensfmError(f"unknown solver {name!r}; {hint}")
    return _import_class(SOLVERS.get(name, name), Recommender)


def _parse_member(number: int, entry: Any) -> Recommender:
    with error_context(f"member {number}"):
        return parse_entry(entry)


def recommender_of(project: Project, name: str) -> Recommender:
    """Return the recommender of one model in a project's params.yaml."""
    entry = project.entry(name)
    use_plugins_of(project.root)
    with error_context(f"model {name}"):
        return parse_entry(entry)


def check_models(project: Project, names: Iterable[str], dataset: EncodedDataset) -> None:
    """Refuse a wrong key or feature in any of these models, before the first is fitted."""
    for name in names:
        recommender = recommender_of(project, name)
        with error_context(f"model {name}"):
            recommender.check(dataset)


def scorer_name(scorer: Scorer) -> str:
    """Return the name under which a scorer is saved."""
    path = f"{type(scorer).__module__}:{type(scorer).__qualname__}"
    name = next((name for name, own in SCORERS.items() if own == path), path)
    if name not in SCORERS and not is_plugin(name):
        raise LensfmError(f"{path} can't be saved; define it at the top of a file in plugins/")
    return name


def scorer_class(name: str, allow_plugins: bool) -> type[Scorer]:
    """Return the class of a saved scorer. A plugin's is imported only if that is allowed."""
    if name not in SCORERS and not is_plugin(name):
        raise LensfmError(f"it holds a scorer {name!r} that this lensfm lacks; upgrade lensfm")
    if is_plugin(name) and not allow_plugins:
        raise LensfmError(
            f"it needs the code of {name}; if you trust that, name the model as in params.yaml, "
            "or pass `plugins=` the project's folder to lensfm.load"
        )
    return _import_class(SCORERS.get(name, name), Scorer)
