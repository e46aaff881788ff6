"""The record splitter against a reference implementation and dnaio, at every buffer boundary."""

import csv
import io
import os
import random
import re
import time
from collections import Counter
from pathlib import Path

import dnaio
import pytest
from hypothesis import given
from hypothesis import strategies as st

import geoindex
from geoindex.errors import GeoindexError
from geoindex.reads import records
from geoindex.reads.batches import SampleReader
from geoindex.reads.records import RecordFile, Records

LETTERS = "ACGTUNRYSWKMBDHVXacgtunryswkmbdhvx.-"
SCORES = "".join(map(chr, range(33, 127)))
Read = tuple[bytes, bytes, bytes]


@pytest.fixture(autouse=True)
def use_small_buffers(monkeypatch):
    """Otherwise format detection would buffer all of a small file."""
    monkeypatch.setattr(records, "_HEAD_SIZE", 8)
    monkeypatch.setattr(records, "_MAX_BATCH_RECORDS", 3)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("parser") / "reads"


def normalize_letters(bases: bytes) -> bytes:
    return re.sub(b"[^ACGT]", b"N", bases.upper().replace(b"U", b"T"))


def list_reads(batch: Records) -> list[Read]:
    return [
        (batch.names[a:b].tobytes(), batch.bases[start:end].tobytes(), batch.qualities[start:end].tobytes())
        for start, end, a, b in batch.spans
    ]


def parse_file(path: Path, chunk_size: int) -> list[Read] | None:
    try:
        return [read for batch in RecordFile(path, chunk_size) for read in list_reads(batch)]
    except GeoindexError:
        return None


def parse_reference_fastq(lines: list[bytes]) -> list[Read] | None:
    reads = []
    while lines:
        header = lines.pop(0).lstrip(b" \t\r")
        if not header:
            continue
        bases = scores = b""
        while lines and not lines[0].startswith(b"+"):
            bases += lines.pop(0)
        if not header.startswith(b"@") or not lines:
            return None
        lines.pop(0)
        while lines and len(scores) < len(bases):
            scores += lines.pop(0)
        if len(scores) != len(bases):
            return None
        reads.append((header[1:], bases, scores))
    return reads


def parse_reference(text: bytes) -> list[Read] | None:
    """Return the reads in `text`, or None if it is invalid."""
    text = text.removeprefix(b"\xef\xbb\xbf").lstrip(b" \t\r\n")
    lines = [line.rstrip(b"\r") for line in text.split(b"\n")]
    if text.startswith(b">"):
        parts = (part.partition(b"\n") for part in b"\n".join(lines)[1:].split(b"\n>"))
        reads = [(header, body.translate(None, b" \t\n"), b"") for header, _, body in parts]
    else:
        reads = parse_reference_fastq(lines)
    if reads is None or any(b.strip(LETTERS.encode()) or q.strip(SCORES.encode()) for _, b, q in reads):
        return None
    return [(name, normalize_letters(bases), scores) for name, bases, scores in reads]


def generate_file(rng: random.Random, fastq: bool, width: int) -> tuple[bytes, list[Read]]:
    """Return a valid file with random wrapping and line endings, and its reads."""

    def draw_letters(letters: str, count: int) -> bytes:
        return "".join(rng.choices(letters, k=count)).encode()

    def wrap_line(line: bytes) -> list[bytes]:
        return [line[start : start + width] for start in range(0, len(line) or 1, width)]

    lines, reads = [], []
    for _ in range(rng.randint(1, 6)):
        name, bases = (
            draw_letters("ab@+> /1", rng.randint(0, 6)),
            draw_letters(LETTERS, rng.choice([0, 1, 2, 7, 20])),
        )
        scores = draw_letters(rng.choice([SCORES, "@+>"]), len(bases) * fastq)
        lines += [(b"@" if fastq else b">") + name, *wrap_line(bases)]
        lines += [b"+" + rng.choice([b"", name]), *wrap_line(scores)] if fastq else []
        reads.append((name, normalize_letters(bases), scores))
    newline = rng.choice([b"\n", b"\r\n"])
    return newline.join(lines) + newline * rng.randint(0, 3), reads


def mutate_text(rng: random.Random, text: bytes) -> bytes:
    for _ in range(rng.randint(1, 3)):
        offset = rng.randint(0, len(text))
        new = rng.choice(
            [b"", b"\n", b"\r", b"@", b"+", b">", b" ", b"A", b"/1", rng.randbytes(1), text[:offset]]
        )
        text = text[:offset] + new + text[offset + rng.choice([0, 0, 1, 1, 5, len(text)]) :]
    return text


@given(seed=st.integers(0, 2**32), fastq=st.booleans(), width=st.sampled_from([1, 3, 99]), bom=st.booleans())
def test_valid_text_gives_its_reads_at_every_chunk_size(path, seed, fastq, width, bom):
    text, reads = generate_file(random.Random(seed), fastq, width)
    path.write_bytes(b"\xef\xbb\xbf" * bom + text)
    for chunk_size in range(1, len(text) + 5):
        assert parse_file(path, chunk_size) == reads, chunk_size


@given(seed=st.integers(0, 2**32))
def test_four_line_fastq_is_read_as_dnaio_reads_it(path, seed):
    text = generate_file(random.Random(seed), True, 99)[0].replace(b"\r", b"") + b"\n\n"
    path.write_bytes(text)
    actual = parse_file(path, 64)
    complete_text = b"".join(text.splitlines(keepends=True)[: 4 * len(actual)])
    expected = [
        (record.name, record.sequence, record.qualities)
        for record in dnaio.FastqReader(io.BytesIO(complete_text))
    ]
    assert actual == [
        (name.encode(), normalize_letters(bases.encode()), scores.encode())
        for name, bases, scores in expected
    ]
    assert not text[len(complete_text) :].strip()


