"""HDF5 files of named arrays, written with h5py and read by byte offset. See docs/format.md."""

import json
import math
import mmap
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from io import BytesIO, FileIO
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128, xxh3_128_hexdigest

from geoindex.errors import GeoindexError
from geoindex.runtime.disk_arrays import Column, FileArray, iterate_slices, make_readonly_view
from geoindex.store.files import HEADER_MAGIC, CorruptFileError, atomic_write, compute_file_checksum
from geoindex.store.layout import FORMAT, check_format

USER_BLOCK_SIZE = 512
"""HDF5 leaves this many bytes at the start of a file to the application."""
METADATA_ATTRIBUTE = "about"
_HEADER = re.compile(re.escape(HEADER_MAGIC) + rb"([0-9a-f]{32})(?: (\d+) ([0-9a-f]{32}))?\0*")
"""The checksum of the rest of the file. Since format 2, also the size and checksum of the directory."""


class Dataset(NamedTuple):
    """An entry of the directory, stored as a JSON array. `offset` and `size` are in bytes."""

    offset: int
    size: int
    dtype: str
    shape: tuple[int, ...]
    checksum: str | None = None
    is_compressed: bool = False
    is_shuffled: bool = False


def _read_hdf5_structure(raw: Any) -> tuple[dict[str, Any], dict[str, Dataset]]:
    """Return the metadata and the datasets of a format 1 file, which has no directory."""
    import h5py

    # HDF5 refuses to open a path that the process has open with other flags, but accepts a file object.
    with h5py.File(raw, "r") as file:
        datasets = {
            name: Dataset(dataset.id.get_offset() or 0, dataset.nbytes, dataset.dtype.str, dataset.shape)
            for name, dataset in file.items()
        }
        return json.loads(file.attrs[METADATA_ATTRIBUTE]), datasets


def _open_binary(path: Path, mapping: mmap.mmap | None) -> BinaryIO:
    try:
        return path.open("rb", buffering=0)
    except FileNotFoundError:
        if mapping is None:
            raise
        return BytesIO(mapping)


def _compute_checksum(path: Path, mapping: mmap.mmap | None, start: int, stop: int | None = None) -> str:
    try:
        return compute_file_checksum(path, start, stop)
    except FileNotFoundError:
        if mapping is None:
            raise
        return xxh3_128_hexdigest(memoryview(mapping)[start:stop])


@dataclass(frozen=True)
class ArrayFile:
    """The location of each array in a file. It holds no file descriptor, and needs no HDF5 call."""

    path: Path
    metadata: Mapping[str, Any]
    datasets: Mapping[str, Dataset]
    _mapping: mmap.mmap | None = None
    _unverified: set[str] = field(default_factory=set)

    @classmethod
    def open(cls, path: Path, lazy: bool = False, mapping: mmap.mmap | None = None) -> ArrayFile:
        """Verify the whole file, or if `lazy`, each dataset when it is first read.

        `mapping`, from `map_file`, is read in place of `path` once that has been deleted.
        """
        with _open_binary(path, mapping) as file:
            header = _HEADER.fullmatch(file.read(USER_BLOCK_SIZE))
            if not header:
                raise GeoindexError(f"{path} is damaged, or was not written by geoindex.")
            file.seek(max(file.seek(0, os.SEEK_END) - int(header[2] or 0), 0))
            directory = file.read()
            lazy = lazy and header[3] is not None
            if (header[3] and header[3].decode() != xxh3_128_hexdigest(directory)) or (
                not lazy and header[1].decode() != _compute_checksum(path, mapping, USER_BLOCK_SIZE)
            ):
                raise CorruptFileError(path, "its checksum does not match")
            if header[3]:
                metadata, entries = json.loads(directory)
                datasets = {name: Dataset(*entry) for name, entry in entries.items()}
            else:
                metadata, datasets = _read_hdf5_structure(file)
        check_format(path, metadata["format"])
        return cls(path, metadata, datasets, mapping, set(datasets if lazy else ()))

    def _check_dataset(self, name: str, checksum: str) -> None:
        if checksum != self.datasets[name].checksum:
            raise CorruptFileError(self.path, f"the checksum of {name} does not match")
        self._unverified.discard(name)

    def get_column(self, name: str) -> FileArray:
        """Return an uncompressed dataset, flattened, for reading in slices."""
        offset, size, dtype, shape, *_ = self.datasets[name]
        if name in self._unverified:
            self._check_dataset(name, _compute_checksum(self.path, self._mapping, offset, offset + size))
        return FileArray(self.path, offset, np.dtype(dtype), math.prod(shape), self._mapping)

    def read(self, name: str) -> NDArray[Any]:
        dataset = self.datasets[name]
        data = FileArray(self.path, dataset.offset, np.dtype(np.uint8), dataset.size, self._mapping)[:]
        if name in self._unverified:
            self._check_dataset(name, xxh3_128_hexdigest(data.data))
        if dataset.is_compressed:
            from isal import isal_zlib

            item_size = np.dtype(dataset.dtype).itemsize
            inflated = isal_zlib.decompress(data.data, bufsize=math.prod(dataset.shape) * item_size)
            data = (
                np.frombuffer(inflated, np.uint8)
                .reshape(item_size if dataset.is_shuffled else 1, -1)
                .T.flatten()
            )
        return data.view(dataset.dtype).reshape(dataset.shape)

    def map_into_memory(self) -> dict[str, NDArray[Any]]:
        """Return every array, read-only and mapped unless compressed. They outlive the file."""
        buffer = np.memmap(self.path, np.uint8, "r")
        return {
            name: make_readonly_view(
                self.read(name)
                if dataset.is_compressed
                else np.ndarray(dataset.shape, dataset.dtype, buffer, dataset.offset)
            )
            for name, dataset in self.datasets.items()
        }


