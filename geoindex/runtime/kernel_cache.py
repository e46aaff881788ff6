"""The on-disk cache of compiled kernels.

numba's own cache is keyed on one source file, so it misses edits to callees and constants in other
modules, and it raises if the disk is full or an entry is corrupt.
"""

import pickle
import re
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import serialize
from numba.core.caching import FunctionCache
from xxhash import xxh3_64_hexdigest, xxh3_128_digest

_PACKAGE_PARENT = Path(__file__).parents[2]
_IMPORT_PATTERN = re.compile(rb"\n *(?:from|import) (geoindex[\w.]*)(?: import (\([^)]*|.*))?")
_CHECKSUM_SIZE = 16


@cache
def _find_module_file(module_name: str) -> Path | None:
    stem = _PACKAGE_PARENT.joinpath(*module_name.split("."))
    return next(filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py")), None)


@cache
def _scan_source_file(path: Path) -> tuple[bytes, set[Path]]:
    """Return the digest of the file at `path` and the files of the geoindex modules that it imports."""
    source, imported = path.read_bytes(), set()
    for module_name, members in _IMPORT_PATTERN.findall(b"\n" + source):
        imported.add(module_file := _find_module_file(module_name.decode()))
        if module_file and module_file.name == "__init__.py":
            names = re.findall(r"\w+", members.decode())
            imported.update(_find_module_file(f"{module_name.decode()}.{name}") for name in names)
    return xxh3_128_digest(source), set(filter(None, imported))


@cache
def compute_source_digest(path: Path) -> bytes:
    """Return a digest of the module at `path` and of every geoindex module that it imports, transitively."""
    digests, pending = {}, {path}
    while pending:
        current = pending.pop()
        digests[current], imported = _scan_source_file(current)
        pending |= imported - digests.keys()
    return xxh3_128_digest(b"".join(sorted(digests.values())))


class KernelCache(FunctionCache):
    """One checksummed file per kernel, signature and CPU, in the directory that numba selects.

    The checksum also covers the sources and the compiler version, so a stale entry and a corrupt one are
    both cache misses and are overwritten. tests/runtime/test_jit.py pins the numba internals used here.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._file_prefix = f"{function.__module__}.{function.__name__}"
        # Computed at import: the files may change later, while this process still runs the old code.
        self._stamp = compute_source_digest(Path(function.__code__.co_filename))
        self._stamp += f"{numba.__version__} {llvmlite.__version__}".encode()

    def _get_entry_path(self, signature: Any, codegen: Any) -> Path:
        variant = (signature, codegen.magic_tuple(), sys.implementation.cache_tag, numba.config.BOUNDSCHECK)
        return Path(self.cache_path, f"{self._file_prefix}-{xxh3_64_hexdigest(repr(variant).encode())}.nbc")

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Return the cached compilation result, or None.

        Unlike numba's method, this does not load the compiler's registries, which import scipy.linalg and
        take longer than a small query. Only compilation needs them, and it loads them itself.
        """
        try:
            entry = self._get_entry_path(signature, target_context.codegen()).read_bytes()
        except OSError:
            return None
        checksum, payload = entry[:_CHECKSUM_SIZE], entry[_CHECKSUM_SIZE:]
        if checksum != xxh3_128_digest(self._stamp + payload):
            return None
        return self._impl.rebuild(target_context, pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        """Write a compilation result atomically. If that fails, the next process compiles it again."""
        if not self._impl.check_cachable(result):
            return
        payload = serialize.dumps(self._impl.reduce(result))
        path = self._get_entry_path(signature, result.codegen)
        temporary_path = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
        try:
            temporary_path.write_bytes(xxh3_128_digest(self._stamp + payload) + payload)
            temporary_path.replace(path)
        except OSError:
            with suppress(OSError):
                temporary_path.unlink()
