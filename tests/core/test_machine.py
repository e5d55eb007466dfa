"""Containers' limits, and the cache of compiled kernels."""

import os
import subprocess
import sys
from importlib import metadata

import pytest
from packaging.requirements import Requirement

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


def run_python(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)


def test_a_fit_runs_in_a_thread_after_the_main_thread_has_returned():
    done = run_python("""
import threading, lensfm
ratings = lensfm.generate(60_000, 600, 500)[0]
def work():
    threading.main_thread().join()
    print(len(lensfm.fit(ratings, solver="als", features=["user", "item"], epochs=1).users))
threading.Thread(target=work).start()
""")
    assert done.stdout == "600\n", done.stderr


def test_solvers_that_are_loaded_in_threads_leave_numbas_settings_alone():
    done = run_python("""
import importlib, numba
from concurrent.futures import ThreadPoolExecutor
before = dict(vars(numba.config))
import lensfm.core.simd
names = ["fm.kernels.sgd", "fm.kernels.least_squares", "ease.kernels"]
list(ThreadPoolExecutor(3).map(importlib.import_module, [f"lensfm.models.{n}" for n in names]))
print([key for key, value in before.items() if getattr(numba.config, key) != value])
""")
    assert done.stdout == "[]\n", done.stderr


def test_the_bounds_on_numba_and_duckdb_are_the_tested_ones():
    needs = [Requirement(each) for each in metadata.requires("lensfm")]
    allowed = {each.name: each.specifier for each in needs}
    major, minor, _ = metadata.version("numba").split(".")
    assert f"{major}.{minor}.0" in allowed["numba"]
    assert f"{major}.{int(minor) + 1}.0" not in allowed["numba"]
    assert "2.0.0" not in allowed["duckdb"]


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
def test_a_fit_past_the_limit_on_the_address_space_is_refused():
    done = run_python("""
import resource, lensfm, numpy, pandas, psutil
rows = numpy.arange(300_000)
events = pandas.DataFrame({"user": rows // 6, "item": rows % 7919})
entry = {"solver": "ease", "features": ["history"]}
lensfm.fit(events[:600].assign(item=lambda rows: rows.item % 50), **entry)
limit = psutil.Process().memory_info().vms + 200_000_000
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
lensfm.fit(events, **entry)
""")
    assert "LensfmError: this fit needs about" in done.stderr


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
