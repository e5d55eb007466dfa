"""Puts in the sdist what git tracks, and so never DVC's cache, a remote's password or any data."""

import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class TrackedFiles(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        done = subprocess.run(
            ["git", "ls-files", "-z"], cwd=self.root, capture_output=True, text=True
        )
        names = [name for name in done.stdout.split("\0") if Path(self.root, name).is_file()]
        if not names:
            raise RuntimeError(
                "an sdist is built from a git clone, and holds the files that git tracks"
            )
        build_data["force_include"].update({str(Path(self.root, name)): name for name in names})
