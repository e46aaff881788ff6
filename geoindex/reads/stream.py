"""The decompressed bytes of a file or a stream. The content, not the file name, selects the format."""

import bz2
import lzma
import os
import re
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from io import BufferedReader, RawIOBase
from pathlib import Path
from typing import Any, BinaryIO

from isal import igzip_lib

from geoindex.errors import GeoindexError
from geoindex.reads.sources import STDIN, format_source_name

BLOCK_SIZE = 1 << 18
"""The most bytes that are read or decompressed at a time."""

_HEADER_SIZE = 16
_BGZF_HEADER = re.compile(rb"\x1f\x8b\x08\x04.{8}BC\x02\x00", re.DOTALL)


class CorruptStreamError(Exception):
    """Compressed data is invalid."""


DECOMPRESSION_ERRORS: tuple[Any, ...] = (
    EOFError,
    OSError,
    CorruptStreamError,
    igzip_lib.IsalError,
    lzma.LZMAError,
    zstd.ZstdError,
)
"""EOFError means that the input is truncated."""


@dataclass(frozen=True)
class Compression:
    magic: re.Pattern[bytes]
    make_decompressor: Callable[[], Any]
    allows_padding: bool = False
    """Whether null bytes may follow a stream."""


_COMPRESSIONS = (
    Compression(re.compile(rb"\x1f\x8b"), partial(igzip_lib.IgzipDecompressor, igzip_lib.DECOMP_GZIP), True),
    Compression(re.compile(rb"BZh"), bz2.BZ2Decompressor),
    Compression(re.compile(rb"\xfd7zXZ"), partial(lzma.LZMADecompressor, lzma.FORMAT_XZ), True),
    # A data frame, or a skippable frame with any of its 16 magic numbers.
    Compression(re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"), zstd.ZstdDecompressor),
)


def detect_compression(header: bytes) -> Compression | None:
    return next((codec for codec in _COMPRESSIONS if codec.magic.match(header)), None)


def _read_stream_start(file: BinaryIO, data: bytes, skip_padding: bool) -> bytes:
    """Extend `data` to at least _HEADER_SIZE bytes, unless `file` ends first."""
    while True:
        data = data.lstrip(b"\0") if skip_padding else data
        if len(data) >= _HEADER_SIZE or not (block := file.read(BLOCK_SIZE)):
            return data
        data += block


def _decompress_streams(file: BinaryIO, bytewise_offset: float = float("inf")) -> Iterator[bytes]:
    """Yield the content of each concatenated stream in `file`, one byte at a time past `bytewise_offset`.

    The libraries' file classes are not used: they ignore a corrupt later stream, reject xz stream padding,
    and do not check for BGZF's end-of-file block.
    """
    data = _read_stream_start(file, b"", False)
    if not detect_compression(data):
        yield data
        yield from iter(partial(file.read, BLOCK_SIZE), b"")
        return
    offset, is_bgzf_open = 0, False
    while data or is_bgzf_open:
        is_bgzf = bool(_BGZF_HEADER.match(data))
        if is_bgzf_open and not is_bgzf:
            raise EOFError("the BGZF end-of-file block is missing")
        if not (compression := detect_compression(data)):
            raise CorruptStreamError("a compressed stream is followed by other data")
        decompressor, stream_offset = compression.make_decompressor(), offset
        while not decompressor.eof:
            is_exhausted = not data and decompressor.needs_input and not (data := file.read(BLOCK_SIZE))
            block = decompressor.decompress(data, int(max(min(BLOCK_SIZE, bytewise_offset - offset), 1)))
            if is_exhausted and not block and not decompressor.eof:
                raise EOFError("the compressed stream has no end marker")
            data, offset = b"", offset + len(block)
            yield block
        is_bgzf_open = is_bgzf and offset > stream_offset  # the end-of-file block is an empty one
        data = _read_stream_start(file, decompressor.unused_data, compression.allows_padding)


def _recover_block(file: BinaryIO, offset: int) -> bytes:
    """Return the valid output past `offset` that a decompressor discarded when it raised an error."""
    recovered, position = bytearray(), 0
    with suppress(*DECOMPRESSION_ERRORS):
        file.seek(0)
        for block in _decompress_streams(file, offset):
            recovered += block[max(offset - position, 0) :]
            position += len(block)
            if len(recovered) >= BLOCK_SIZE:
                break
    return bytes(recovered[:BLOCK_SIZE])


def _open_source(path: Path) -> BinaryIO:
    try:
        return os.fdopen(os.dup(0), "rb") if path == STDIN else path.open("rb")
    except OSError as error:
        raise GeoindexError(f"{format_source_name(path)} cannot be read: {error.strerror}.") from error


def _read_blocks(file: BinaryIO, can_reread: bool) -> Iterator[bytes]:
    offset = 0
    try:
        for block in _decompress_streams(file):
            offset += len(block)
            yield block
    except DECOMPRESSION_ERRORS as error:
        if can_reread and not isinstance(error, EOFError):
            yield _recover_block(file, offset)
        raise


class _BlockReader(RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._unread = filter(None, blocks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        unread = self._unread or memoryview(next(self._blocks, b""))
        size = min(len(buffer), len(unread))
        buffer[:size], self._unread = unread[:size], unread[size:]
        return size


@contextmanager
def open_bytes(path: Path) -> Iterator[BufferedReader]:
    """Open `path` once, for its decompressed content.

    Reading raises one of DECOMPRESSION_ERRORS after all the content that precedes the error.
    """
    with _open_source(path) as file:
        yield BufferedReader(
            _BlockReader(_read_blocks(file, path != STDIN and file.seekable())), BLOCK_SIZE // 2
        )
