"""Reference implementations of the kernels, and helpers that pass sequences through the encoder."""

import gzip
from collections import Counter
from functools import cache
from itertools import product

import numpy as np
from simulate import LETTERS, add_errors, read_pairs, write_fastq

from geoindex import Resources, Settings
from geoindex.encode.pipeline import encode_sample
from geoindex.encode.scan import EncodingContext, FragmentConsumer, scan_reads
from geoindex.samples.sample import Sample

COMPLEMENT = str.maketrans("ACGTN", "TGCAN")


def reverse_complement(sequence):
    return sequence.translate(COMPLEMENT)[::-1]


def canonicalize(kmer):
    return min(kmer, reverse_complement(kmer))


def list_kmers(sequence, k):
    """Return (position, canonical k-mer) for each k-mer without an N."""
    windows = ((position, sequence[position : position + k]) for position in range(len(sequence) - k + 1))
    return [(position, canonicalize(kmer)) for position, kmer in windows if "N" not in kmer]


@cache
def list_canonical_kmers(k):
    return sorted({canonicalize("".join(bases)) for bases in product("ACGT", repeat=k)})


def count_canonical_kmers(sequence, k):
    counts = Counter(kmer for _, kmer in list_kmers(sequence, k))
    return [counts[kmer] for kmer in list_canonical_kmers(k)]


def decode_bases(bases):
    return LETTERS[bases].tobytes().decode()


def generate_dna(rng, length):
    return decode_bases(rng.integers(4, size=length))


@cache
def read_genome_codes(*paths):
    """Return the A, C, G and T of gzipped FASTA files, as the numbers 0 to 3."""
    lines = (line for path in paths for line in gzip.decompress(path.read_bytes()).splitlines())
    letters = np.frombuffer(b"".join(line for line in lines if not line.startswith(b">")).upper(), np.uint8)
    return np.searchsorted(LETTERS, letters[np.isin(letters, LETTERS)]).astype(np.uint8)


def write_fasta(path, sequences):
    path.write_text("".join(f">read{number}\n{sequence}\n" for number, sequence in enumerate(sequences)))
    return path


def write_reads(path, sequences, qualities=None, names=None):
    """Write FASTQ. By default every base has quality 37."""
    qualities = qualities or ["F" * len(sequence) for sequence in sequences]
    names = names or [f"read{row}" for row in range(len(sequences))]
    records = zip(names, sequences, qualities, strict=True)
    path.write_text("".join(f"@{name}\n{sequence}\n+\n{scores}\n" for name, sequence, scores in records))
    return path


def make_sample(*paths):
    return Sample("sample", (paths,))


def encode_files(*paths, threads=1, filters=(), memory=None, **settings):
    return encode_sample(
        make_sample(*paths), EncodingContext(Settings(**settings), filters, Resources(threads, memory))
    )


class SequenceCollector(FragmentConsumer):
    def __init__(self):
        self.sequences = []

    def accumulate_batch(self, prepared, ordinal):
        self.sequences += [prepared.get_sequence(row).decode() for row in range(len(prepared))]


def clean_files(*paths, filters=(), **settings):
    """Return the clean fragments, which may be none, and the FragmentCounts."""
    collector, sample = SequenceCollector(), Sample("sample", (paths,), control=True)
    counts, _ = scan_reads(sample, EncodingContext(Settings(**settings), filters, Resources(1)), [collector])
    return collector.sequences, counts


def measure_merge_rates(genome, directory, count=20_000):
    """Return the fractions merged correctly with an overlap of 20 or more, and merged with no overlap."""
    rng, rates = np.random.default_rng(4), []
    for min_insert, max_insert in ((40, 280), (300, 600)):
        inserts = rng.integers(min_insert, max_insert + 1, count)
        pairs = read_pairs(genome, rng.integers(len(genome) - 600, size=count), inserts)
        for mate, reads in enumerate(pairs, start=1):
            write_fastq(directory / f"{mate}.fq", add_errors(reads, 0.005, rng), mate)
        fragments, counts = clean_files(directory / "1.fq", directory / "2.fq", no_clean=True)
        rates.append(
            np.mean(list(map(len, fragments)) == inserts) if min_insert < 300 else counts.merged / count
        )
    return rates


def measure_excluded_fractions(genome, filters, directory, variants):
    """Return those of 2×150 pairs and 75-base reads with 0.5% errors, and of 10 kb reads with 10%."""
    rng = np.random.default_rng(1)
    genome = add_errors(genome, variants, rng)
    fractions = []
    for count, length, errors, mates in (
        (10_000, 150, 0.005, 2),
        (10_000, 75, 0.005, 1),
        (500, 10_000, 0.1, 1),
    ):
        inserts = (
            rng.normal(335, 100, count).clip(100, 800).astype(int) if mates == 2 else np.full(count, length)
        )
        starts = rng.integers(len(genome) - 10_000, size=count)
        paths = [directory / f"{mate}.fq" for mate in range(mates)]
        for path, reads in zip(paths, read_pairs(genome, starts, inserts, length), strict=False):
            write_fastq(path, add_errors(reads, errors, rng))
        fractions.append(clean_files(*paths, filters=filters)[1].excluded / count)
    return fractions
