"""One script for each stage of dvc.yaml: it reads params, calls lensfm, and writes its outputs."""

from lensfm.core.command import collect_garbage_rarely

collect_garbage_rarely()
