import dnaio
import numpy as np
import pytest
from cutadapt.adapters import BackAdapter
from cutadapt.qualtrim import quality_trim_index
from hypothesis import given
from hypothesis import strategies as st
from reference_implementations import (
    clean_files,
    decode_bases,
    encode_files,
    generate_dna,
    list_kmers,
    read_genome_codes,
    reverse_complement,
    write_fasta,
    write_reads,
)
from sourmash.minhash import hash_murmur

from geoindex.encode.cleaning.phix import GENOME_PATH

ADAPTERS = {
    "TruSeq": ("AGATCGGAAGAGCACACGTCTGAACTCCAGTCAC", "AGATCGGAAGAGCGTCGTGTAGGGAAAGAGTGT"),
    "Nextera": ("CTGTCTCTTATACACATCTCCGAGCCCACGAGAC", "CTGTCTCTTATACACATCTGACGCTGCCGACGA"),
    "MGI": ("AAGTCGGAGGCCAAGCGGTCTTAGGAAGACAA", "AAGTCGGATCGTAGCCATGTCGTTCTGTGAGCCAAGGAGTTG"),
}
PHIX = "".join(GENOME_PATH.read_text().splitlines()[1:])


def add_substitutions(sequence, rate, rng):
    return "".join(
        rng.choice(list("ACGT".replace(base, ""))) if rng.random() < rate else base for base in sequence
    )


def get_nonzero_counts(counts):
    return {step: count for step, count in counts.cleaning.items() if count}


@pytest.mark.parametrize("adapter", [adapter for pair in ADAPTERS.values() for adapter in pair])
@pytest.mark.parametrize(("error_rate", "min_agreement"), [(0, 1), (0.01, 0.97)])
def test_adapters_are_trimmed_as_by_cutadapt(tmp_path, adapter, error_rate, min_agreement):
    rng = np.random.default_rng(list(adapter.encode()))
    reads = [
        (generate_dna(rng, length) + add_substitutions(adapter, error_rate, rng) + generate_dna(rng, 100))[
            :120
        ]
        for length in [*range(24, 130)] * 4
    ]
    matches = map(BackAdapter(adapter, max_errors=0.1, min_overlap=8, indels=False).match_to, reads)
    expected = [read[: match.rstart] if match else read for read, match in zip(reads, matches, strict=True)]
    actual, counts = clean_files(write_reads(tmp_path / "reads.fq", reads))
    assert np.mean(np.array(actual) == expected) >= min_agreement
    assert get_nonzero_counts(counts) == {"adapter": sum(len(read) < 120 for read in actual)}


@pytest.mark.parametrize("kit", ADAPTERS)
@pytest.mark.parametrize("mate_count", [1, 2])
def test_adapter_dimers_are_removed(tmp_path, kit, mate_count):
    rng = np.random.default_rng(0)
    insert, paths = generate_dna(rng, 60), []
    for mate, strand in zip(range(mate_count), (insert, reverse_complement(insert)), strict=False):
        tail = ADAPTERS[kit][mate] + generate_dna(rng, 8) + "ATCTCGTATGCCGTCTTCTGCTTG" + "G" * 99
        reads = [tail, tail[1:], tail[:5] + "N" + tail[6:], strand[:10] + tail, strand + tail]
        paths.append(write_fasta(tmp_path / f"R{mate}.fa", [read[:140] for read in reads]))
    fragments, counts = clean_files(*paths)
    assert (fragments, get_nonzero_counts(counts)) == ([insert], {"adapter_dimer": 4, "adapter": 1})


def test_poly_g_tails_are_trimmed_and_other_runs_are_kept(tmp_path):
    insert = generate_dna(np.random.default_rng(0), 60) + "CATA"
    tails = ["G" * 10, "G" * 200, "G" * 20 + "T" + "G" * 7 + "A" + "G" * 30, "G" * 30 + "AG"]
    unchanged = [insert + "G" * 9, "G" * 30 + insert, insert + "G" * 30 + insert, insert * 20 + "G" * 30]
    reads = [*(insert + tail for tail in tails), "G" * 100, *unchanged]
    fragments, counts = clean_files(write_reads(tmp_path / "reads.fq", reads))
    assert (fragments, get_nonzero_counts(counts)) == ([insert] * 4 + unchanged, {"poly_g": 5})


def test_poly_g_mate_is_trimmed_before_merging(tmp_path):
    insert = generate_dna(np.random.default_rng(1), 50) + "TATG" + generate_dna(np.random.default_rng(2), 70)
    first = write_reads(tmp_path / "R1.fq", [insert[:100]] * 2)
    second = write_reads(tmp_path / "R2.fq", [reverse_complement(insert[50:]) + "G" * 40, "G" * 100])
    assert clean_files(first, second)[0] == [insert, insert[:100] + "N"]


