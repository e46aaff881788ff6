"""Classify an input file as reads, a sourmash sketch, an encoded sample or an abundance table."""

import re
import zipfile
from collections.abc import Hashable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Literal

from geoindex.errors import GeoindexError
from geoindex.samples.suffixes import (
    ENCODED_SUFFIX,
    READS_SUFFIX,
    SIGNATURE_SUFFIX,
    SOURMASH_SUFFIXES,
    TABLE_SUFFIX,
)

type FileKind = Literal["reads", "sketch", "encoded", "table"]

HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
ZIP_MAGIC = b"PK\x03\x04"
_BIOM_ATTRIBUTE = b"format-url"
_HEAD_BYTES = 1 << 14
_READS_START = re.compile(rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*[@><]")
"""FASTQ, FASTA or an HTML error page: the read parser handles or describes these."""
_DELIMITED_NUMBER = re.compile(rb'[\t,;] *"?\d')


def get_file_state(path: Path) -> Hashable:
    """Return a value that changes whenever the file is replaced or written, or None if it is absent."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def detect_file_kind(path: Path) -> FileKind:
    """Use the suffix where it is decisive, and otherwise the first bytes. A stream is never opened."""
    name = path.name.lower()
    if READS_SUFFIX.search(name):
        return "reads"
    if name.endswith(SOURMASH_SUFFIXES):
        return "sketch"
    if path.is_file() and str(path) != "-":
        return _detect_content_kind(path, get_file_state(path))
    if name.endswith(ENCODED_SUFFIX):
        return "encoded"
    return "table" if TABLE_SUFFIX.search(name) else "reads"


@lru_cache(maxsize=4096)
def _detect_content_kind(path: Path, file_state: Hashable) -> FileKind:
    """`file_state` is only part of the cache key."""
    from geoindex.reads.stream import DECOMPRESSION_ERRORS, open_bytes

    head = b""
    # The parser that the suffix selects reports any error.
    with suppress(GeoindexError, *DECOMPRESSION_ERRORS), open_bytes(path) as stream:
        head = stream.read(_HEAD_BYTES)
    if path.suffix.lower() == ENCODED_SUFFIX:
        return "table" if head.startswith(HDF5_MAGIC) and _BIOM_ATTRIBUTE in head else "encoded"
    if _READS_START.match(head):
        return "reads"
    if TABLE_SUFFIX.search(path.name) or head.lstrip().startswith((HDF5_MAGIC, b"{")):
        return "table"
    if head.startswith(ZIP_MAGIC):
        return "table" if path.suffix.lower() == ".xlsx" else "reads"
    is_text = b"\0\0" not in head and b"\x01" not in head
    has_columns = b"\t" in head or _DELIMITED_NUMBER.search(head.replace(b"\0", b""))
    return "table" if is_text and has_columns else "reads"


def list_signature_members(archive: zipfile.ZipFile) -> list[str]:
    """Return the members of a zip archive that are sourmash signatures."""
    names = (member.filename for member in archive.infolist() if not member.is_dir())
    return [name for name in names if SIGNATURE_SUFFIX in Path(name).name and not name.startswith("__MACOSX")]
