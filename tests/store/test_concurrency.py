"""Many processes on one index, and indexes that cannot be written."""

import errno
import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pytest
from amplicon_simulation import AmpliconSimulator, truncate_reads, write_fragments
from index_helpers import FLAGS, SETTINGS, SmallDataset, assert_no_unused_files, start_command

import geoindex
from geoindex import GeoindexWarning, Index, schema
from geoindex.store import build
from geoindex.store.arrays import ArrayFile
from geoindex.store.locks import LockTimeoutError, acquire_lock


def wait_for_process(process: subprocess.Popen) -> tuple[int, str, str]:
    out, err = process.communicate(timeout=600)
    return process.returncode, out, err


def start_blocked_add(small_dataset: SmallDataset, index: Index) -> tuple[subprocess.Popen, object]:
    """An add that holds the lock until the pipe that it reads is closed."""
    os.mkfifo(fifo := small_dataset.directory / "slow.fq.gz")
    sheet = small_dataset.write_sheet([{"sample": "slow", "label": "Osaka", "reads1": fifo}])
    return start_command("add-samples", index.path, sheet), fifo.open("wb")


def test_add_allows_concurrent_queries_and_rejects_other_writers(small_dataset, cli):
    index = small_dataset.build_index("index", small_dataset.rows[:6])
    add, pipe = start_blocked_add(small_dataset, index)
    with pipe:
        for command in (
            ["remove-samples", "ref0"],
            ["build-index", small_dataset.write_sheet(small_dataset.rows), "--force"],
        ):
            refused = cli(command[0], index.path, *command[1:])
            assert (refused.status, "Another process is writing" in refused.err) == (1, True)
        queries = [
            start_command("query-sample", index.path, *small_dataset.swab, "--format", "json")
            for _ in range(3)
        ]
        pipe.write(small_dataset.rows[8]["reads1"].read_bytes())
    with ThreadPoolExecutor(4) as pool:
        ids = {answers[0].query_id for answers in pool.map(index.query, [small_dataset.swab] * 17)}
    ids |= {json.loads(wait_for_process(query)[1])[0]["query_id"] for query in queries}
    assert wait_for_process(add)[0] == 0
    assert len(ids) == 20
    assert {row["query_id"] for row in index.sql("FROM queries")} == ids
    assert index.info()[0]["samples"] == 7


def test_sigint_and_closed_pipe_exit_without_message(small_dataset):
    index = small_dataset.build_index("index", small_dataset.rows[:2])
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    add, pipe = start_blocked_add(small_dataset, index)
    signal.signal(signal.SIGINT, previous)
    with pipe:
        add.send_signal(signal.SIGINT)
        assert wait_for_process(add) == (130, "", "")
    for form in ("tsv", "json", "table"):
        sql = start_command("sql", index.path, "SELECT repeat('x', 500) FROM range(1000)", "--format", form)
        sql.stdout.readline()
        sql.stdout.close()
        assert wait_for_process(sql)[2] == "", form


@pytest.mark.parametrize("function_name", ["attach_catalog", "read_catalog", "get_model_filename"])
def test_query_retries_if_build_is_deleted_while_opening(small_dataset, monkeypatch, function_name):
    index = small_dataset.build_index(
        "index", small_dataset.rows[:4], exclude=small_dataset.survey.write_host()
    )
    step = getattr(build, function_name)

    def rebuild_first(*arguments):
        monkeypatch.undo()
        small_dataset.build_index("index", small_dataset.rows[4:7], force=True, drop_filters=True)
        return step(*arguments)

    monkeypatch.setattr(build, function_name, rebuild_first)
    (answer,) = Index.open(index.path).query(small_dataset.swab, method="signatures")
    assert answer.build_id == index.info()[0]["build_id"]


