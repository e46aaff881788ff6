"""Arrays that stay on disk and are read a slice at a time."""

import mmap
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

SLICE_BYTES = 1 << 25


def _read_items(descriptor: int, offset: int, dtype: np.dtype[Any], items: range) -> NDArray[Any]:
    array = np.empty(len(items), dtype)
    remaining, position = array.view(np.uint8), offset + items.start * dtype.itemsize
    while len(remaining):
        count = os.preadv(descriptor, [remaining.data], position)
        if not count:
            raise OSError("a stored array is truncated")
        remaining, position = remaining[count:], position + count
    return array


@dataclass(frozen=True)
class FileArray:
    """`length` items at byte `offset` of a file. It holds no file descriptor, so thousands may exist."""

    path: Path
    offset: int
    dtype: np.dtype[Any]
    length: int
    mapping: mmap.mmap | None = None
    """The whole file, which is read in place of `path` once that has been deleted."""

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, items: slice) -> NDArray[Any]:
        try:
            with self.path.open("rb", buffering=0) as file:
                return _read_items(file.fileno(), self.offset, self.dtype, range(self.length)[items])
        except FileNotFoundError:
            if self.mapping is None:
                raise
            return np.frombuffer(self.mapping, self.dtype, self.length, self.offset)[items].copy()


class TempFileArray:
    """An appendable array in an unlinked temporary file, which is freed with the object or the process."""

    def __init__(self, dtype: DTypeLike, directory: Path | None) -> None:
        self.dtype = np.dtype(dtype)
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        self._length = 0

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.raw.close()

    def append(self, values: NDArray[Any]) -> None:
        self._file.write(np.ascontiguousarray(values, self.dtype).data)
        self._file.flush()
        self._length += len(values)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, items: slice) -> NDArray[Any]:
        return _read_items(self._file.fileno(), 0, self.dtype, range(self._length)[items])

    def map_into_memory(self) -> NDArray[Any]:
        """Return the array, read-only. `get_unmapped_column` leads from it back to this object."""
        if not self._length:
            return make_readonly_view(self[:])
        mapping = _TempFileMapping(self._file, self.dtype, "r")
        mapping.source = self
        return np.asarray(mapping)


class _TempFileMapping(np.memmap):
    source: TempFileArray


type Column = NDArray[Any] | FileArray | TempFileArray
"""A one-dimensional array, in memory or on disk."""


def get_unmapped_column(array: NDArray[Any]) -> Column:
    """Return the TempFileArray of which `array` is the whole mapping, or else `array`.

    Reading the file in slices, unlike reading the mapping, adds nothing to the resident memory.
    """
    base: Any = array
    while isinstance(base, np.ndarray) and not hasattr(base, "source"):
        base = base.base
    is_mapped = isinstance(base, _TempFileMapping) and array.flags.c_contiguous
    return base.source if is_mapped and (array.dtype, array.size) == (base.dtype, base.size) else array


def iterate_slices(column: Column) -> Iterator[NDArray[Any]]:
    step = SLICE_BYTES // column.dtype.itemsize
    return (column[start : start + step] for start in range(0, len(column), step))


def make_readonly_view(array: NDArray[Any]) -> NDArray[Any]:
    """Return a read-only view, so that a kernel that also takes mapped arrays is compiled only once."""
    view = array.view()
    view.flags.writeable = False
    return view
