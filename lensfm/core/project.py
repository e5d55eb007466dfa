"""Where a project keeps its params, data and results."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

from lensfm.core.errors import LensfmError, error_context, suggest
from lensfm.core.settings import Settings, check_model_name, check_name, read_yaml
from lensfm.core.version import check_version

Section = TypeVar("Section", bound=Settings)

PARAMS = Path("params.yaml")
SOURCES = Path("data/sources")
RAW = Path("data/raw")
PREPARED = Path("data/prepared")
FEATURES = Path("data/features")
SPLIT = Path("data/split")
CHECKED = Path("data/checked")
MODELS = Path("data/models")
FINAL = Path("data/final")
SCORES = Path("data/scores")
BASELINES = Path("data/baselines")
REPORT = Path("data/report")
TRIALS = Path("data/tune")
METRICS = Path("metrics")
PLUGINS = Path("plugins")
FINAL_PIPELINE = Path("final/dvc.yaml")
# The folders that hold a project's data and what its stages make of that.
MANAGED = SOURCES, RAW, PREPARED, FEATURES, SPLIT, CHECKED, MODELS, FINAL, SCORES, BASELINES, REPORT


@dataclass(frozen=True)
class Project:
    root: Path

    @classmethod
    def find(cls) -> Self:
        """Return the project that the working folder is in, once its code is known to be this."""
        for folder in (Path(), *Path.cwd().parents):
            if (folder / PARAMS).is_file():
                check_version(folder)
                return cls(folder)
        raise LensfmError("no params.yaml here or above; go to a project, or run `lensfm init DIR`")

    @cached_property
    def params(self) -> dict[str, Any]:
        return read_yaml(self.root / PARAMS)

    def section(self, name: str, kind: type[Section]) -> Section:
        """Return one section of params.yaml, checked."""
        values = self.params.get(name)
        with error_context(f"{name} in {PARAMS}"):
            return kind.parse(values)

    @property
    def source(self) -> Path:
        return self.root / SOURCES / check_name(self.params.get("dataset"))

    @property
    def models(self) -> list[str]:
        models = self.params.get("models")
        if not isinstance(models, dict) or not models:
            raise LensfmError(f"{PARAMS} needs at least one entry under `models:`")
        return [check_model_name(name) for name in models]

    def entry(self, model: str) -> Any:
        """Return one model's entry, as it is written."""
        if model not in self.models:
            raise LensfmError(f"{PARAMS} has no model {model!r}; {suggest(model, self.models)}")
        return self.params["models"][model]
