"""Block matrix in, fitted model out. A solver imports its kernels only when it runs."""

from typing import Any

from lensfm.core.errors import LensfmError, suggest
from lensfm.solvers.als import ALS
from lensfm.solvers.base import Solver
from lensfm.solvers.gibbs import Gibbs
from lensfm.solvers.ials import ImplicitALS
from lensfm.solvers.poly2 import Poly2
from lensfm.solvers.popularity import Popularity
from lensfm.solvers.sgd import SGD

SOLVERS: dict[str, type[Solver]] = {
    "sgd": SGD,
    "als": ALS,
    "gibbs": Gibbs,
    "poly2": Poly2,
    "ials": ImplicitALS,
    "popularity": Popularity,
}


def parse_entry(entry: Any) -> Solver:
    """The solver for one entry of `models:`."""
    if not isinstance(entry, dict) or "solver" not in entry:
        raise LensfmError(f"the key 'solver' is missing; choose from {', '.join(SOLVERS)}")
    name = str(entry["solver"])
    if name not in SOLVERS:
        raise LensfmError(f"unknown solver {name!r}; {suggest(name, SOLVERS)}")
    return SOLVERS[name].parse(entry)
