"""Running one job per sample, on threads or on a Dask cluster."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

from geoindex.errors import GeoindexError
from geoindex.runtime.threads import limit_blas_threads
from geoindex.samples.paths import is_stream_path
from geoindex.samples.sample import Sample
from geoindex.settings import Resources
from geoindex.store.files import WriteError

type Job[Result] = Callable[[Sample, Resources], Result]

_NO_WORKER_TIMEOUT_SECONDS = 600
"""A batch queue may take minutes to start the first worker."""
_PAUSED_TIMEOUT_SECONDS = 20
"""A paused worker that runs no task has nothing left to free."""
_POLL_INTERVAL_SECONDS = 5


def _run_job[Result](
    job: Job[Result], sample: Sample, resources: Resources
) -> tuple[Result | None, str | None]:
    """Return the result, or the message of a failure that is the sample's fault."""
    try:
        return job(sample, resources), None
    except WriteError:
        raise
    except GeoindexError as error:
        return None, str(error)


def _run_on_worker[Result](job: Job[Result], sample: Sample, resources: Resources) -> Result:
    with limit_blas_threads():
        return job(sample, resources)


@contextmanager
def _open_thread_pool(thread_count: int) -> Iterator[tuple[Executor, Callable[[float], None]]]:
    pool = ThreadPoolExecutor(thread_count)
    try:
        yield pool, lambda last_completion_time: None
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def _open_cluster(address: str) -> Iterator[tuple[Executor, Callable[[float], None]]]:
    """Yield the executor, and a function that raises once no worker can make progress."""
    try:
        from distributed import Client
    except ImportError:
        raise GeoindexError("--scheduler needs Dask: install geoindex with the extra [cluster].") from None
    try:
        client: Any = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise GeoindexError(f"No Dask scheduler answers at {address}: {error}") from error
    last_active_time = monotonic()

    def check_workers(last_completion_time: float) -> None:
        nonlocal last_active_time
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        # Dask may leave a task with a paused worker even while another worker is idle.
        has_paused_worker = any(worker["status"] == "paused" for worker in workers)
        is_executing = any(worker["metrics"]["task_counts"].get("executing") for worker in workers)
        if is_executing or (workers and not has_paused_worker):
            last_active_time = monotonic()
        idle_seconds = monotonic() - max(last_active_time, last_completion_time)
        if has_paused_worker and idle_seconds > _PAUSED_TIMEOUT_SECONDS:
            raise GeoindexError(
                f"The Dask cluster at {address} has stalled: its workers are paused for lack of memory. "
                "Restart them with a --memory-limit of 2 GB or more, and a rerun will resume."
            )
        if idle_seconds > _NO_WORKER_TIMEOUT_SECONDS:
            raise GeoindexError(
                f"The Dask scheduler at {address} has had no worker for {_NO_WORKER_TIMEOUT_SECONDS} s."
            )

    with client:
        try:
            yield client.get_executor(pure=False), check_workers
        except GeoindexError:
            raise
        except Exception as error:  # a lost scheduler, or a worker that cannot import the job
            raise GeoindexError(
                f"The cluster at {address} failed, and a rerun will resume: {error!r}"
            ) from error


def run_jobs[Result](
    job: Job[Result], samples: Sequence[Sample], resources: Resources, task: str
) -> tuple[dict[str, Result], dict[str, str]]:
    """Return results and failure messages by sample name, in the order of `samples`.

    A sample that fails does not stop the others. `task` names the progress bar.
    """
    get_file_size = cache(lambda path: path.stat().st_size if path.is_file() else 0)
    sizes = {sample.name: sum(map(get_file_size, sample.paths)) + 1 for sample in samples}
    total_size, job_resources = sum(sizes.values()), resources.divide_among(len(samples))

    def allocate_resources(sample: Sample) -> Resources:
        if resources.scheduler:
            return Resources(1, resources.memory, scratch=resources.scratch)
        # A sample that is larger than the rest gets more threads, or all would wait for it at the end.
        thread_count = math.ceil(resources.threads * sizes[sample.name] / total_size)
        return resources if len(samples) == 1 else replace(job_resources, threads=thread_count)

    if resources.scheduler:
        job = partial(_run_on_worker, job)
        if streams := [path for sample in samples for path in sample.paths if is_stream_path(path)]:
            raise GeoindexError(f"{streams[0]} is a stream of this process, which a cluster cannot read.")
    pool = _open_cluster(resources.scheduler) if resources.scheduler else _open_thread_pool(resources.threads)
    completed: SimpleQueue[Future[Any]] = SimpleQueue()
    with pool as (executor, check_workers):
        futures = {}
        for sample in sorted(samples, key=lambda sample: -sizes[sample.name]):
            futures[sample.name] = executor.submit(partial(_run_job, job, sample, allocate_resources(sample)))
            futures[sample.name].add_done_callback(completed.put)
        completed_count, last_completion_time = 0, monotonic()
        while completed_count < len(futures):
            try:
                completed.get(timeout=_POLL_INTERVAL_SECONDS).result()
                completed_count, last_completion_time = completed_count + 1, monotonic()
            except Empty:
                check_workers(last_completion_time)
            if len(samples) > 1:
                resources.progress(task, completed_count, len(samples))
    outcomes = {sample.name: futures[sample.name].result() for sample in samples}
    results = {name: result for name, (result, _) in outcomes.items() if result is not None}
    return results, {name: failure for name, (_, failure) in outcomes.items() if failure}
