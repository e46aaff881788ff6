"""Classify an input file as reads, a sourmash sketch, an encoded sample or an abundance table."""

import re
import threading
import zipfile
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Literal

from cachetools import LRUCache, cached

from geoindex.errors import GeoindexError
from geoindex.samples.suffixes import (
    ENCODED_SUFFIX,
    READS_SUFFIX,
    SIGNATURE_SUFFIX,
    SOURMASH_SUFFIXES,
    TABLE_SUFFIX,
)

type FileKind = Literal["reads", "sketch", "encoded", "table"]

MAX_CACHE_BYTES = 512 << 20
FRAME_PATH = Path("<data frame>")
"""Stands for the file of a table that is in memory."""
HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
ZIP_MAGIC = b"PK\x03\x04"
WORKBOOK_MAGIC = (ZIP_MAGIC, b"\xd0\xcf\x11\xe0")
_BIOM_ATTRIBUTE = b"format-url"
_HEAD_BYTES = 1 << 14
_MIN_ENTRY_BYTES = 1 << 16
_READS_START = re.compile(rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*[@><]")
"""FASTQ, FASTA or an HTML error page: the read parser handles or describes these."""
_DELIMITED_NUMBER = re.compile(rb'\t|[,;] ?"?\d|" \d|( \d[\d.]{0,20}){2}[ \r\n]')


def get_file_state(path: Path) -> Hashable:
    """Return a value that changes whenever the file is replaced or written, or None if it is absent."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def cache_by_file_state[Content](
    parse_file: Callable[[Path], Content], count_bytes: Callable[[Content], int] = lambda content: 0
) -> Callable[[Path], Content]:
    """Wrap `parse_file` to run once for each state of a file, also across threads. Errors are cached too."""

    def get_entry_size(entry: Content | GeoindexError) -> int:
        byte_count = 0 if isinstance(entry, GeoindexError) else count_bytes(entry)
        return min(max(byte_count, _MIN_ENTRY_BYTES), MAX_CACHE_BYTES)  # the latest file is kept at any size

    @cached(
        LRUCache(MAX_CACHE_BYTES, get_entry_size),
        lambda path: (path, get_file_state(path)),
        condition=threading.Condition(),
    )
    def load_entry(path: Path) -> Content | GeoindexError:
        try:
            return parse_file(path)
        except GeoindexError as error:
            return GeoindexError(str(error))  # without the traceback, which references the parser's buffers

    @wraps(parse_file)
    def load_file(path: Path) -> Content:
        if isinstance(entry := load_entry(path), GeoindexError):
            raise GeoindexError(str(entry))
        return entry

    return load_file


def detect_file_kind(path: Path) -> FileKind:
    """Use the suffix where it is decisive, and otherwise the first bytes. A stream is never opened."""
    name = path.name.lower()
    if READS_SUFFIX.search(name):
        return "reads"
    if name.endswith(SOURMASH_SUFFIXES):
        return "sketch"
    if TABLE_SUFFIX.search(name) or path == FRAME_PATH:
        return "table"
    if path.is_file() and str(path) != "-":
        return _detect_content_kind(path)
    return "encoded" if name.endswith(ENCODED_SUFFIX) else "reads"


@cache_by_file_state
def _detect_content_kind(path: Path) -> FileKind:
    from geoindex.reads.stream import DECOMPRESSION_ERRORS, open_bytes

    head = b""
    # The parser that the suffix selects reports any error.
    with suppress(GeoindexError, *DECOMPRESSION_ERRORS), open_bytes(path) as stream:
        head = stream.read(_HEAD_BYTES)
    if path.suffix.lower() == ENCODED_SUFFIX:
        return "table" if head.startswith(HDF5_MAGIC) and _BIOM_ATTRIBUTE in head else "encoded"
    if _READS_START.match(head):
        return "reads"
    if head.lstrip().startswith((HDF5_MAGIC, b"{")):
        return "table"
    if head.startswith(WORKBOOK_MAGIC):
        return "table" if path.suffix.lower() in (".xlsx", ".xls", ".ods") else "reads"
    is_text = b"\0\0" not in head and b"\x01" not in head
    # The header of a wide table may fill `head`.
    has_columns = (
        _DELIMITED_NUMBER.search(head.replace(b"\0", b"")) or head.count(b",") + head.count(b'" "') > 99
    )
    return "table" if is_text and has_columns else "reads"


def list_signature_members(archive: zipfile.ZipFile) -> list[str]:
    """Return the members of a zip archive that are sourmash signatures."""
    names = (member.filename for member in archive.infolist() if not member.is_dir())
    return [name for name in names if SIGNATURE_SUFFIX in Path(name).name and not name.startswith("__MACOSX")]
