"""Valid variants of a read file give the same result, and invalid ones a clear error."""

import bz2
import gzip
import io
import lzma
import os
import random
import re
import struct
import subprocess
import sys
import tarfile
import threading
import time
import zipfile
import zlib
from compression import zstd
from pathlib import Path

import pytest

import geoindex
from geoindex.encode.host import build_filter_words
from geoindex.encode.scan import EncodingContext, scan_reads
from geoindex.errors import GeoindexError, GeoindexWarning
from geoindex.reads.records import MAX_READ_LENGTH
from geoindex.samples.sample import Sample
from geoindex.settings import Resources, Settings


def compress_bgzf(text: bytes) -> bytes:
    blocks = []
    for block in [*(text[start : start + 5000] for start in range(0, len(text), 5000)), b""]:
        body = zlib.compress(block, wbits=-15) + struct.pack("<II", zlib.crc32(block), len(block))
        blocks.append(
            b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x06\0BC\x02\0" + struct.pack("<H", len(body) + 17) + body
        )
    return b"".join(blocks)


def compress_zstd(text: bytes) -> bytes:
    return zstd.compress(text, options={zstd.CompressionParameter.checksum_flag: 1})


def compress_pzstd(text: bytes) -> bytes:
    frame = compress_zstd(text)
    return struct.pack("<III", 0x184D2A50, 4, len(frame)) + frame


COMPRESSORS = [gzip.compress, compress_bgzf, bz2.compress, lzma.compress, compress_zstd, compress_pzstd]
for_each_compressor = pytest.mark.parametrize(
    "compress", COMPRESSORS, ids=["gzip", "bgzf", "bzip2", "xz", "zstd", "pzstd"]
)

RNG = random.Random(1)
R1, R2 = (["".join(RNG.choices("ACGT", k=80)) for _ in range(100)] for _ in range(2))


def format_fastq(reads: list[str], header: str = "r{}", score: str = "F") -> bytes:
    rows = enumerate(reads, start=1)
    return "".join(f"@{header.format(i)}\n{read}\n+\n{score * len(read)}\n" for i, read in rows).encode()


def format_fasta(reads: list[str]) -> bytes:
    return "".join(f">r{i}\n{read}\n" for i, read in enumerate(reads, start=1)).encode()


def wrap_lines(text: bytes) -> bytes:
    return b"".join(
        line[offset : offset + 30] + b"\n" for line in text.split() for offset in range(0, len(line), 30)
    )


def interleave(first: bytes, second: bytes) -> bytes:
    one, two = first.splitlines(keepends=True), second.splitlines(keepends=True)
    return b"".join(
        b"".join(one[offset : offset + 4] + two[offset : offset + 4]) for offset in range(0, len(one), 4)
    )


def make_archive(kind: str) -> bytes:
    archive_bytes = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(archive_bytes, "w") as file:
            file.writestr("reads.fq", CLEAN)
    else:
        with tarfile.open(fileobj=archive_bytes, mode=kind) as file:
            file.addfile(tarfile.TarInfo("reads.fq"))
    return archive_bytes.getvalue()


def flip_bits(data: bytes, offset: int, bits: int = 0xFF) -> bytes:
    return data[:offset] + bytes([data[offset] ^ bits]) + data[offset + 1 :]


CLEAN = format_fastq(R1)
SKIPPABLE_FRAME = struct.pack("<II", 0x184D2A5E, 5) + b"notes"
BGZF_WITHOUT_EOF = compress_bgzf(CLEAN)[:-28]


@pytest.fixture
def write_file(tmp_path):
    def write(content: bytes, name: str = "") -> Path:
        path = tmp_path / (name or f"file{len(list(tmp_path.iterdir()))}.fastq.gz")
        path.write_bytes(content)
        return path

    return write


def digest_reads(*lanes: tuple[Path, ...], threads: int = 1) -> tuple[int, str]:
    """Return the fragment count and the digest of the clean bases, which determine all other results."""
    counts, provenance = scan_reads(
        Sample("x", lanes), EncodingContext(Settings(), resources=Resources(threads)), []
    )
    return counts.kept, provenance.content_digest


def make_fifo(path: Path, *writes: bytes) -> Path:
    def feed() -> None:
        with path.open("wb", buffering=0) as pipe:
            for block in writes:
                pipe.write(block)
                time.sleep(0.03)

    os.mkfifo(path)
    threading.Thread(target=feed, daemon=True).start()
    return path