_ALIGNMENT_BYTES = 64
_DEFLATE_LEVEL = 1


class _DeferredErrorFileIO(FileIO):
    """Raises a write error only when it is closed. HDF5 ignores some, and cannot recover from others."""

    _error: OSError | None = None

    def write(self, data: Any) -> int:
        remaining = memoryview(data)
        try:
            while remaining and not self._error:
                remaining = remaining[super().write(remaining) :]
        except OSError as error:
            self._error = error
        return len(data)

    def __exit__(self, *exception_info: Any) -> None:
        self.close()
        if self._error:
            raise self._error


def _write_dataset(file: Any, name: str, array: Column, compress: bool) -> Dataset:
    """Uses the low-level API of h5py, which takes a fraction of the time for a small array."""
    from h5py import h5d, h5p, h5s, h5t

    in_memory = np.asarray(array, order="C") if isinstance(array, np.ndarray | np.generic) else None
    shape = (len(array),) if in_memory is None else in_memory.shape
    compress = compress and 0 not in shape
    shuffle = compress and array.dtype.kind in "iu" and array.dtype.itemsize > 1
    properties = h5p.create(h5p.DATASET_CREATE)
    properties.set_obj_track_times(False)
    if compress:
        properties.set_chunk(shape)
        if shuffle:  # groups the high bytes of integers, which vary little
            properties.set_shuffle()
        properties.set_deflate(_DEFLATE_LEVEL)
    space = h5s.create_simple(shape)
    dataset = h5d.create(file.id, name.encode(), h5t.py_create(array.dtype, True), space, properties)
    digest, size = xxh3_128(), 0
    if in_memory is None:
        for piece in iterate_slices(array):
            space.select_hyperslab((size // piece.itemsize,), piece.shape)
            dataset.write(h5s.create_simple(piece.shape), space, piece)
            digest.update(piece.data)
            size += piece.nbytes
    elif in_memory.size:
        data: Any = in_memory.reshape(-1).view(np.uint8).data
        if compress:
            from isal import isal_zlib

            if shuffle:
                data = np.asarray(data).reshape(-1, array.dtype.itemsize).T.tobytes()
            data = isal_zlib.compress(data, _DEFLATE_LEVEL)
            dataset.write_direct_chunk((0,) * len(shape), data)
        else:
            dataset.write(h5s.ALL, h5s.ALL, in_memory)
        digest.update(data)
        size = len(data)
    offset = dataset.get_chunk_info(0).byte_offset if compress else dataset.get_offset() if size else 0
    return Dataset(offset, size, array.dtype.str, shape, digest.hexdigest(), compress, shuffle)


def write_arrays(
    path: Path,
    metadata: Mapping[str, Any],
    arrays: Mapping[str, Column],
    compressed: Collection[str] = (),
    sync: bool = False,
) -> None:
    """Write `arrays` by name, and `metadata` as JSON. Deflate the in-memory arrays in `compressed`.

    A build syncs its files when it becomes current. Any other caller needs `sync`.
    """
    import h5py

    metadata = {"format": FORMAT, **metadata}
    with atomic_write(path, sync) as partial:
        with (
            _DeferredErrorFileIO(partial, "w+") as raw,
            h5py.File(raw, "w", userblock_size=USER_BLOCK_SIZE, alignment_interval=_ALIGNMENT_BYTES) as file,
        ):
            file.attrs[METADATA_ATTRIBUTE] = json.dumps(metadata)
            datasets = {
                name: _write_dataset(file, name, array, name in compressed) for name, array in arrays.items()
            }
        directory = json.dumps([metadata, datasets]).encode()
        with partial.open("r+b") as output:
            output.seek(0, os.SEEK_END)
            output.write(directory)
            output.seek(0)  # also flushes
            checksum = compute_file_checksum(partial, USER_BLOCK_SIZE)
            output.write(
                HEADER_MAGIC + f"{checksum} {len(directory)} {xxh3_128_hexdigest(directory)}".encode()
            )
