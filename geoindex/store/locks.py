"""Locks between processes and between threads."""

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from geoindex.errors import GeoindexError

_POLL_INTERVAL_SECONDS = 0.02
_FLOCK_UNSUPPORTED = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL}


class LockTimeoutError(GeoindexError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"Another process is writing to {path.parent}. Try again when it ends.")


def _acquire_flock(descriptor: int, path: Path, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                raise LockTimeoutError(path) from None
            time.sleep(_POLL_INTERVAL_SECONDS)


@contextmanager
def acquire_lock(path: Path, timeout: float) -> Iterator[None]:
    """Hold an exclusive lock on `path`, waiting up to `timeout` seconds for it.

    On a file system without `flock`, the lock is the existence of a second file, which names its holder.
    Either lock is released if the holder dies, the second only for processes on the same host.
    """
    with ExitStack() as stack:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        stack.callback(os.close, descriptor)
        try:
            _acquire_flock(descriptor, path, timeout)
        except OSError as error:
            if error.errno not in _FLOCK_UNSUPPORTED:
                raise
            from filelock import SoftFileLock, Timeout  # imports asyncio, which `sql` should not wait for

            soft_path = path.with_name(f"{path.name}.pid")
            try:
                # The first attempt only removes the file of a holder that has died.
                stack.enter_context(SoftFileLock(soft_path, timeout=max(timeout, 0.2)))
            except Timeout:
                raise LockTimeoutError(soft_path) from None
        yield
