"""A real Dask scheduler and two worker processes, on loopback."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from index_helpers import SmallDataset, assert_no_unused_files

from geoindex import BatchFailed, GeoindexError, Index, Resources
from geoindex.workflows import jobs

distributed = pytest.importorskip("distributed")


@pytest.fixture
def cluster(tmp_path):
    """The scheduler's address, its process and those of the workers."""
    scheduler_file = tmp_path / "scheduler.json"
    shared = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:

        def start_process(role: str, *flags: str) -> subprocess.Popen:
            command = [
                sys.executable,
                "-m",
                "dask",
                role,
                *shared,
                "--scheduler-file",
                scheduler_file,
                *flags,
            ]
            process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        scheduler = start_process("scheduler", "--port", "0")
        workers = [start_process("worker", "--no-nanny", "--nthreads", "1") for _ in range(2)]
        with distributed.Client(
            scheduler_file=str(scheduler_file), set_as_default=False, timeout=120
        ) as client:
            client.wait_for_workers(2, timeout=120)
        yield json.loads(scheduler_file.read_text())["address"], scheduler, workers


def find_worker_with_open_file(fifo, workers: list[subprocess.Popen]) -> subprocess.Popen:
    for _ in range(1000):
        for worker in workers:
            if worker.poll() is None and any(
                os.path.realpath(link) == str(fifo) for link in os.scandir(f"/proc/{worker.pid}/fd")
            ):
                return worker
        time.sleep(0.05)
    raise AssertionError("no worker reads the pipe")


@pytest.mark.skipif(sys.platform != "linux", reason="finds the busy worker through /proc")
def test_a_cluster_that_loses_a_worker_gives_the_local_answers(tmp_path, cluster):
    address, scheduler, workers = cluster
    small_dataset, remote = SmallDataset(tmp_path / "small_dataset"), Resources(scheduler=address)
    rows, host = small_dataset.rows, small_dataset.survey.write_host()
    local = small_dataset.build_index("local", rows, exclude=host)

    # A worker is held inside one sample by a pipe, which becomes the file before the job is tried again.
    file = rows[0]["reads1"]
    moved_path = file.rename(tmp_path / "moved_path")
    os.mkfifo(file)
    with ThreadPoolExecutor(1) as pool:
        build_future = pool.submit(
            small_dataset.build_index, "remote", rows[:6], exclude=host, resources=remote
        )
        with file.open("wb"):
            busy_worker = find_worker_with_open_file(file, workers)
            moved_path.replace(file)
            busy_worker.kill()
            busy_worker.wait()
        index = build_future.result()
    index.add(small_dataset.write_sheet(rows[6:]))
    assert small_dataset.get_answers(index.path) == small_dataset.get_answers(local.path)
    assert_no_unused_files(index)

    sheet = small_dataset.write_sheet([*rows[:2], {"sample": "host_only", "reads1": host}])
    with pytest.raises(BatchFailed, match="host_only: No usable reads") as failed:
        index.query(sheet=sheet)
    expected = [local.query(small_dataset.get_reads(row))[0].ranking for row in rows[:2]]
    assert [answer.ranking for answer in failed.value.done] == expected
    assert len(index.sql("FROM queries")) == 2
    index.remove("ref8")
    assert index.query(small_dataset.swab)[0].build_id == index.info()[0]["build_id"]
    with pytest.raises(GeoindexError, match="a stream of this process"):
        index.query("-")

    file.unlink()
    os.mkfifo(file)
    with ThreadPoolExecutor(1) as pool:
        query_future = pool.submit(Index.open(index.path, resources=remote).query, file)
        with file.open("wb"):
            scheduler.kill()
            with pytest.raises(GeoindexError, match="failed, and a rerun will resume"):
                query_future.result()


def test_cluster_whose_workers_are_all_paused_is_reported(small_dataset, monkeypatch):
    monkeypatch.setattr(jobs, "_POLL_INTERVAL_SECONDS", 0.1)
    monkeypatch.setattr(jobs, "_PAUSED_TIMEOUT_SECONDS", 0.5)
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False}
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, memory_limit="1MB", **options
    ) as cluster:
        deadline = time.monotonic() + 60
        while cluster.scheduler.running:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        resources = Resources(scheduler=cluster.scheduler_address)
        with pytest.raises(GeoindexError, match="are paused for lack of memory"):
            small_dataset.build_index("index", small_dataset.rows[:2], resources=resources)