@pytest.mark.parametrize("method", ["combined", "signatures", "sketch", "kmers"])
def test_running_query_keeps_its_build(small_dataset, method):
    index = small_dataset.build_index(
        "index", small_dataset.rows[:4], exclude=small_dataset.survey.write_host()
    )
    (before,) = index.query(small_dataset.swab[0], method=method)
    os.mkfifo(fifo := small_dataset.directory / "swab.fq.gz")
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(Index.open(index.path).query, fifo, method=method)
        with fifo.open("wb") as pipe:
            small_dataset.build_index("index", small_dataset.rows[4:5], force=True, drop_filters=True)
            pipe.write(small_dataset.swab[0].read_bytes())
        (answer,) = running.result()
    assert (answer.build_id, answer.ranking) == (before.build_id, before.ranking)


def test_a_moved_index_answers_without_its_reads_or_sample_files(small_dataset):
    index = small_dataset.build_index(
        "index", small_dataset.rows[:4], exclude=small_dataset.survey.write_host()
    )
    before = small_dataset.get_answers(index.path)
    moved = index.path.rename(small_dataset.directory / "moved")
    shutil.rmtree(moved / "samples")
    small_dataset.rows[0]["reads1"].unlink()
    assert small_dataset.get_answers(moved) == before


def test_a_query_answers_while_another_process_holds_the_results(small_dataset):
    index = small_dataset.build_index("index", small_dataset.rows[:2])
    index.query(small_dataset.swab)
    with duckdb.connect(index.results):
        status, out, err = wait_for_process(
            start_command("query-sample", index.path, *small_dataset.swab, "--format", "json")
        )
    assert (status, len(json.loads(out)), "were not recorded" in err) == (0, 1, True)


UNPRIVILEGED_PREFIX = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
requires_permission_checks = pytest.mark.skipif(
    bool(UNPRIVILEGED_PREFIX) and not shutil.which("setpriv"), reason="root may write anywhere"
)


@requires_permission_checks
def test_kernels_run_from_read_only_install_without_cache_directory(small_dataset, tmp_path):
    site, no_caches = tmp_path / "site", shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(geoindex.__file__).parent, site / "geoindex", ignore=no_caches)
    shutil.copytree(Path(schema.__file__).parent, site / "geoindex/schema", dirs_exist_ok=True)
    subprocess.run(["chmod", "-R", "a-w", site], check=True)
    environment = {"PATH": os.environ["PATH"], "HOME": str(site)}
    command = start_command(
        "check-reads",
        *small_dataset.swab,
        "--format",
        "json",
        prefix=UNPRIVILEGED_PREFIX,
        cwd=site,
        env=environment,
    )
    _, out, err = wait_for_process(command)
    assert "Compiling kernels" in err
    assert json.loads(out)[0]["pairs"] == 100


@requires_permission_checks
def test_a_read_only_index_answers_and_refuses_changes(small_dataset):
    index = small_dataset.build_index("index", small_dataset.rows[:2])
    index.query(small_dataset.swab)
    subprocess.run(["chmod", "-R", "a-w", index.path], check=True)

    def run_unprivileged(command, *rest):
        return wait_for_process(start_command(command, index.path, *rest, prefix=UNPRIVILEGED_PREFIX))

    status, out, err = run_unprivileged("query-sample", *small_dataset.swab, "--format", "json")
    assert (status, len(json.loads(out)), "were not recorded" in err) == (0, 1, True)
    assert run_unprivileged("sql", "SELECT count(*) AS n FROM queries", "--format", "tsv") == (
        0,
        "n\n1\n",
        "",
    )
    status, _, err = run_unprivileged("remove-samples", "ref0")
    assert (status, "cannot be written: Permission denied" in err) == (1, True)


