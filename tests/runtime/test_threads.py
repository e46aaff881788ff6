import os

import numpy  # noqa: F401  # loads BLAS
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from geoindex import Resources
from geoindex.runtime import threads
from geoindex.runtime.threads import GIB


@pytest.fixture
def set_limits(tmp_path, monkeypatch):
    """Simulate a machine of 64 CPUs and 256 GiB, with the cgroup `files` and the SLURM `environment`."""

    def set_files_and_environment(files, environment):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(threads, "_CGROUP_MEMBERSHIP", tmp_path / "self")
        monkeypatch.setattr(threads, "_CGROUP_ROOT", tmp_path)
        monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
        monkeypatch.setattr(os, "sysconf", {"SC_PAGE_SIZE": 4096, "SC_PHYS_PAGES": 64 << 20}.get)
        for name in ("CPUS_PER_TASK", "CPUS_ON_NODE", "MEM_PER_NODE", "MEM_PER_CPU"):
            monkeypatch.setenv(f"SLURM_{name}", environment.get(f"SLURM_{name}", ""))

    return set_files_and_environment


@pytest.mark.parametrize(
    ("files", "environment", "expected"),
    [
        ({}, {}, 64),
        ({}, {"SLURM_CPUS_PER_TASK": "4", "SLURM_CPUS_ON_NODE": "16"}, 4),
        ({}, {"SLURM_CPUS_ON_NODE": "16"}, 16),
        ({}, {"SLURM_CPUS_PER_TASK": "128"}, 64),
        ({}, {"SLURM_CPUS_PER_TASK": "many"}, 64),
        ({"self": "0::/", "cpu.max": "150000 100000"}, {}, 2),
        ({"self": "0::/a/b", "a/b/cpu.max": "max 100000", "a/cpu.max": "300000 100000"}, {}, 3),
        (
            {
                "self": "2:cpu,cpuacct:/docker/x",
                "cpu/cpu.cfs_quota_us": "50000",
                "cpu/cpu.cfs_period_us": "100000",
            },
            {},
            1,
        ),
        ({"self": "2:cpu:/", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, {}, 64),
        ({"self": "0::/job", "job/memory.max": 3 * GIB}, {}, 3),
    ],
)
def test_default_thread_count_obeys_slurm_and_cgroups(set_limits, files, environment, expected):
    set_limits(files, environment)
    assert threads.get_usable_thread_count() == expected


@pytest.mark.parametrize(
    ("files", "environment", "expected_gib"),
    [
        ({}, {}, 16),
        ({}, {"SLURM_MEM_PER_NODE": "0"}, 16),
        ({}, {"SLURM_MEM_PER_NODE": "4096"}, 2),
        ({}, {"SLURM_MEM_PER_CPU": "512", "SLURM_CPUS_PER_TASK": "16"}, 4),
        ({"self": "0::/job/step", "job/step/memory.max": "max", "job/memory.max": 6 * GIB}, {}, 3),
        ({"self": "4:memory:/job", "memory/job/memory.limit_in_bytes": 2 * GIB}, {}, 1),
        ({"self": "4:memory:/", "memory/memory.limit_in_bytes": 2**63 - 4096}, {}, 16),
    ],
)
def test_default_memory_obeys_slurm_and_cgroups(set_limits, files, environment, expected_gib):
    set_limits(files, environment)
    assert Resources(threads=16).memory_budget == expected_gib * GIB
    assert Resources(threads=16, memory=99 * GIB).memory_budget == 99 * GIB


def test_blas_limit_holds_until_the_last_overlapping_caller_exits():
    def get_thread_counts():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        first, second = threads.limit_blas_threads(), threads.limit_blas_threads()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert get_thread_counts() == {1}
        assert get_thread_counts() == {2}
