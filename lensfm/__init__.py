"""Matrix factorization and factorization machines, for ratings, top-N lists and clicks."""

from importlib import import_module
from typing import Any

__version__ = "0.3.0"

# Loaded on first use: each stage is a process, and imports are most of a small run's time.
_MODULES = {
    "fit": "lensfm.api",
    "load": "lensfm.api",
    "solver": "lensfm.api",
    "evaluate": "lensfm.evaluation.external",
    "Model": "lensfm.serving.model",
    "Recommender": "lensfm.interface.recommender",
    "Scorer": "lensfm.interface.scorer",
    "check_recommender": "lensfm.contract",
    "FMRegressor": "lensfm.estimator",
    "FMClassifier": "lensfm.estimator",
    "LensfmError": "lensfm.core.errors",
    "load_features": "lensfm.features.encoded",
    "build_matrix": "lensfm.features.matrix",
    "generate": "lensfm.synthetic",
    "generate_log": "lensfm.synthetic",
    "generate_clicks": "lensfm.synthetic",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'lensfm' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return [*_MODULES, "__version__"]
