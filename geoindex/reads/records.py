"""One FASTQ or FASTA file as batches of records, in bounded memory."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass, replace
from io import BufferedReader
from pathlib import Path

import numpy as np
from xxhash import xxh3_128

from geoindex.errors import GeoindexError
from geoindex.reads import split
from geoindex.reads.foreign_formats import WHITESPACE, detect_foreign_format
from geoindex.reads.qualities import QualityNormalizer
from geoindex.reads.sources import format_source_name
from geoindex.reads.split import END, NAME_END, NAME_START, PADDING, START
from geoindex.reads.stream import BLOCK_SIZE, DECOMPRESSION_ERRORS, open_bytes
from geoindex.runtime.arrays import Bytes, Ints

CHUNK_SIZE = 1 << 21
"""The bytes of text in a batch, unless one record needs more."""
MAX_READ_LENGTH = 10_000_000
"""The most bases in a read or a pair. Encoding takes about 30 bytes for each."""

_MAX_TEXT_BYTES_PER_BASE = 3
_MAX_BATCH_RECORDS = 1 << 14
_HEAD_SIZE = 512
_AMINO_ACIDS = b"EFIJLOPQZefijlopqz*"


class ReadFormatError(GeoindexError):
    """A file is invalid from some record on. All complete records before it have been yielded."""


@dataclass(frozen=True)
class Records:
    """Reads in flat buffers that have PADDING at both ends. `spans` has shape (n_reads, 4).

    `qualities` is parallel to `bases` and in Phred+33, or is empty for FASTA.
    """

    bases: Bytes
    qualities: Bytes
    names: Bytes
    spans: Ints

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, rows: slice) -> Records:
        return replace(self, spans=np.ascontiguousarray(self.spans[rows]))

    def __add__(self, other: Records) -> Records:
        start, name_start = self.spans[0, [START, NAME_START]] - PADDING
        origin = np.array([start, start, name_start, name_start])
        sizes = np.repeat([len(self.bases), len(self.names)], 2)
        return Records(
            np.concatenate([self.bases[start:], other.bases]),
            np.concatenate([self.qualities[start:], other.qualities]),
            np.concatenate([self.names[name_start:], other.names]),
            np.concatenate([self.spans, other.spans + sizes]) - origin,
        )

    @property
    def lengths(self) -> Ints:
        return self.spans[:, END] - self.spans[:, START]

    @property
    def base_count(self) -> int:
        return int(self.lengths.sum())

    @property
    def ambiguous_count(self) -> int:
        counts_before = np.searchsorted(np.flatnonzero(self.bases == split.N), self.spans[:, [START, END]])
        return int(np.diff(counts_before).sum())

    def get_name(self, row: int) -> str:
        name = self.names[self.spans[row, NAME_START] : self.spans[row, NAME_END]]
        return name[:100].tobytes().decode(errors="replace")


class _TextBuffer:
    """A sliding window over the decompressed text of a file. A newline is appended to the file."""

    def __init__(
        self,
    ) -> None:
        self._buffer = np.empty(0, np.uint8)
        self._start = self._end = 0
        self.checksum = xxh3_128()
        self.is_exhausted = False
        self.error: Exception | None = None

    def __len__(self) -> int:
        return self._end - self._start

    @property
    def text(self) -> Bytes:
        """The unconsumed text, followed by at least PADDING bytes."""
        return self._buffer[self._start :]

    def consume(self, size: int) -> None:
        self._start += size

    def fill(self, stream: BufferedReader, size: int) -> None:
        """Read `stream` until `size` bytes are unconsumed or the file ends."""
        if len(self) >= size or self.is_exhausted:
            return
        unconsumed, capacity = self.text[: len(self)], size + BLOCK_SIZE + PADDING
        if len(self._buffer) < capacity:
            self._buffer = np.empty(capacity, np.uint8)
        self._start, self._end = 0, len(unconsumed)
        self._buffer[: self._end] = unconsumed
        while self._end < size and not self.is_exhausted:
            free = self._buffer.data[self._end : self._end + BLOCK_SIZE]
            try:
                count = stream.readinto1(free)
            except DECOMPRESSION_ERRORS as error:
                count, self.error = 0, error
            self.checksum.update(free[:count])
            if not count:
                free[0], count, self.is_exhausted = split.NEWLINE, 1, True
            self._end += count


class RecordFile:
    """Iterate once for a file's records. `checksum` then covers its decompressed bytes.

    With `split_overlap`, a FASTA record of any length is accepted: it is yielded in pieces that overlap by
    that many bases.
    """

    def __init__(self, path: Path, chunk_size: int = CHUNK_SIZE, split_overlap: int | None = None) -> None:
        self._path, self.name = path, format_source_name(path)
        self._chunk_size, self._split_overlap = chunk_size, split_overlap
        self._buffer = _TextBuffer()
        self._qualities = QualityNormalizer()
        self._record_count = 0

    @property
    def checksum(self) -> str:
        return self._buffer.checksum.hexdigest()

    def __iter__(self) -> Iterator[Records]:
        with open_bytes(self._path) as stream:
            yield from self._read_batches(stream)

    def _read_batches(self, stream: BufferedReader) -> Iterator[Records]:
        buffer, window_size = self._buffer, self._chunk_size
        is_fastq = self._detect_fastq(stream)
        while len(buffer) or not buffer.is_exhausted:
            buffer.fill(stream, window_size)
            size = min(window_size, len(buffer))
            is_last = buffer.is_exhausted and size == len(buffer)
            # A window that has grown for one long record must not take in others.
            max_records = _MAX_BATCH_RECORDS if window_size == self._chunk_size else 1
            batch, consumed, message = self._split_text(
                size, is_fastq, is_last and not buffer.error, max_records
            )
            self._record_count += len(batch)
            if not (consumed or message or is_last or is_fastq) and self._split_overlap is not None:
                batch, consumed, message = self._split_piece(size, self._split_overlap)
            if len(batch):
                yield batch
            if message:
                raise ReadFormatError(f"{self.name} {message}")
            if not consumed and is_last:
                break
            buffer.consume(consumed)
            window_size = self._chunk_size if consumed else self._grow_window(window_size)
        if buffer.error:
            state = "truncated" if isinstance(buffer.error, EOFError) else "corrupt"
            raise ReadFormatError(
                f"{self.name} is {state} in record {self._record_count + 1:,} ({buffer.error})."
            )

    def _detect_fastq(self, stream: BufferedReader) -> bool:
        """Return True for FASTQ and False for FASTA, and reject other formats."""
        self._buffer.fill(stream, max(_HEAD_SIZE, min(self._chunk_size, BLOCK_SIZE)))
        head = self._buffer.text[: min(len(self._buffer), BLOCK_SIZE)].tobytes()
        if head.startswith(BOM_UTF8):
            head = head.removeprefix(BOM_UTF8)
            self._buffer.consume(len(BOM_UTF8))
        # The appended newline would hide lines that end in a bare carriage return.
        if description := detect_foreign_format(head.removesuffix(b"\n")):
            raise GeoindexError(f"{self.name} {description}")
        return not head.lstrip(WHITESPACE).startswith(b">")

    def _grow_window(self, window_size: int) -> int:
        max_size = _MAX_TEXT_BYTES_PER_BASE * MAX_READ_LENGTH
        if window_size >= max_size:
            raise self._make_length_error()
        return min(2 * window_size, max_size)

    def _make_length_error(self) -> GeoindexError:
        return GeoindexError(
            f"{self.name}: record {self._record_count + 1:,} is over the limit of {MAX_READ_LENGTH:,} bases "
            "for a read. Split it, for example with `seqkit sliding`."
        )

    def _split_piece(self, size: int, overlap: int) -> tuple[Records, int, str | None]:
        """Split off the buffered part of a FASTA record, and overwrite its end with the next header."""
        piece, _, message = self._split_text(size, False, True, 1)
        if message:
            return piece, 0, message
        text, end = self._buffer.text, piece.spans[0, END]
        if piece.base_count <= overlap:
            return piece[:0], 0, None
        next_start = b">%b\n%b" % (piece.get_name(0).encode(), piece.bases[end - overlap : end].tobytes())
        next_start += b"\n" * (int(text[size - 1]) == split.NEWLINE)
        if len(next_start) >= size:
            return piece[:0], 0, None
        text.data[size - len(next_start) : size] = next_start
        return piece, size - len(next_start), None

    def _split_text(
        self, size: int, is_fastq: bool, is_final: bool, max_records: int
    ) -> tuple[Records, int, str | None]:
        """Return the valid records in the next `size` bytes, the bytes consumed, and any error message."""
        text, capacity = self._buffer.text, size + 2 * PADDING
        bases, qualities, names = (
            np.empty(length, np.uint8) for length in (capacity, capacity * is_fastq, capacity)
        )
        spans = np.empty((max_records, 4), np.int64)
        split_records = split.split_fastq if is_fastq else split.split_fasta
        count, consumed, error_code, length, score_count = split_records(
            text, size, is_final, bases, qualities, names, spans
        )
        _, end, _, name_end = spans[count - 1].tolist() if count else [PADDING] * 4
        if end - PADDING > MAX_READ_LENGTH:
            raise self._make_length_error()
        batch = Records(
            bases[: end + PADDING], qualities[: end + PADDING], names[: name_end + PADDING], spans[:count]
        )
        base_index = PADDING + split.normalize_bases(bases[PADDING:end])
        quality_index = self._qualities.normalize_batch(qualities[PADDING:base_index])
        index = base_index if quality_index is None else PADDING + quality_index
        if index < end:
            count = int(np.searchsorted(batch.spans[:, END], index, side="right"))
            location = f"in record {self._record_count + count + 1:,} ({batch.get_name(count)})"
            if index < base_index:
                message = f"has the illegal quality character {chr(qualities[index])!a} {location}."
            else:
                message = _describe_illegal_base(bases[index:end], location)
            return batch[:count], consumed, message
        if not error_code:
            return batch, consumed, None
        record = f"record {self._record_count + count + 1:,}"
        found = repr(text[consumed : min(consumed + 20, size)].tobytes())[1:]
        messages = {
            split.MISSING_HEADER: f"is corrupt in {record}: expected a header (@), found {found}.",
            split.MISSING_SEPARATOR: f"is corrupt in {record}: expected a + line, found a header.",
            split.LENGTH_MISMATCH: f"has {length:,} bases but {score_count:,} quality characters "
            f"in {record}.",
            split.TRUNCATED: f"ends inside {record}.",
        }
        return batch, consumed, messages[error_code]


def _describe_illegal_base(letters: Bytes, location: str) -> str:
    """Describe the illegal base with which `letters` starts."""
    if np.isin(letters[:200], list(_AMINO_ACIDS)).mean() > 0.15:
        return f"seems to be protein, not DNA or RNA: it has {chr(letters[0])!a} {location}."
    return f"has the illegal base {chr(letters[0])!a} {location}."
