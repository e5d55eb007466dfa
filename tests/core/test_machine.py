"""Containers' limits, and the cache of compiled kernels."""

import os
import subprocess
import sys

import pytest

from lensfm.core import machine

KERNEL = """
import numpy
from lensfm.models.fm.kernels.least_squares import update_mean
mean = numpy.zeros(1, "f4")
update_mean(mean, numpy.ones(1, "f4"), 2)
print(mean[0])
"""


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/pod/job",
            {
                "pod/cpu.max": "50000 100000",
                "pod/job/cpu.max": "max 100000",
                "pod/memory.max": "3000",
                "pod/job/memory.max": "max",
                "pod/memory.stat": "anon 1000\nfile 1900",
            },
        ),
        (
            "3:cpu,cpuacct:/\n2:memory:/",
            {
                "cpu/cpu.cfs_quota_us": "100000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "3000",
                "memory/memory.stat": "total_rss 1000",
            },
        ),
    ],
)
def test_a_containers_limits_are_used(tmp_path, monkeypatch, membership, files):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "membership")
    assert (machine.usable_cores.__wrapped__(), machine.free_memory()) == (1, 2000)


def run_kernel(cache, **environment):
    options = {
        "capture_output": True,
        "text": True,
        "env": os.environ | environment | {"LENSFM_CACHE": str(cache)},
    }
    return subprocess.run([sys.executable, "-c", KERNEL], **options)


def test_a_truncated_cache_file_is_compiled_again(tmp_path):
    run_kernel(tmp_path)
    for pattern, length in (("*.nbc", 100), ("*.nbi", 30), ("*.nbi", 0)):
        (file,) = tmp_path.rglob(pattern)
        file.write_bytes(file.read_bytes()[:length])
        assert run_kernel(tmp_path).stdout == "0.5\n" and file.stat().st_size > length


def test_each_processor_has_a_cache_of_its_own(tmp_path):
    for features in ("", "+sse4.2"):
        assert (
            run_kernel(tmp_path, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES=features).stdout
            == "0.5\n"
        )
    assert len(list((tmp_path / "kernels").iterdir())) == 2


def test_disabling_the_compiler_is_one_line(project):
    done = project.attempt("dvc repro --force --single-item train@mf", NUMBA_DISABLE_JIT="1")
    assert "NUMBA_DISABLE_JIT is set" in done.stderr and "Traceback" not in done.stderr