@requires_permission_checks
def test_inaccessible_path_is_not_reported_as_missing(small_dataset, tmp_path):
    index, closed = small_dataset.build_index("index", small_dataset.rows[:2]), tmp_path / "closed"
    index.query(small_dataset.swab)
    shutil.copytree(index.path, closed)
    closed.chmod(0)
    for command in (
        ("info", closed),
        ("build-index", closed / "new", "--init"),
        ("build-index", tmp_path / "new", "--init", "--exclude", closed / "host.fa"),
        ("sql", index.path, "SELECT * FROM queries", "--results", closed / "results.duckdb"),
        ("encode-sample", index.path, *small_dataset.swab, "-o", closed / "samples/swab.h5"),
    ):
        status, _, err = wait_for_process(start_command(*command, prefix=UNPRIVILEGED_PREFIX))
        assert (status, "Permission denied" in err) == (1, True), (command, err)


def test_query_answers_despite_corrupt_results_file(small_dataset):
    index = small_dataset.build_index("index", small_dataset.rows[:2])
    index.results.write_bytes(b"not a database" * 999)
    with pytest.warns(GeoindexWarning, match="were not recorded"):
        assert index.query(small_dataset.swab)[0].ranking


def test_concurrently_encoded_files_give_same_index_as_reads(small_dataset, cli):
    rows, host, path = (
        small_dataset.rows[:4],
        small_dataset.survey.write_host(),
        small_dataset.directory / "index",
    )
    assert cli("build-index", path, "--init", "--exclude", host, *FLAGS).status == 0
    encoded = [
        row | {"reads1": small_dataset.directory / f"{row['sample']}.h5", "reads2": ""} for row in rows
    ]
    encoders = [
        start_command("encode-sample", path, *small_dataset.get_reads(row), "-o", file["reads1"])
        for row, file in zip(rows, encoded, strict=True)
    ]
    assert [wait_for_process(encoder)[0] for encoder in encoders] == [0] * 4
    assert cli("build-index", path, small_dataset.write_sheet(encoded)).status == 0
    index = Index.open(path)
    assert (
        index.query(encoded[0]["reads1"])[0].ranking
        == index.query(small_dataset.get_reads(rows[0]))[0].ranking
    )
    for row in encoded:
        row["reads1"].unlink()
    assert small_dataset.get_answers(path) == small_dataset.get_answers(
        small_dataset.build_index("direct", rows, exclude=host).path
    )
    assert_no_unused_files(index)


@pytest.mark.parametrize("operation", ["evaluate", "compare"])
def test_reader_of_sample_files_keeps_its_build_despite_concurrent_removal(
    small_dataset, monkeypatch, operation
):
    index, read_array = small_dataset.build_index("index", small_dataset.rows), ArrayFile.read
    removal_lock = threading.Lock()

    def remove_sample_first(file, name):
        if file.path.parent.name == "samples" and removal_lock.acquire(blocking=False):
            removed_name = index.sql("SELECT sample FROM samples WHERE digest = ?", [file.path.stem])[0][
                "sample"
            ]
            Index.open(index.path).remove(removed_name)
        return read_array(file, name)

    monkeypatch.setattr(ArrayFile, "read", remove_sample_first)
    if operation == "evaluate":
        assert index.evaluate("sketch").summary[0]["samples"] == 9
    else:
        assert len(index.compare().samples) == 9
    assert index.info()[0]["samples"] == len(list(index.path.glob("samples/*"))) == 8


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_lock_excludes_others_without_flock(tmp_path, monkeypatch, error_number):
    def fail_flock(*arguments):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(fcntl, "flock", fail_flock)
    path = tmp_path / "write.lock"
    for _ in range(2):
        with acquire_lock(path, 0), ThreadPoolExecutor(1) as pool, pytest.raises(LockTimeoutError):
            pool.submit(lambda: acquire_lock(path, 0).__enter__()).result()


def test_lock_without_flock_is_released_when_holder_dies(tmp_path):
    patch = "import errno, fcntl\ndef flock(*_): raise OSError(errno.ENOSYS, '')\nfcntl.flock = flock\n"
    script = (
        f"{patch}import os, pathlib\nfrom geoindex.store.locks import acquire_lock\n"
        "with acquire_lock(pathlib.Path('write.lock'), 0): os._exit(7)"
    )
    statuses = [subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode for _ in range(2)]
    assert statuses == [7, 7]
    assert (tmp_path / "write.lock.pid").exists()


