from functools import partial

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

from geoindex.encode import scan
from geoindex.encode.cleaning.long_reads import NANOPORE_ADAPTERS, remove_nanopore_adapters
from geoindex.encode.cleaning.phix import GENOME_PATH
from geoindex.reads.batches import SampleReader
from geoindex.reads.records import RecordFile

ADAPTERS = {
    "TruSeq": ("AGATCGGAAGAGCACACGTCTGAACTCCAGTCAC", "AGATCGGAAGAGCGTCGTGTAGGGAAAGAGTGT"),
    "Nextera": ("CTGTCTCTTATACACATCTCCGAGCCCACGAGAC", "CTGTCTCTTATACACATCTGACGCTGCCGACGA"),
    "MGI": ("AAGTCGGAGGCCAAGCGGTCTTAGGAAGACAA", "AAGTCGGATCGTAGCCATGTCGTTCTGTGAGCCAAGGAGTTG"),
    "Element": ("ATGTCGGAAGGTGTGCAGGCTACCGCTTGTCAACT", "ATGTCGGAAGGTGTCTGGTGAGCCAATCCAGCACG"),
    "Illumina paired-end": ("AGATCGGAAGAGCGGTTCAGCAGGAATGCCGAGACCG", "AGATCGGAAGAGCGTCGTGTAGGGAAAGAGTGT"),
}
LIGATION_ADAPTER = "TTTTTTTTCCTGTACTTCGTTCAGTTACGTATTGCT"
RAPID_ADAPTER = "GTTTTCGCATTTATCGTGAAACGCTTTCGCGTTTTTCGTGCGCCGCTTCA"
BARCODE = "CACAAAGACACCGACAACTTTCTT"
NANOPORE_PREFIXES = {
    "ligation": LIGATION_ADAPTER,
    "native barcode": f"{LIGATION_ADAPTER}AAGGTTAA{BARCODE}CAGCACCT",
    "rapid barcode": f"{LIGATION_ADAPTER}GCTTGGGTGTTTAACC{BARCODE}{RAPID_ADAPTER}",
    "PCR barcode": f"{LIGATION_ADAPTER}GGTGCTG{BARCODE}TTAACCTTTCTGTTGGTGCTGATATTGC",
    "16S barcode": f"{LIGATION_ADAPTER}ATCGCCTACCGTGAC{BARCODE}",
}
PHIX = "".join(GENOME_PATH.read_text().splitlines()[1:])


def add_substitutions(sequence, rate, rng):
    bases = list(sequence)
    for position in np.flatnonzero(rng.random(len(bases)) < rate):
        bases[position] = "ACGT".replace(bases[position], "")[rng.integers(3)]
    return "".join(bases)


def add_errors(sequence, rate, rng):
    """Delete, duplicate or replace each base with probability `rate`."""
    return "".join(
        rng.choice(["", base * 2, add_substitutions(base, 1, rng)]) if rng.random() < rate else base
        for base in sequence
    )


def format_scores(scores):
    return "".join(chr(33 + score) for score in scores)


def get_nonzero_counts(counts):
    return {step: count for step, count in counts.cleaning.items() if count}


@pytest.mark.parametrize("adapter", sorted({adapter for pair in ADAPTERS.values() for adapter in pair}))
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
        reads = [
            tail,
            tail[1:],
            tail[9:],
            tail[22:],
            tail[7:20] + tail[21:],
            tail[:5] + "N" + tail[6:],
            strand[:10] + tail,
            strand + tail,
        ]
        paths.append(write_fasta(tmp_path / f"R{mate}.fa", [read[:140] for read in reads]))
    fragments, counts = clean_files(*paths)
    assert (fragments, get_nonzero_counts(counts)) == ([insert], {"adapter_dimer": 7, "adapter": 1})


def test_trimming_does_not_depend_on_the_next_read(tmp_path):
    adapter, rng = ADAPTERS["TruSeq"][0], np.random.default_rng(0)
    read = generate_dna(rng, 60) + "ATATCTGA" + adapter[8:14]
    paths = [
        write_fasta(tmp_path / f"{start}.fa", [read, start + generate_dna(rng, 50)])
        for start in (adapter[14:16], "TT")
    ]
    assert [clean_files(path)[0][0] for path in paths] == [read, read]


