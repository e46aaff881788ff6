"""A sample's files as batches of single reads or of pairs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from geoindex.errors import GeoindexError
from geoindex.reads.mates import compare_read_names, is_interleaved
from geoindex.reads.records import CHUNK_SIZE, MAX_READ_LENGTH, ReadFormatError, RecordFile, Records
from geoindex.reads.sources import Lane, Source
from geoindex.runtime.formatting import format_count
from geoindex.runtime.threads import read_ahead

_HEAD_READ_COUNT = 256


@dataclass(frozen=True)
class Batch:
    """Single reads, or pairs row by row."""

    first: Records
    second: Records | None = None
    has_long_reads: bool = False
    """True if the file is from a long-read instrument, whatever the lengths in this batch."""


class SampleReader:
    """Iterate once for a sample's batches.

    A truncated or corrupt file raises ReadFormatError or, with `salvage`, adds a message to `damage`.
    `detect_long_reads` is given the first reads of each file of single reads, for `Batch.has_long_reads`.
    """

    def __init__(
        self,
        lanes: Sequence[Lane],
        salvage: bool = False,
        threads: int = 1,
        chunk_size: int = CHUNK_SIZE,
        detect_long_reads: Callable[[Records], bool] = lambda head: False,
    ) -> None:
        self._detect_long_reads = detect_long_reads
        self._lanes, self._salvage, self._threads, self._chunk_size = lanes, salvage, threads, chunk_size
        self.sources: list[Source] = []
        self.damage: list[str] = []

    def __iter__(self) -> Iterator[Batch]:
        for lane in self._lanes:
            files = [RecordFile(path, self._chunk_size) for path in lane]
            # One program may be writing both mates' pipes, and blocks unless both are being read.
            is_concurrent = self._threads > 1 or not all(path.is_file() for path in lane)
            streams = [read_ahead(iter(file)) if is_concurrent else iter(file) for file in files]
            batches = (
                _read_two_files(files, streams)
                if len(lane) == 2
                else _read_one_file(files[0], streams[0], self._detect_long_reads)
            )
            fragment_count, noun, is_valid = 0, "", True
            try:
                for batch in batches:
                    fragment_count += len(batch.first)
                    noun = "complete read" if batch.second is None else "complete pair"
                    yield batch
            except ReadFormatError as error:
                if not fragment_count:
                    raise
                kept = format_count(fragment_count, noun)
                if not self._salvage:
                    advice = f"Copy it again, or pass --salvage to use the {kept} before that."
                    raise ReadFormatError(f"{error} {advice}") from error
                self.damage.append(f"{error} Kept the {kept} before that.")
                is_valid = False
            self.sources += [Source(file.name, file.checksum if is_valid else None) for file in files]


def _make_paired_batch(first: Records, second: Records, location: str, previous_count: int) -> Batch:
    """Validate the names and lengths of pairs that follow `previous_count` others in `location`."""
    relations = compare_read_names(first, second)
    if not relations.all():
        row = int(relations.argmin())
        raise GeoindexError(
            f"{location}: the names in pair {previous_count + row + 1:,} do not match "
            f"({first.get_name(row)!r} and {second.get_name(row)!r}). Mates must come in the same order."
        )
    lengths = first.lengths + second.lengths
    if lengths.max() > MAX_READ_LENGTH:
        raise GeoindexError(
            f"{location}: pair {previous_count + lengths.argmax() + 1:,} is over the limit of "
            f"{MAX_READ_LENGTH:,} bases."
        )
    return Batch(first, second)


def _read_two_files(files: Sequence[RecordFile], streams: Sequence[Iterator[Records]]) -> Iterator[Batch]:
    location = f"{files[0].name} and {files[1].name}"
    first = second = None
    pair_count = 0
    while True:
        first, second = first or next(streams[0], None), second or next(streams[1], None)
        if not (first and second):
            break
        count = min(len(first), len(second))
        yield _make_paired_batch(first[:count], second[:count], location, pair_count)
        first, second, pair_count = first[count:], second[count:], pair_count + count
    if first or second:
        longer, shorter = files if first else files[::-1]
        raise ReadFormatError(
            f"{shorter.name} ends after {format_count(pair_count, 'record')}, but {longer.name} has more."
        )
    if pair_count and files[0].checksum == files[1].checksum:
        raise GeoindexError(f"{location} hold the same reads, so they are not R1 and R2.")


def _read_one_file(
    file: RecordFile, stream: Iterator[Records], detect_long_reads: Callable[[Records], bool]
) -> Iterator[Batch]:
    head, stream = _peek_head(stream)
    if head is None or not is_interleaved(head):
        has_long_reads = head is not None and detect_long_reads(head)
        del head
        yield from (Batch(records, None, has_long_reads) for records in stream)
        return
    location, pair_count, unpaired = f"{file.name} starts as interleaved pairs", 0, None
    for records in stream:
        records = unpaired + records if unpaired else records
        count = len(records) // 2
        if count:
            yield _make_paired_batch(records[: 2 * count : 2], records[1::2], location, pair_count)
        unpaired, pair_count = records[2 * count :], pair_count + count
    if unpaired:
        raise ReadFormatError(
            f"{file.name} holds interleaved pairs, but record {2 * pair_count + 1:,} has no mate."
        )


def _peek_head(stream: Iterator[Records]) -> tuple[Records | None, Iterator[Records]]:
    """Return the first records, whose number does not depend on batches, and all of `stream`."""
    head, batches = None, []
    try:
        for records in stream:
            head = head + records if head else records
            batches.append(records)
            if len(head) >= _HEAD_READ_COUNT or head.base_count > MAX_READ_LENGTH:
                break
    except ReadFormatError as error:
        stream = _raise_on_iteration(error)
    if head:
        head = head[: min(int(head.lengths.cumsum().searchsorted(MAX_READ_LENGTH)) + 1, _HEAD_READ_COUNT)]
    return head, chain(batches, stream)


def _raise_on_iteration(error: Exception) -> Iterator[Records]:
    yield from ()
    raise error