def test_mutated_text_is_parsed_or_rejected_as_by_the_reference(path):
    """GEOINDEX_FUZZ_SECONDS makes this a long run, best with NUMBA_BOUNDSCHECK=1."""
    deadline = time.monotonic() + float(os.environ.get("GEOINDEX_FUZZ_SECONDS", 0))
    seed = rejected_count = 0
    while seed < 1500 or time.monotonic() < deadline:
        rng = random.Random(seed := seed + 1)
        text = mutate_text(rng, generate_file(rng, rng.random() < 0.7, rng.choice([3, 99]))[0])
        if not text[:8].strip() or b"\r" in text.lstrip().partition(b"\n")[0].rstrip():
            continue  # format detection of such a start depends on the buffer size
        path.write_bytes(text)
        expected = parse_reference(text)
        rejected_count += expected is None
        for chunk_size in (rng.randint(1, 40), 1000):
            assert parse_file(path, chunk_size) == expected, (seed, chunk_size, text)
        if expected:
            assert_no_read_is_lost(path, rng.randint(1, 40), expected)
    print(f"{seed:,} texts, {rejected_count:,} rejected")
    assert seed / 10 < rejected_count < seed * 0.9


def assert_no_read_is_lost(path: Path, chunk_size: int, reads: list[Read]) -> None:
    actual = []
    try:
        for batch in SampleReader([(path,)], chunk_size=chunk_size):
            mates = [list_reads(reads) for reads in (batch.first, batch.second) if reads]
            actual += [read for fragment in zip(*mates, strict=True) for read in fragment]
    except GeoindexError as error:
        assert "interleaved" in str(error)
    else:
        assert actual == reads


@pytest.mark.parametrize("interleaved", [False, True])
def test_mates_stay_together_at_every_chunk_size(tmp_path, interleaved):
    pairs = [[(b"r%d/%d" % (i, m), b"ACGT"[: i % 5] * m, b"") for m in (1, 2)] for i in range(40)]
    files = [[read for pair in pairs for read in pair]] if interleaved else list(zip(*pairs, strict=True))
    lane = tuple(tmp_path / f"{number}.fa" for number in range(len(files)))
    for file, reads in zip(lane, files, strict=True):
        file.write_bytes(b"".join(b">%s\n%s\n" % read[:2] for read in reads))
    for chunk_size in range(1, 120):
        batches = SampleReader([lane], chunk_size=chunk_size, threads=1 + chunk_size % 2)
        actual = [
            list(pair)
            for x in batches
            for pair in zip(list_reads(x.first), list_reads(x.second), strict=True)
        ]
        assert actual == pairs, chunk_size


def test_a_record_over_the_limit_is_rejected(path, monkeypatch):
    monkeypatch.setattr(records, "MAX_READ_LENGTH", 1000)
    path.write_bytes(b">a\nACGT\n>b\n" + b"A" * 2000)
    with pytest.raises(GeoindexError, match="record 2 is over the limit of 1,000 bases"):
        list(RecordFile(path, 64))


def test_format_specimens(data, monkeypatch):
    monkeypatch.undo()
    with (data / "formats" / "expected.tsv").open() as file:
        specimens = list(csv.DictReader(file, delimiter="\t"))
    failures = {}
    for row in specimens:
        try:
            (counts,) = geoindex.check_reads(data / "formats" / row["file"])
            actual = f"{counts['reads']} {counts['bases']}"
        except GeoindexError as error:
            actual = str(error)
        if "error_diff_ids" in row["file"]:
            is_expected = actual == "5 125"
        elif "protein" in row["tags"]:
            is_expected = "seems to be protein" in actual
        elif row["valid"] == "yes":
            is_expected = actual == f"{row['records']} {row['bases']}"
        else:
            is_expected = row["file"] in actual
        if not is_expected:
            failures[row["file"]] = actual
    assert len(specimens) > 100
    assert not failures


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_pieces_of_long_records_hold_each_kmer_once(path, newline):
    rng = random.Random(0)
    sequences = ["".join(rng.choices("ACGT", k=length)).encode() for length in (150, 3, 41, 0, 90)]
    lines = [line for sequence in sequences for line in [b">name", *re.findall(b".{1,20}", sequence)]]
    path.write_bytes(newline.join(lines))

    def count_kmers(sequences):
        return Counter(
            sequence[start : start + 6] for sequence in sequences for start in range(len(sequence) - 5)
        )

    for chunk_size in range(1, 100):
        batches = RecordFile(path, chunk_size, split_overlap=5)
        assert count_kmers(read[1] for batch in batches for read in list_reads(batch)) == count_kmers(
            sequences
        )


def parse_scores(path, *quality_lines):
    path.write_bytes(b"".join(b"@r\n%b\n+\n%b\n" % (b"A" * len(line), line) for line in quality_lines))
    return [scores for _, _, scores in parse_file(path, 200_000)]


def test_phred64_is_converted_to_phred33(path, monkeypatch):
    monkeypatch.undo()
    phred33 = bytes(range(35, 74))
    phred64 = bytes(score + 31 for score in phred33)
    assert parse_scores(path, b"BBBB", phred64, b";@") == [b"####", phred33, b"!!"]
    for first, second in ((phred33, phred64), (phred64, phred33)):
        scores = parse_scores(path, *[first] * 6000, *[second] * 6000)
        assert scores[0] == scores[-1] == phred33


@pytest.mark.parametrize("scores", [b"F", b"J", b"IS", b"I~", b"5h"])
def test_high_phred33_scores_are_not_converted(path, scores):
    assert parse_scores(path, scores * 50) == [scores * 50]