def test_poly_g_tails_are_trimmed_and_other_runs_are_kept(tmp_path):
    insert = generate_dna(np.random.default_rng(0), 60) + "CATA"
    tails = ["G" * 10, "G" * 200, "G" * 20 + "T" + "G" * 7 + "A" + "G" * 30, "G" * 30 + "AG"]
    unchanged = [insert + "G" * 9, "G" * 30 + insert, insert + "G" * 30 + insert]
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
    is_lowest_bin = set(scores[(scores > 2) & (scores < 20)]) == {9}
    is_masked = scores <= (2 if is_lowest_bin else 10)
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


@pytest.mark.parametrize(("other_score", "is_masked"), [(24, False), (2, False), (14, True)])
def test_score_of_9_is_kept_where_it_is_the_lowest_bin(tmp_path, other_score, is_masked):
    read, scores = generate_dna(np.random.default_rng(0), 150), np.full(150, 40)
    scores[[40, 90]] = 9, other_score
    (fragment,), _ = clean_files(write_reads(tmp_path / "reads.fq", [read], [format_scores(scores)]))
    assert (fragment[40] == "N", fragment[90] == "N") == (is_masked, other_score == 2)


@pytest.mark.parametrize("length", [100, 1000, 1001, 5000])
@pytest.mark.parametrize("score", [0, 1, 9, 93])
def test_placeholder_scores_mask_nothing(tmp_path, length, score):
    read = generate_dna(np.random.default_rng(0), length)
    path = write_reads(tmp_path / "reads.fq", [read], [format_scores([score] * length)])
    assert clean_files(path)[0] == [read]
    assert (encode_files(path, depth=1).protocol.mean_quality is None) == (score <= 1)


@pytest.mark.parametrize("score", [2, 3])
def test_short_read_that_is_marked_as_bad_is_dropped(tmp_path, score):
    read = generate_dna(np.random.default_rng(0), 150)
    assert clean_files(write_reads(tmp_path / "reads.fq", [read], [format_scores([score] * 150)]))[0] == []


@pytest.mark.parametrize("length", [150, 600, 601, 1000, 1001, 4000])
def test_nanopore_reads_of_any_length_are_masked_alike(tmp_path, length):
    rng = np.random.default_rng(0)
    reads, scores = [generate_dna(rng, length) for _ in range(4)], rng.integers(2, 40, (4, length))
    path = write_reads(tmp_path / "reads.fq", reads, list(map(format_scores, scores)))
    expected = ["".join(np.where(row > 2, list(read), "N")) for read, row in zip(reads, scores, strict=True)]
    assert clean_files(path)[0] == expected


@pytest.mark.parametrize("kit", NANOPORE_PREFIXES)
@pytest.mark.parametrize("length", [200, 2000])
@pytest.mark.parametrize(("error_rate", "min_fraction"), [(0, 0.98), (0.05, 0.85)])
def test_nanopore_adapters_are_trimmed_at_both_ends(tmp_path, kit, length, error_rate, min_fraction):
    rng, prefix = np.random.default_rng(0), NANOPORE_PREFIXES[kit]
    inserts = [generate_dna(rng, length) for _ in range(100)]
    reads = [
        add_errors(prefix[rng.integers(10) :], error_rate, rng)
        + insert
        + reverse_complement(add_errors(prefix[rng.integers(20) :], error_rate, rng))
        for insert in inserts
    ]
    fragments, counts = clean_files(write_fasta(tmp_path / "reads.fa", reads))
    is_trimmed = [
        insert[3:-3] in fragment and len(fragment) <= length + 6
        for insert, fragment in zip(inserts, fragments, strict=True)
    ]
    assert np.mean(is_trimmed) >= min_fraction
    assert get_nonzero_counts(counts) == {"adapter": 100}