EQUIVALENT_FILES = {
    "fasta": format_fasta(R1),
    "crlf": CLEAN.replace(b"\n", b"\r\n"),
    "bom": b"\xef\xbb\xbf" + CLEAN,
    "compressed bom": gzip.compress(b"\xef\xbb\xbf" + format_fasta(R1)),
    "no final newline": CLEAN[:-1],
    "blank lines offset the end": CLEAN + b"\n\r\n \n",
    "wrapped fasta": wrap_lines(format_fasta(R1)),
    "wrapped fastq whose qualities start with @": wrap_lines(format_fastq(R1, score="@")),
    "text after +": CLEAN.replace(b"\n+\n", b"\n+anything @ all\n"),
    "lower case": format_fastq([read.lower() for read in R1]),
    "rna": format_fastq([read.replace("T", "U") for read in R1]),
    "empty and short reads": format_fastq(["", *R1[:50], "", "ACGT", *R1[50:], ""]),
    "xz stream padding": lzma.compress(CLEAN[:999]) + bytes(8) + lzma.compress(CLEAN[999:]) + bytes(400_000),
    "zstd skippable frames": (SKIPPABLE_FRAME + compress_zstd(CLEAN) + SKIPPABLE_FRAME),
    "gzip after bgzf": compress_bgzf(CLEAN[:999]) + gzip.compress(CLEAN[999:]),
    "zeros after gzip": gzip.compress(CLEAN) + bytes(700),
}


@pytest.mark.parametrize("form", EQUIVALENT_FILES)
def test_valid_variant_equals_the_clean_file(write_file, form):
    clean = digest_reads((write_file(CLEAN),))
    assert clean[0] == 100
    assert digest_reads((write_file(EQUIVALENT_FILES[form]),)) == clean


@for_each_compressor
def test_content_decides_the_compression_and_streams_may_be_joined(write_file, compress):
    joined = compress(b"") + compress(CLEAN[:999]) + compress(b"") + compress(CLEAN[999:]) + compress(b"")
    for name in ("a.fq", 'it\'s "é" .fq.gz', "a.fa.bz2"):
        assert digest_reads((write_file(joined, name),)) == digest_reads((write_file(CLEAN),))


@for_each_compressor
def test_a_slow_fifo_whose_first_write_is_one_byte(write_file, tmp_path, compress):
    data = compress(CLEAN)
    assert digest_reads((make_fifo(tmp_path / "fifo", data[:1], data[1:3], data[3:]),)) == digest_reads(
        (write_file(CLEAN),)
    )


def test_two_fifos_that_one_program_writes_in_turn(tmp_path):
    lane = tmp_path / "R1", tmp_path / "R2"
    for path in lane:
        os.mkfifo(path)

    def feed() -> None:
        with lane[1].open("wb") as second, lane[0].open("wb") as first:
            for _ in range(200):
                first.write(CLEAN)
                second.write(format_fastq(R2))

    results = []
    for work in (feed, lambda: results.append(digest_reads(lane))):
        (thread := threading.Thread(target=work, daemon=True)).start()
    thread.join(120)
    assert results[0][0] == 20_000


def test_standard_input_and_process_substitution(write_file):
    first, second = write_file(gzip.compress(CLEAN)), write_file(format_fastq(R2))
    script = 'cat "$1" | "$0" -m geoindex check-reads --format tsv - <(cat "$2")'
    done = subprocess.run(
        ["bash", "-c", script, sys.executable, first, second], capture_output=True, text=True
    )
    assert done.stdout.splitlines()[1].split("\t")[1:4] == ["200", "16000", "100"], done.stderr


def test_ambiguous_letters_are_counted_and_break_kmers(write_file):
    with_codes, plain = (write_file(format_fastq([R1[0] + gap + R1[1]])) for gap in ("N.-RYswkm", "N" * 9))
    assert geoindex.check_reads(with_codes)[0]["ambiguous"] == 9
    assert digest_reads((with_codes,)) == digest_reads((plain,))
    with pytest.raises(GeoindexError, match="No usable reads"):
        digest_reads((write_file(format_fastq([R1[0][:23] + "R" + R1[1][:23]])),))


@pytest.mark.parametrize("form", [format_fastq, format_fasta])
def test_a_5_mb_read_among_short_ones(write_file, form):
    path = write_file(form([*R1, R1[0] * 62_500, *R2]))
    assert geoindex.check_reads(path)[0]["bases"] == 5_016_000
    assert digest_reads((path,))[0] == 201


@pytest.mark.parametrize(
    "headers",
    [("x{}/1", "x{}/2"), ("x{} 1:N:0", "x{} 2:N:0"), ("SRR1.{}.1", "SRR1.{}.2"), ("x{}#AC/1", "x{}#GT/2")],
)
def test_mates_in_two_files_or_interleaved(write_file, headers):
    first, second = format_fastq(R1, headers[0]), format_fastq(R2, headers[1])
    clean = digest_reads((write_file(CLEAN), write_file(format_fasta(R2))))
    assert clean[0] == 100
    assert (
        digest_reads((write_file(gzip.compress(first)), write_file(lzma.compress(second))), threads=2)
        == clean
    )
    assert digest_reads((write_file(interleave(first, second)),)) == clean


