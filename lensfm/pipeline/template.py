"""The files of a new project, and how an older project's are brought up to date."""

import io
import json
import os
import subprocess
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from lensfm.core.storage import write_text
from lensfm.core.version import PACKAGE, REQUIREMENTS

PIPELINE = "dvc.yaml"
# The pipeline and its scripts as lensfm last wrote them, by which the user's edits are told apart.
ORIGINALS = Path("stages/.originals.json")
# Not copied: a checkout's own config may name its remotes.
DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"


def project_files() -> dict[str, str]:
    """Return the text of each of a new project's files, but for the pin."""
    root, listed = PACKAGE / "template", ["."]
    if not root.is_dir():  # in a checkout, they are where the wheel takes them from
        root = PACKAGE.parent
        build = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))["tool"]["hatch"][
            "build"
        ]
        listed = list(build["targets"]["wheel"]["force-include"])
    paths = [path for each in listed for path in (root / each, *(root / each).rglob("*"))]
    files = {
        path.relative_to(root).as_posix(): path.read_text("utf-8")
        for path in sorted(paths)
        if path.is_file() and path.suffix != ".pyc"
    }
    # A checkout's stages depend on its code, and a project's on the pin.
    files[PIPELINE] = files[PIPELINE].replace("code: lensfm", f"code: {REQUIREMENTS}")
    originals = {
        name: text for name, text in files.items() if name == PIPELINE or name.startswith("stages/")
    }
    return files | {
        ".dvc/config": DVC_CONFIG,
        ORIGINALS.as_posix(): json.dumps(originals, indent=0) + "\n",
    }


def update_project(root: Path) -> list[str]:
    """Add the files that a project lacks, and merge lensfm's changes with the user's edits.

    Returns the scripts in which the two conflict. Those have git's conflict markers.
    """
    files, conflicts = project_files(), []
    before = json.loads((root / ORIGINALS).read_bytes()) if (root / ORIGINALS).is_file() else {}
    originals = json.loads(files.pop(ORIGINALS.as_posix()))
    for name, new in files.items():
        if not os.path.lexists(root / name):
            write_text(root / name, new)
        elif name in originals and (own := (root / name).read_text("utf-8")) != new:
            if own == before.get(name):
                merged = new
            elif name == PIPELINE:
                merged = _merge_pipelines(own, before.get(name), new)
            elif name == "stages/__init__.py" and name not in before:
                merged = own  # the user had a package of that name already
            else:
                merged, is_clean = _merge_scripts(own, before.get(name, ""), new)
                conflicts += [] if is_clean else [name]
            write_text(root / name, merged)
    write_text(root / ORIGINALS, json.dumps(originals, indent=0) + "\n")
    return conflicts


def _merge_scripts(own: str, before: str, new: str) -> tuple[str, bool]:
    """Merge line by line, as git does, and tell whether that went without a conflict."""
    versions = {"yours": own, "before": before, "lensfm": new}
    with tempfile.TemporaryDirectory() as scratch:
        for name, text in versions.items():
            Path(scratch, name).write_text(text, "utf-8", newline="\n")
        done = subprocess.run(["git", "merge-file", *versions], cwd=scratch)
        return Path(scratch, "yours").read_text("utf-8"), done.returncode == 0


def _merge_pipelines(own: str, before: str | None, new: str) -> str:
    """Merge key by key, since `dvc stage add` lays the whole file out anew. Comments are kept."""
    from ruamel.yaml import YAML

    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 120
    yaml.indent(mapping=2, sequence=4, offset=2)
    if before is None:  # in 0.2, the scripts were in the library
        own = own.replace("-m lensfm.stages.", "-m stages.")
    merged, text = _merge(yaml.load(own), yaml.load(before or "{}"), yaml.load(new)), io.StringIO()
    yaml.dump(merged, text)
    return text.getvalue()


def _merge(own: Any, before: Any, new: Any) -> Any:
    """Apply to `own` the changes from `before` to `new`. If both changed a value, `own` wins."""
    if isinstance(own, dict) and isinstance(new, dict):
        before = before if isinstance(before, dict) else {}
        for key in [*before, *(key for key in new if key not in before)]:
            if key in own and key in new:
                own[key] = _merge(own[key], before.get(key), new[key])
            elif key in own and own[key] == before[key]:
                del own[key]
            elif key not in own and key not in before:
                own[key] = new[key]
    elif isinstance(own, list) and isinstance(new, list):
        before = before if isinstance(before, list) else []
        for dropped in (each for each in before if each in own and each not in new):
            own.remove(dropped)
        present = [_name_of(each) for each in [*own, *(each for each in before if each in new)]]
        own.extend(each for each in new if _name_of(each) not in present)
    elif own == before:
        return new
    return own


def _name_of(entry: Any) -> Any:
    """Return what an entry of a list is about: a path, or the key that has its options."""
    return next(iter(entry), None) if isinstance(entry, dict) else entry