def measure_adapter_by_alignment(read, adapter):
    """Return the end of the last best match in `read`, by dynamic programming, or 0."""
    distances, best_score, best_end = [0] * (len(adapter) + 1), 10, 0
    for end, base in enumerate(read[:175], start=1):
        previous, distances = distances, [0]
        for i, expected in enumerate(adapter):
            distances.append(
                min(previous[i] + (expected not in (base, "N")), previous[i + 1] + 1, distances[i] + 1)
            )
        score = len(adapter[-end:].replace("N", "")) - 3 * distances[-1]
        if score >= best_score:
            best_score, best_end = score, end
    return best_end


def test_nanopore_adapters_are_found_as_by_dynamic_programming(tmp_path):
    rng, reads, expected = np.random.default_rng(0), [], []
    for prefix in [*NANOPORE_PREFIXES.values()] * 4:
        flanks = [add_errors(prefix[rng.integers(len(prefix)) :], 0.12, rng) for _ in range(2)]
        reads.append(read := flanks[0] + generate_dna(rng, 100) + reverse_complement(flanks[1]))
        for _ in range(2):
            count = max(measure_adapter_by_alignment(read, adapter) for adapter in NANOPORE_ADAPTERS.values())
            read = reverse_complement(read[count:])
        expected.append(len(read))
    (records,) = RecordFile(write_fasta(tmp_path / "reads.fa", reads))
    assert remove_nanopore_adapters(records)[0].lengths.tolist() == expected


@pytest.mark.parametrize("kit", ["ligation", "native barcode", "rapid barcode"])
def test_nanopore_adapter_between_two_molecules_is_masked(tmp_path, kit):
    rng = np.random.default_rng(0)
    first, second = generate_dna(rng, 500), generate_dna(rng, 500)
    read = first + NANOPORE_PREFIXES[kit] + second
    fragments, _ = clean_files(write_fasta(tmp_path / "reads.fa", [read, reverse_complement(read)]))
    for fragment in (fragments[0], reverse_complement(fragments[1])):
        assert (fragment[:430], fragment[-430:], set(fragment[500:-500])) == (first[:430], second[70:], {"N"})


def test_long_reads_are_detected_whatever_the_batches(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    reads = [generate_dna(rng, length) for length in [100] * 150 + [700] * 106 + [100] * 300]
    path = write_reads(tmp_path / "reads.fq", reads, ["F" + "(" * (len(read) - 1) for read in reads])
    expected, _ = clean_files(path)
    monkeypatch.setattr(scan, "SampleReader", partial(SampleReader, chunk_size=3000))
    assert clean_files(path)[0] == expected
    assert len(expected) == len(reads)


@pytest.mark.parametrize("name", ["artic_test", "krocus_pacbio", "medaka_basecalls"])
def test_real_long_reads_keep_most_kmers_at_any_length(data, tmp_path, name):
    with dnaio.open(data / "formats/tools/reads" / f"{name}.fastq.gz") as records:
        reads = [(record.sequence, record.qualities) for record in records]
    fractions = []
    for length in (300, 1000, 1001):
        pieces = [
            (bases[i : i + length], scores[i : i + length])
            for bases, scores in reads
            for i in range(0, len(bases), length)
        ]
        path = write_reads(tmp_path / "reads.fq", *zip(*pieces, strict=True))
        cleaned, raw = (
            encode_files(path, depth=1, no_clean=flag, sketch_size=10**6) for flag in (False, True)
        )
        fractions.append(cleaned.sketch.counts.sum() / raw.sketch.counts.sum())
    assert min(fractions) > 0.8 and np.ptp(fractions) < 0.02


@pytest.mark.parametrize("no_clean", [False, True])
def test_real_shotgun_sample_rich_in_dimers_is_no_amplicon(data, no_clean):
    path = data / "real/metasub_shotgun/reads/test0/SRR28911052_1.fasta.gz"
    assert encode_files(path, depth=1, no_clean=no_clean).protocol.library == "shotgun"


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
            names=[f"M1:7:HXY:1:1101:{'9' * 9 * row} {pair[mate]}" for row, pair in enumerate(comments)],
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