@pytest.mark.parametrize("header", ["SRR1.{}", "read_{}", "same"])
def test_single_reads_are_not_taken_for_interleaved(write_file, header):
    for count in (2, 4, 100):
        assert digest_reads((write_file(format_fastq(R1[:count], header)),))[0] == count


def test_lanes_and_singletons_are_pooled(write_file):
    complete = write_file(CLEAN), write_file(format_fastq(R2))
    lanes = [
        (write_file(format_fastq(R1[part])), write_file(format_fastq(R2[part])))
        for part in (slice(30), slice(30, None))
    ]
    assert digest_reads(*lanes) == digest_reads(complete)
    assert digest_reads(*lanes, (write_file(format_fastq(R1[:7])),), (write_file(b""),))[0] == 107


INVALID_FILES = [
    (CLEAN[:-30], "has 80 bases but 51 quality characters in record 100|ends inside record 100"),
    (CLEAN + b"@r101\nACGT", "ends inside record 101"),
    (CLEAN + b"@r101\nACGT\n+\nFFFFF\n" + CLEAN, "has 4 bases but 5 quality characters in record 101"),
    (CLEAN + b"@r101\nACGT\n+\nFFF\n" + CLEAN, "has 4 bases but 3 quality characters in record 101"),
    (CLEAN + b"@r101\nACGT\n+\nF F\x7f\n", r"illegal quality character ' ' in record 101 \(r101\)"),
    (CLEAN + b"@r101\nAC7T\n+\nFFFF\n", "has the illegal base '7' in record 101"),
    (CLEAN + bytes(99), "corrupt in record 101: expected a header"),
    (gzip.compress(CLEAN)[:-4], "truncated in record 101"),
    (gzip.compress(CLEAN) + b"junk", "(corrupt|truncated) in record 101"),
    (BGZF_WITHOUT_EOF, r"truncated in record 101 \(the BGZF end-of-file block is missing"),
    (gzip.compress(CLEAN) + BGZF_WITHOUT_EOF + bytes(28), "BGZF end-of-file block is missing"),
    (BGZF_WITHOUT_EOF + gzip.compress(CLEAN), "BGZF end-of-file block is missing"),
    (format_fastq(R1, score="#"), "100 have low-quality bases.*--no-clean"),
    (b"", "No usable reads in .*: the input is empty"),
    (gzip.compress(b""), "No usable reads in .*: the input is empty"),
    (format_fastq(["N" * 80]), "No usable reads in .* broken up by N"),
    (format_fastq(["ACGT"] * 3), "No usable reads in .*: of 3 fragments, all are shorter than k = 24"),
    (b">p\nMKVLEEQIFPSDLLEAARQ\n", "seems to be protein"),
    (compress_bgzf(b"BAM\x01\0\0"), "seems to be BAM"),
    (b"@HD\tVN:1.6\n", "seems to be BAM, CRAM or SAM"),
    (make_archive("w"), "seems to be a tar archive"),
    (make_archive("w:gz"), "seems to be a tar archive"),
    (make_archive("zip"), "seems to be a zip archive"),
    (b"\n<!DOCTYPE html><header>404</header>", "seems to be an HTML or XML page"),
    (gzip.compress(gzip.compress(CLEAN)), "seems to be compressed twice"),
    (CLEAN.decode().encode("utf-16"), "seems to be UTF-16"),
    (format_fasta(R1).replace(b"\n", b"\r"), "lines that end in a bare carriage return"),
    (b"\x0c" + format_fasta(R1), "is neither FASTQ nor FASTA"),
    (b"sample\tlabel\n", "is neither FASTQ nor FASTA"),
    (interleave(CLEAN, CLEAN) + format_fastq(R1[:1]), "record 201 has no mate"),
    (interleave(CLEAN, CLEAN) + CLEAN, "the names in pair 101 do not match"),
]


@pytest.mark.parametrize(("content", "cause"), INVALID_FILES, ids=range(len(INVALID_FILES)))
def test_invalid_reads_are_rejected_with_file_record_and_cause(write_file, content, cause):
    path = write_file(content)
    with pytest.raises(GeoindexError, match=cause) as caught:
        digest_reads((path,))
    assert str(path) in str(caught.value)


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (format_fastq(R2[:99]), "R2.fq ends after 99 records, but .*R1.fq has more"),
        (format_fastq([*R2, "A"]), "R1.fq ends after 100 records, but .*R2.fq has more"),
        (b"", "R2.fq ends after 0 records"),
        (format_fastq(R2).replace(b"@r7\n", b"@r8\n"), r"names in pair 7 do not match \('r7' and 'r8'\)"),
        (gzip.compress(CLEAN), "hold the same reads"),
    ],
    ids=range(5),
)
def test_mates_that_do_not_pair_are_rejected(write_file, second, cause):
    with pytest.raises(GeoindexError, match=cause):
        geoindex.check_reads([write_file(CLEAN, "x_R1.fq"), write_file(second, "x_R2.fq")])