NO_LOCKS_SOURCE = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
int flock(int descriptor, int operation) { errno = atoi(getenv("LOCK_ERRNO")); return -1; }
#define WRAP(name) int name(int descriptor, int command, void *argument) { \\
    if (command == F_GETLK || command == F_SETLK || command == F_SETLKW) return flock(descriptor, 0); \\
    return ((int (*)(int, int, ...)) dlsym(RTLD_NEXT, #name))(descriptor, command, argument); }
WRAP(fcntl) WRAP(fcntl64)
"""
NO_LOCKS_SCRIPT = """
import os, sys, warnings
from geoindex import GeoindexError, GeoindexWarning, Index
warnings.filterwarnings("error", "The results were not recorded", GeoindexWarning)
path, swab, *error_numbers = sys.argv[1:]
for number, os.environ["LOCK_ERRNO"] in enumerate(error_numbers):
    index = Index.open(path)
    index.remove(f"ref{number}")
    index.query(swab, method="sketch")
    print(index.info(verify=True)[0]["samples"], len(index.sql("FROM queries")))
(catalog,) = index.sql("SELECT path FROM duckdb_databases() WHERE database_name = 'catalog'")
try:
    index.sql(f"COPY (PIVOT samples ON label USING count(*)) TO '{catalog['path']}' (USE_TMP_FILE false)")
except GeoindexError:
    print("refused")
"""


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="preloads a C library")
def test_index_works_on_a_file_system_without_any_locks(small_dataset, tmp_path):
    index, library = small_dataset.build_index("index", small_dataset.rows[:5]), tmp_path / "no_locks.so"
    constants = [f"-D{name}={getattr(fcntl, name)}" for name in ("F_GETLK", "F_SETLK", "F_SETLKW")]
    command = ["cc", "-shared", "-fPIC", *constants, "-o", library, "-x", "c", "-"]
    subprocess.run(command, input=NO_LOCKS_SOURCE, text=True, check=True)
    error_numbers = map(str, (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP))
    output = subprocess.check_output(
        [sys.executable, "-c", NO_LOCKS_SCRIPT, index.path, small_dataset.swab[0], *error_numbers],
        env=os.environ | {"LD_PRELOAD": str(library), "LOCK_ERRNO": str(errno.ENOSYS)},
        text=True,
    )
    assert output.splitlines() == ["4 1", "3 2", "2 3", "refused"]
    assert_no_unused_files(index)
    assert len(index.sql("FROM queries")) == 3


def test_batch_refits_for_its_protocol_despite_concurrent_removal(tmp_path, monkeypatch):
    def write_row(name, label, read_length):
        fragments = truncate_reads(AmpliconSimulator().draw_fragments(name, label, count=200), read_length)
        reads1, reads2 = write_fragments(tmp_path, name, fragments)
        return {"sample": name, "label": label, "reads1": reads1, "reads2": reads2}

    rows = [write_row(f"{label}{number}", label, 140) for label in ("Lima", "Oslo") for number in range(4)]
    path = Index.build(tmp_path / "index", rows, settings=SETTINGS).path
    queries = [write_row("long", "Lima", 140), write_row("short", "Oslo", 80)]
    expected = [(answer.build_id, answer.ranking) for answer in Index.open(path).query(sheet=queries)]
    open_sample = build.Build.open_sample

    def remove_sample_first(*arguments):
        monkeypatch.undo()
        Index.open(path).remove("Oslo0")
        return open_sample(*arguments)

    monkeypatch.setattr(build.Build, "open_sample", remove_sample_first)
    assert [(answer.build_id, answer.ranking) for answer in Index.open(path).query(sheet=queries)] == expected
    assert len(list(path.glob("samples/*"))) == 7
