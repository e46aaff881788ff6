"""Locks between processes and between threads."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from geoindex.errors import GeoindexError

_LOCKS_UNSUPPORTED = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL}


class LockTimeoutError(GeoindexError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"Another process is writing to {path.parent}. Try again when it ends.")


def supports_posix_locks(path: Path) -> bool:
    """Return False if the file system of the file `path` cannot take the locks that DuckDB takes."""
    try:
        with path.open("rb") as file:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in _LOCKS_UNSUPPORTED
    return True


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
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            import filelock  # imports asyncio, which an uncontended `sql` should not wait for

            lock: filelock.BaseFileLock
            if isinstance(error, BlockingIOError):
                lock = filelock.UnixFileLock(path, timeout)
            elif error.errno in _LOCKS_UNSUPPORTED:
                # The first attempt only removes the file of a holder that has died.
                lock = filelock.SoftFileLock(path.with_name(f"{path.name}.pid"), max(timeout, 0.2))
            else:
                raise
            try:
                stack.enter_context(lock)
            except filelock.Timeout:
                raise LockTimeoutError(path) from None
        yield