def test_one_file_as_both_mates_a_directory_and_a_missing_file_are_rejected(write_file, tmp_path, cli):
    path = write_file(CLEAN)
    for reads, cause in (
        ([path, path], "same file"),
        ([tmp_path], "directory"),
        (["nil.fq"], "does not exist"),
    ):
        result = cli("check-reads", *reads)
        assert (result.status, bool(re.search(cause, result.err))) == (1, True), result.err


def test_check_reads_only_counts_unusable_reads(write_file):
    assert [
        geoindex.check_reads(write_file(text))[0]["reads"] for text in (b"", format_fastq(["NN", ""]))
    ] == [0, 2]


@for_each_compressor
def test_no_truncation_or_bit_flip_changes_the_reads_without_an_error(write_file, compress):
    """Two streams, split between records, so that losing the second would leave valid text."""
    first, second = compress(format_fastq(R1[:12])), compress(format_fastq(R2[:12]))
    data, rng = first + second, random.Random(2)
    clean = digest_reads((write_file(data, "reads"),))
    # A file that is truncated at the end of a stream or of a skippable frame is valid.
    ends = {len(first), len(first) + 12} if compress is compress_pzstd else {len(first)}
    offsets = {*rng.sample(range(len(data)), 200), *range(len(first) - 12, len(first) + 16), len(data) - 1}
    corrupt_files = [data[:offset] for offset in sorted(offsets - ends)]
    corrupt_files += [flip_bits(data, offset, 1 << rng.randrange(8)) for offset in sorted(offsets)]
    rejected_count = 0
    for number, content in enumerate(corrupt_files):
        try:
            assert digest_reads((write_file(content, "reads"),)) == clean, number
        except GeoindexError:
            rejected_count += 1
    assert rejected_count > 400


def test_salvage_keeps_every_complete_record_before_a_truncation(write_file):
    data = gzip.compress(format_fastq(R1 * 3))
    for offset in range(400, len(data), 101):
        complete = zlib.decompressobj(31).decompress(data[:offset]).count(b"\n+\n" + b"F" * 80)
        path = write_file(data[:offset], "cut.fq.gz")
        with pytest.raises(
            GeoindexError, match=f"truncated in record {complete + 1} .* the {complete} complete reads"
        ):
            geoindex.check_reads(path)
        with pytest.warns(GeoindexWarning, match=f"Kept the {complete} complete reads"):
            assert geoindex.check_reads(path, salvage=True)[0]["reads"] == complete


def test_salvage_keeps_complete_pairs_and_later_lanes(write_file):
    files = {"x_L001_R1.fq": CLEAN, "x_L001_R2.fq": format_fastq(R2)[:-99], "x_L002_R1.fq": CLEAN}
    files |= {"x_L002_R2.fq": format_fastq(R2)}
    with pytest.warns(
        GeoindexWarning, match="x_L001_R2.fq ends inside record 100. Kept the 99 complete pairs"
    ):
        (counts,) = geoindex.check_reads(
            [write_file(text, name) for name, text in files.items()], salvage=True
        )
    assert counts["pairs"] == 199


def test_bgzf_without_eof_block_is_rejected_in_a_fifo_and_as_a_host_genome(write_file, tmp_path):
    with pytest.raises(GeoindexError, match="BGZF end-of-file block is missing"):
        digest_reads((make_fifo(tmp_path / "fifo", BGZF_WITHOUT_EOF),))
    with pytest.raises(GeoindexError, match="BGZF end-of-file block is missing"):
        build_filter_words(write_file(compress_bgzf(format_fasta(R1))[:-28]), Resources(1))


@pytest.mark.parametrize("format_reads", [format_fasta, format_fastq])
def test_read_over_the_length_limit_is_rejected(write_file, format_reads):
    path = write_file(zstd.compress(format_reads([*R1, "A" * (MAX_READ_LENGTH + 1), *R2])))
    with pytest.raises(GeoindexError, match="record 101 is over the limit of 10,000,000 bases"):
        geoindex.check_reads(path)


def test_pair_over_the_length_limit_is_rejected(write_file):
    lane = tuple(
        write_file(zstd.compress(format_fasta([base * (MAX_READ_LENGTH // 2 + 1)]))) for base in "AC"
    )
    with pytest.raises(GeoindexError, match="pair 1 is over the limit"):
        digest_reads(lane)
