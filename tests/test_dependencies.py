"""The direction of imports, also inside functions, and what short commands load."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter

from helpers import ROOT

# A package imports only itself and those after it.
LAYERS = [
    *("stages", "cli", "contract", "api", "estimator", "synthetic", "pipeline", "serving"),
    *(
        "experiments",
        "report",
        "models",
        "models.baselines",
        "models.blend",
        "models.content",
        "models.ease",
    ),
    *("models.softmax", "models.fwfm", "models.fm", "models.fitting"),
    *("evaluation", "topn", "interface", "features", "data", "core"),
]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for folder in ("lensfm", "stages")
    for path in (ROOT / folder).rglob("*.py")
}


def imports_of(module):
    found = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level
            names = [f"{node.module}.{each.name}" for each in node.names]
            found |= {name if name in MODULES else node.module for name in names}
        elif isinstance(node, ast.Import):
            found |= {each.name for each in node.names}
    return found & MODULES.keys() - {"lensfm"}


def layer_of(module):
    name = module.removeprefix("lensfm.")
    return max((each for each in LAYERS if f"{name}.".startswith(f"{each}.")), key=len)


def test_imports_inside_functions_are_seen():
    assert "lensfm.models.fm.fold_in" in imports_of("lensfm.models.fm.scorer")


def test_no_file_imports_itself_in_a_circle():
    order = TopologicalSorter({module: imports_of(module) for module in MODULES}).static_order()
    assert set(order) == MODULES.keys()


def test_imports_between_packages_run_one_way():
    for module in MODULES.keys() - {"lensfm", "lensfm.__main__"}:
        for imported in imports_of(module):
            assert LAYERS.index(layer_of(module)) <= LAYERS.index(layer_of(imported)), (
                module,
                imported,
            )


def test_outside_models_no_family_is_imported():
    for module in MODULES.keys() - {"lensfm.estimator"}:
        if not module.startswith("lensfm.models"):
            used = {
                layer_of(each) for each in imports_of(module) if each.startswith("lensfm.models")
            }
            assert used <= {"models", "models.fitting"}, module


def loaded_by(folder, *words):
    command = [sys.executable, "-X", "importtime", "-m", *words]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_short_commands_and_stages_load_nothing_heavy(project):
    heavy = {"numpy", "numba", "pandas", "scipy", "pyarrow"}
    assert not loaded_by(ROOT, "lensfm", "--help") & heavy
    assert loaded_by(project.root, "lensfm", "recommend", "--user", "3") & heavy == {"numpy"}
    for stage in (["stages.features"], ["stages.evaluate", "mf"]):
        assert loaded_by(project.root, *stage) & heavy == {"numpy", "pyarrow"}
