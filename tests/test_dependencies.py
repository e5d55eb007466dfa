"""dvc.yaml's lists of code, and the direction of imports."""

import ast
import subprocess
import sys

import pytest
import yaml
from helpers import ROOT

STAGES = yaml.safe_load((ROOT / "dvc.yaml").read_text())["stages"]
LAYERS = ["core", "splits", "datasets", "features", "model", "ranking", "solvers", "evaluation"]
LAYERS += ["report", "serving", "experiments", "api", "estimator", "synthetic", "cli", "__main__"]


def imported_by(path):
    def modules(node):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif not (isinstance(node, ast.If) and "TYPE_CHECKING" in ast.dump(node.test)):
            for child in ast.iter_child_nodes(node):
                yield from modules(child)

    for module in modules(ast.parse(path.read_text())):
        words = module.split(".")
        for stem in (ROOT.joinpath(*words[: n + 1]) for n in range(len(words))):
            yield from (
                file for file in (stem.with_suffix(".py"), stem / "__init__.py") if file.exists()
            )


@pytest.mark.parametrize("name", STAGES)
def test_a_stage_depends_on_just_the_code_that_it_imports(name):
    needed, waiting = set(), [ROOT / f"stages/{name}.py"]
    while waiting:
        if (path := waiting.pop()) not in needed:
            needed.add(path)
            waiting += imported_by(path)
    deps = [
        ROOT / dep
        for dep in STAGES[name].get("do", STAGES[name])["deps"]
        if not dep.startswith("data/")
    ]
    listed = {file for dep in deps for file in ([dep] if dep.is_file() else dep.glob("*.py"))}
    spare = set(ROOT.glob("lensfm/core/*.py"))  # DVC's time grows with the deps, so core is one
    assert needed <= listed and listed - needed <= spare


def test_imports_run_one_way():
    def layer(path):
        name = path.relative_to(ROOT / "lensfm").parts[0].removesuffix(".py")
        return -1 if name == "__init__" else LAYERS.index(name)

    for path in ROOT.glob("lensfm/**/*.py"):
        assert all(layer(other) <= layer(path) for other in imported_by(path)), path


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "lensfm", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "recommend" in done.stdout and "typer" in loaded
    assert not loaded & {"numba", "pandas", "numpy"}
