"""Thread helpers, and the CPU and memory limits of the process.

Kernels release the GIL, so plain threads use every core.
"""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

GIB = 1 << 30

_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")

_blas_lock = threading.Lock()
_blas_limits = ExitStack()
_blas_user_count = 0


def _read_cgroup_limits(controller: str, v1_names: Sequence[str], v2_name: str) -> Iterator[list[int]]:
    """Yield the numbers in the limit files of this process's cgroup and of each ancestor.

    joblib reads only the root's CPU quota, which misses a SLURM job's or a systemd unit's, and imports numpy.
    """
    try:
        memberships = [line.split(":", 2) for line in _CGROUP_MEMBERSHIP.read_text().splitlines()]
    except OSError:
        return
    for _, controllers, cgroup in memberships:
        if controllers and controller not in controllers.split(","):
            continue
        # Version 1 has a hierarchy for each controller. Version 2 has a single one, with no controller name.
        root, names = (_CGROUP_ROOT / controller, v1_names) if controllers else (_CGROUP_ROOT, [v2_name])
        relative_path = Path(cgroup.lstrip("/"))
        for directory in (relative_path, *relative_path.parents):
            with suppress(OSError, ValueError):  # no such file, or a limit of "max"
                text = " ".join((root / directory / name).read_text() for name in names)
                if min(numbers := list(map(int, text.split()))) > 0:
                    yield numbers


def _read_slurm_number(*names: str) -> int:
    """Return the value of the first of the variables `names` that is a number, or 0."""
    return next((int(value) for name in names if (value := os.environ.get(name, "")).isdecimal()), 0)


def get_memory_limit() -> int:
    """Return the smallest of the physical memory, the cgroup limit and the SLURM allocation, in bytes."""
    cpu_count = _read_slurm_number("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE") or 1
    mebibytes = (
        _read_slurm_number("SLURM_MEM_PER_NODE") or _read_slurm_number("SLURM_MEM_PER_CPU") * cpu_count
    )
    limits = [limit for (limit,) in _read_cgroup_limits("memory", ["memory.limit_in_bytes"], "memory.max")]
    return min(
        filter(None, [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), mebibytes << 20, *limits])
    )


def get_usable_thread_count() -> int:
    """Return the CPUs that affinity, cgroups and SLURM allow, but at most one for each GiB of memory."""
    quotas = _read_cgroup_limits("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], "cpu.max")
    limits = [
        os.process_cpu_count(),
        _read_slurm_number("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"),
        math.ceil(get_memory_limit() / GIB),
        *(math.ceil(quota / period) for quota, period in quotas),
    ]
    return min(filter(None, limits))


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run the loaded BLAS libraries on one thread, since their summation order depends on the thread count.

    The limit is process-wide, so it is restored only when the last concurrent caller exits.
    """
    global _blas_user_count
    import numpy  # noqa: F401  # only a library that is loaded can be limited
    from threadpoolctl import ThreadpoolController

    with _blas_lock:
        libraries = ThreadpoolController().select(user_api="blas")
        if any(library["num_threads"] != 1 for library in libraries.info()):
            _blas_limits.enter_context(libraries.limit(limits=1))
        _blas_user_count += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_user_count -= 1
            if not _blas_user_count:
                _blas_limits.close()


def map_ordered[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result]:
    """Like `map`, on `threads` threads, buffering at most two results per thread."""
    if threads <= 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads)
    try:
        yield from pool.map(function, items, buffersize=2 * threads)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def run_steps(
    steps: Sequence[Callable[[], object]], threads: int, progress: Callable[[int, int], None]
) -> None:
    """Run `steps` on `threads` threads. On failure, wait for running steps: none may write after cleanup."""
    with ThreadPoolExecutor(threads) as pool:
        futures = [pool.submit(step) for step in steps]
        try:
            progress(0, len(steps))
            for done, future in enumerate(as_completed(futures), start=1):
                future.result()
                progress(done, len(steps))
        finally:
            for future in futures:
                future.cancel()


def read_ahead[Item](items: Iterator[Item], depth: int = 4) -> Generator[Item]:
    """Prefetch up to `depth` of `items` on a separate thread, starting immediately. No item may be None."""
    pool = ThreadPoolExecutor(1)
    pending = deque(pool.submit(next, items, None) for _ in range(depth))

    def iterate_results() -> Generator[Item]:
        try:
            while (item := pending.popleft().result()) is not None:
                pending.append(pool.submit(next, items, None))
                yield item
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    return iterate_results()
