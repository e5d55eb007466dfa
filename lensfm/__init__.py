"""Matrix factorization and factorization machines for ratings."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Loaded on first use: each stage is a process, and imports are most of a small run's time.
_HOMES = {
    "fit": "lensfm.api",
    "load": "lensfm.api",
    "Model": "lensfm.api",
    "FMRegressor": "lensfm.estimator",
    "LensfmError": "lensfm.core.errors",
    "load_features": "lensfm.features.encoded",
    "build_matrix": "lensfm.features.matrix",
    "generate": "lensfm.synthetic",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lensfm' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]