@given(seed=st.integers(0, 10**6), k=st.sampled_from([21, 24]), offset=st.sampled_from([33, 64]))
def test_kmers_over_low_quality_bases_are_not_counted(tmp_path, seed, k, offset):
    """The tail is the one that `cutadapt -q 15` trims."""
    rng = np.random.default_rng(seed)
    read, scores = generate_dna(rng, 150), np.full(150, 37)
    scores[rng.integers(30, 150, 3)] = rng.integers(2, 13, 3)
    scores[rng.integers(100, 160) :] = rng.integers(8, 18)
    qualities = "".join(map(chr, scores + offset))
    tail_start = quality_trim_index(qualities, 0, 15, offset)[1]
    is_masked = scores <= 10
    is_masked[tail_start:] |= (15 - scores[tail_start:]).sum() >= 20
    expected = "".join(np.where(is_masked, "N", list(read)))
    path = write_reads(tmp_path / "reads.fq", [read], [qualities])
    sample = encode_files(path, k=k, depth=1)
    assert clean_files(path, k=k)[0] == [expected]
    assert sample.sketch.hashes.tolist() == sorted(hash_murmur(kmer) for _, kmer in list_kmers(expected, k))
    assert sample.fragment_counts.cleaning["low_quality"] == is_masked.any()


def test_mate_confirms_low_quality_bases_in_the_overlap_only(tmp_path):
    insert = generate_dna(np.random.default_rng(0), 160)
    first = write_reads(tmp_path / "R1.fq", [insert[:100]], ["F" * 50 + "#" * 50])
    second = write_reads(tmp_path / "R2.fq", [reverse_complement(insert)[:100]], ["#" + "F" * 89 + "#" * 10])
    assert clean_files(first, second)[0] == [insert[:50] + "N" * 10 + insert[60:-1] + "N"]


@pytest.mark.parametrize(("quality", "is_masked"), [("+", False), ("!", False), ("#", True)])
def test_long_reads_have_a_lower_quality_threshold(tmp_path, quality, is_masked):
    read = generate_dna(np.random.default_rng(0), 2000)
    path = write_reads(tmp_path / "reads.fq", [read], ["5" * 1000 + quality * 1000])
    assert clean_files(path)[0] == [read[:1000] + "N" * 1000 if is_masked else read]


def test_pair_is_removed_if_either_mate_failed_the_filter(tmp_path):
    rng = np.random.default_rng(0)
    comments = [
        ("1:N:0:ACGT", "2:N:0:ACGT"),
        ("1:Y:0:ACGT", "2:N:0:ACGT"),
        ("x 1:N:0", "x\t2:Y:0"),
        ("a:1:Y:0",) * 2,
    ]
    paths = [
        write_reads(
            tmp_path / f"R{mate}.fq",
            [generate_dna(rng, 30 + row) for row in range(4)],
            names=[f"M1:7:HXY:1:1101:{'9' * 9 * row} {each[mate]}" for row, each in enumerate(comments)],
        )
        for mate in range(2)
    ]
    fragments, counts = clean_files(*paths)
    assert (list(map(len, fragments)), get_nonzero_counts(counts)) == ([61, 67], {"failed_filter": 2})


@pytest.mark.parametrize(("length", "k"), [(50, 21), (150, 24), (300, 31)])
def test_phix_is_removed_on_both_strands_and_across_the_origin(tmp_path, length, k):
    rng = np.random.default_rng(length)
    reads = [(PHIX * 2)[start : start + length] for start in range(0, len(PHIX), 17)]
    reads += [add_substitutions(reverse_complement(read), 0.01, rng) for read in reads]
    others = [generate_dna(rng, 300) + PHIX[:30], "A" * length, "AC" * length]
    fragments, counts = clean_files(write_fasta(tmp_path / "reads.fa", reads + others), k=k)
    assert fragments[-3:] == others
    assert counts.cleaning["phix"] == counts.fragments - counts.kept >= 0.99 * len(reads)


def test_packaged_phix_equals_the_public_record(data):
    assert decode_bases(read_genome_codes(data / "genomes/phiX174.fasta.gz")) == PHIX


def test_no_clean_keeps_every_artefact(tmp_path):
    reads = [PHIX[:100], ADAPTERS["TruSeq"][0], "ACGT" * 10 + "G" * 30]
    qualities, names = ["#" * len(read) for read in reads], [f"{name} 1:Y:0" for name in "abc"]
    fragments, counts = clean_files(
        write_reads(tmp_path / "reads.fq", reads, qualities, names), no_clean=True
    )
    assert (fragments, counts.cleaning) == (reads, {})


@pytest.mark.parametrize("name", ["Escherichia_coli", "Sphingomonas_taxi", "Staphylococcus_epidermidis"])
def test_under_a_thousandth_of_bacterial_reads_are_changed(data, tmp_path, name):
    with dnaio.open(data / "genomes" / f"{name}.fasta.gz") as records:
        genome = "".join(record.sequence for record in records)
    reads = [genome[start : start + 150] for start in range(0, len(genome) - 150, len(genome) // 30_000)]
    counts = clean_files(write_fasta(tmp_path / "reads.fa", reads))[1]
    assert sum(counts.cleaning.values()) < 0.001 * len(reads)
