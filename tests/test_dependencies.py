"""The direction of imports, and what short commands load."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter

from helpers import ROOT

PACKAGE = ROOT / "lensfm"
# Outside models/, only these modules of it may be imported: the interface, and never one model.
INTERFACE = {"base", "queries", "trained", "registry", "store"}


def imports_of(path, at_top_level=False):
    tree = ast.parse(path.read_text())
    nodes = tree.body if at_top_level else ast.walk(tree)
    found = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    return {module for module in found if module.startswith("lensfm.")}


def test_no_module_imports_itself_in_a_circle():
    graph = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): imports_of(path, at_top_level=True)
        for path in PACKAGE.rglob("*.py")
    }
    assert len(list(TopologicalSorter(graph).static_order())) >= len(graph)


def test_data_and_features_know_nothing_of_models():
    layers = ["core", "data", "features"]
    for number, layer in enumerate(layers):
        for path in (PACKAGE / layer).glob("*.py"):
            assert {module.split(".")[1] for module in imports_of(path)} <= set(
                layers[: number + 1]
            ), path


def test_only_the_interface_of_models_is_used_outside_them():
    for path in set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("models/**/*.py")):
        used = {m.split(".")[2] for m in imports_of(path) if m.startswith("lensfm.models.")}
        assert used <= INTERFACE or path.name == "estimator.py", path


def loaded_by(folder, *words):
    command = [sys.executable, "-X", "importtime", "-m", "lensfm", *words]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_short_commands_load_nothing_heavy(finished_project):
    assert loaded_by(ROOT, "--help") & {"typer", "numba", "pandas", "numpy"} == {"typer"}
    loaded = loaded_by(finished_project.root, "recommend", "--user", "3")
    assert loaded & {"numpy", "numba", "pandas", "scipy", "pyarrow"} == {"numpy"}
