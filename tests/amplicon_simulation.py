"""Simulated amplicon samples, and the protocols that change their reads.

A fragment is a tuple of one read or two. Lowercase bases are written with quality 8, and others with 37.
"""

import random
from dataclasses import dataclass

import numpy as np

from geoindex.encode.hashing import hash_sequence
from geoindex.encode.pipeline import encode_sample
from geoindex.encode.protocol import IUPAC_CODES
from geoindex.encode.sample import MAX_HASH
from geoindex.encode.scan import EncodingContext
from geoindex.samples.sample import Sample
from geoindex.settings import Resources, Settings

PRIMER_515F = "GTGYCAGCMGCCGCGGTAA"
UNLISTED_PRIMER = "ACGRTTCAGGYACTTGAGCWTC"
SPACERS = ("", "T", "GT", "CGA", "ATGA", "TGCGA", "GAGTGG", "CCTGTGG")

_COMPLEMENT = str.maketrans("ACGT", "TGCA")
_QUALITIES = str.maketrans("ACGTacgt", "FFFF))))")


def reverse_complement(sequence):
    return sequence.translate(_COMPLEMENT)[::-1]


def draw_sequence(length, rng):
    return "".join(rng.choices("ACGT", k=length))


def substitute_bases(sequence, rate, rng):
    bases = list(sequence)
    for position in rng.sample(range(len(bases)), rng.binomialvariate(len(bases), rate)):
        bases[position] = rng.choice("ACGT".replace(bases[position], ""))
    return "".join(bases)


@dataclass
class AmpliconSimulator:
    """Taxa descend from one gene of 240 bases, with a random base at each end.

    Labels share the taxa, but not their abundances.
    """

    seed: int = 1
    taxon_count: int = 40

    def __post_init__(self):
        rng = random.Random(self.seed)
        gene = draw_sequence(240, rng)
        blocks = [(gene[start : start + 40], 0.12 if start % 80 else 0.04) for start in range(0, 240, 40)]
        self.taxa = [
            rng.choice("ACGT")
            + "".join(substitute_bases(block, rate, rng) for block, rate in blocks)
            + rng.choice("ACGT")
            for _ in range(self.taxon_count)
        ]

    def draw_fragments(self, name, label, count=500, read_length=140):
        label_rng, rng = random.Random(f"{self.seed} {label}"), random.Random(f"{self.seed} {name}")
        weights = [label_rng.lognormvariate(0, 1.3) * rng.lognormvariate(0, 0.5) for _ in self.taxa]
        return [
            tuple(substitute_bases(x[:read_length], 0.002, rng) for x in (taxon, reverse_complement(taxon)))
            for taxon in rng.choices(self.taxa, weights, k=count)
        ]


def draw_shotgun_fragments(genome, count, rng, read_length=100):
    starts = (rng.randrange(len(genome) - 300) for _ in range(count))
    inserts = (genome[start : start + rng.randrange(220, 300)] for start in starts)
    return [(insert[:read_length], reverse_complement(insert)[:read_length]) for insert in inserts]


def add_primers(fragments, primers, spacers=("",)):
    """Prefix each mate that has one of `primers` with a spacer and a draw of that primer."""
    rng = random.Random(len(fragments))

    def draw_prefix(primer):
        choices = (
            [base for bit, base in enumerate("ACGT") if IUPAC_CODES.index(x) >> bit & 1] for x in primer
        )
        return rng.choice(spacers) + "".join(map(rng.choice, choices)) if primer else ""

    return [tuple(draw_prefix(x) + read for x, read in zip(primers, pair, strict=True)) for pair in fragments]


def truncate_reads(fragments, length):
    return [tuple(read[:length] for read in fragment) for fragment in fragments]


def select_mates(fragments, *mates):
    return [tuple(fragment[mate] for mate in mates) for fragment in fragments]


def add_low_quality_tails(fragments, start=90):
    rng = random.Random(len(fragments))
    return [
        tuple(x[:start] + substitute_bases(x[start:], 0.1, rng).lower() for x in pair) for pair in fragments
    ]


def hash_kmers(sequence):
    """Return the hash of each k-mer of the default length, in order."""
    return hash_sequence(np.frombuffer(sequence.encode(), np.uint8), Settings().k, MAX_HASH).hashes


def write_fragments(directory, name, fragments):
    """Write one FASTQ file for each mate, and return their paths."""
    paths = []
    for mate, reads in enumerate(zip(*fragments, strict=True), start=1):
        paths.append(directory / f"{name}_R{mate}.fastq")
        records = (f"@r{i}/{mate}\n{x.upper()}\n+\n{x.translate(_QUALITIES)}\n" for i, x in enumerate(reads))
        paths[-1].write_text("".join(records))
    return tuple(paths)


def encode_fragments(directory, fragments, **settings):
    """Encode fragments with a tree of one level."""
    sample = Sample(name="sample", lanes=(write_fragments(directory, "sample", fragments),))
    return encode_sample(sample, EncodingContext(Settings(**settings), (), Resources(threads=1)), depth=1)
