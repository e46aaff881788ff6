"""Killed writers and full disks: the index is as before or as after, and a rerun finishes the job."""

import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from index_helpers import FLAGS, SmallDataset, assert_no_unused_files, start_command

from geoindex import Index

AUDIT_EVENTS = {"os.mkdir", "os.rename", "os.remove", "os.rmdir"}
"""Audit events between which the index on disk differs."""


def read_samples(path: Path) -> list[dict] | None:
    if not (path / "CURRENT").exists():
        return None
    Index.open(path).info(verify=True)
    return list(Index.open(path).sql("SELECT sample, label, digest FROM samples ORDER BY position"))


@pytest.fixture(scope="module")
def small_dataset(tmp_path_factory):
    small_dataset = SmallDataset(tmp_path_factory.mktemp("small_dataset"))
    small_dataset.build_index("start", small_dataset.rows[:2])
    return small_dataset


@pytest.fixture(scope="module")
def step_callbacks():
    """Functions to call before each step. An audit hook cannot be taken away again, so there is one."""
    callbacks = []
    sys.addaudithook(lambda event, _: callbacks and event in AUDIT_EVENTS and callbacks[0]())
    return callbacks


def prepare_command(job: str, small_dataset: SmallDataset, path: Path) -> list:
    """Also put at `path` what the job starts from."""
    shutil.rmtree(path, ignore_errors=True)
    if job != "build":
        shutil.copytree(small_dataset.directory / "start", path)
    return {
        "build": ["build-index", path, small_dataset.write_sheet(small_dataset.rows[:2]), *FLAGS],
        "add": ["add-samples", path, small_dataset.write_sheet(small_dataset.rows[2:3])],
        "remove": ["remove-samples", path, "ref0"],
    }[job] + ["--threads", 1]


@pytest.mark.parametrize("job", ["build", "add", "remove"])
def test_index_is_consistent_after_every_file_operation(small_dataset, step_callbacks, cli, tmp_path, job):
    """What a kill would leave is a copy of the directory, taken while the writer stands still."""
    path, snapshots = tmp_path / "index", []
    command = prepare_command(job, small_dataset, path)
    before = read_samples(path)

    def take_snapshot() -> None:
        if path.exists():
            snapshots.append(tmp_path / f"step{len(snapshots)}")
            subprocess.run(["cp", "-R", path, snapshots[-1]], check=True)

    step_callbacks.append(take_snapshot)
    try:
        assert cli(*command).status == 0
    finally:
        step_callbacks.clear()
    after = read_samples(path)
    states = [read_samples(each) for each in snapshots]
    switch = states.index(after) if after in states else len(states)
    assert states == [before] * switch + [after] * (len(states) - switch)
    assert switch > 5
    assert job == "build" or switch < len(states)
    for step in {*random.Random(1).sample(range(switch), 2), switch - 1, min(switch, len(states) - 1)}:
        rerun = cli(command[0], snapshots[step], *command[2:])
        assert rerun.status == 0 or step >= switch, rerun.err
        assert read_samples(snapshots[step]) == after
        assert_no_unused_files(Index.open(snapshots[step]))


@pytest.mark.parametrize("job", ["build", "add", "remove"])
def test_rerun_completes_after_sigkill(small_dataset, cli, tmp_path, job):
    path = tmp_path / "index"
    assert cli(*prepare_command(job, small_dataset, path)).status == 0
    after, command = read_samples(path), prepare_command(job, small_dataset, path)
    before, builds = read_samples(path), set(path.glob("builds/*"))
    with start_command(*command) as writer:
        while writer.poll() is None and set(path.glob("builds/*")) == builds:
            time.sleep(0.001)
        time.sleep(random.Random(job).uniform(0, 0.1))
        writer.kill()
    assert (left := read_samples(path)) in (before, after)
    assert cli(*command).status == 0 or left == after
    assert read_samples(path) == after
    assert_no_unused_files(Index.open(path))


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a small file system needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill_disk(disk: Path, size: int) -> Path:
    filler = disk / "filler"
    filler.write_bytes(bytes(shutil.disk_usage(disk).free - size))
    return filler


@pytest.mark.parametrize("free", [0, 20, 80, 150, 400, 900])
def test_a_full_disk_gives_one_message_and_leaves_the_index(small_dataset, small_disk, cli, free):
    path = small_disk / "index"
    command = prepare_command("add", small_dataset, path)
    before = read_samples(path)
    filler = fill_disk(small_disk, free << 10)
    failed = cli(*command)
    assert (failed.status, failed.err.count("\n"), str(path) in failed.err) == (1, 1, True), failed.err
    assert "No space left on device" in failed.err or "the disk may be full" in failed.err
    assert read_samples(path) == before
    filler.unlink()
    assert cli(*command).status == 0
    assert len(read_samples(path)) == 3
    assert_no_unused_files(Index.open(path))


def test_full_disk_loses_no_answer_or_earlier_record(small_dataset, small_disk, cli):
    index, recorded = Index.open(shutil.copytree(small_dataset.directory / "start", small_disk / "index")), 0
    for free in (0, 20, 300, 9000, 0, 20, 300):
        filler = fill_disk(small_disk, free << 10)
        result = cli("query-sample", index.path, *small_dataset.swab, "--format", "json")
        assert result.rows[0]["ranking"]
        recorded += "were not recorded" not in result.err
        assert len(index.sql("FROM queries")) == recorded
        filler.unlink()
    assert 0 < recorded < 7
    assert not list(index.path.glob(".*"))
