import os

import numpy  # noqa: F401  # loads BLAS
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from geoindex.runtime import threads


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
    ],
)
def test_default_thread_count_obeys_slurm_and_cgroups(tmp_path, monkeypatch, files, environment, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(threads, "_CGROUP_MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(threads, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    for name in ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"):
        monkeypatch.setenv(name, environment.get(name, ""))
    assert threads.get_usable_thread_count() == expected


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
