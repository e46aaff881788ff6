import shutil
import subprocess

import dnaio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference_implementations import (
    clean_files,
    generate_dna,
    measure_merge_rates,
    read_genome_codes,
    reverse_complement,
    write_reads,
)


def write_pairs(directory, pairs, qualities=(None, None)):
    return [
        write_reads(directory / f"R{mate + 1}.fq", reads, qualities[mate] and [qualities[mate]])
        for mate, reads in enumerate(zip(*pairs, strict=True))
    ]


@given(
    seed=st.integers(0, 10**6), insert=st.integers(24, 900), lengths=st.tuples(*[st.integers(24, 400)] * 2)
)
def test_mates_of_any_length_merge_to_their_insert_or_stay_unmerged(tmp_path, seed, insert, lengths):
    rng = np.random.default_rng(seed)
    fragment = generate_dna(rng, insert)
    first = (fragment + generate_dna(rng, 400))[: lengths[0]]
    second = (reverse_complement(fragment) + generate_dna(rng, 400))[: lengths[1]]
    (actual,), counts = clean_files(*write_pairs(tmp_path, [(first, second)]), no_clean=True)
    overlap, unmerged = sum(lengths) - insert, f"{first}N{reverse_complement(second)}"
    assert actual in ([fragment] if overlap >= 20 else [unmerged] if overlap < 11 else [fragment, unmerged])
    assert counts.merged == (actual == fragment)


@pytest.mark.parametrize(
    ("letters", "qualities", "winner"),
    [("AC", "F#", "A"), ("AC", "#F", "C"), ("AC", "FF", "A"), ("NC", "F#", "C"), ("AN", "#F", "A")],
)
def test_higher_quality_base_wins_a_disagreement(tmp_path, letters, qualities, winner):
    rng = np.random.default_rng(1)
    left, right = generate_dna(rng, 70), generate_dna(rng, 70)
    first, second = (left + letters[0] + right)[:100], reverse_complement(left + letters[1] + right)[:100]
    scores = ["5" * 70 + quality + "5" * 29 for quality in qualities]
    assert clean_files(*write_pairs(tmp_path, [(first, second)], scores), no_clean=True)[0] == [
        left + winner + right
    ]


def test_no_merge_trim_left_and_merged_only(tmp_path):
    rng = np.random.default_rng(2)
    short, long = generate_dna(rng, 160), generate_dna(rng, 400)
    paths = write_pairs(
        tmp_path, [(insert[:100], reverse_complement(insert)[:100]) for insert in (short, long)]
    )
    unmerged = [f"{insert[:100]}N{insert[-100:]}" for insert in (short, long)]
    assert clean_files(*paths)[0] == [short, unmerged[1]]
    assert clean_files(*paths, no_merge=True)[0] == unmerged
    assert clean_files(*paths, trim_left=(19, 7))[0] == [short[19:-7], unmerged[1][19:-7]]
    fragments, counts = clean_files(*paths, merged_only=True)
    assert (fragments, counts.fragments, counts.merged, counts.kept) == ([short], 2, 1, 1)


@pytest.mark.parametrize("motif", ["A", "G", "CA", "AAT", "GATA", "TTAGGG", "N"])
def test_low_complexity_ends_do_not_merge(tmp_path, motif):
    rng = np.random.default_rng(3)
    ends = [(motif * 80)[:length] for length in range(8, 80)]
    pairs = [(generate_dna(rng, 70) + end, reverse_complement(end + generate_dna(rng, 70))) for end in ends]
    assert clean_files(*write_pairs(tmp_path, pairs), no_clean=True)[1].merged == 0


def test_merge_rates_on_random_sequence(tmp_path):
    true_rate, false_rate = measure_merge_rates(
        np.random.default_rng(5).integers(4, size=10**6, dtype=np.uint8), tmp_path
    )
    assert true_rate >= 0.99
    assert false_rate <= 0.001


@pytest.mark.parametrize(("directory", "max_false_rate"), [("genomes", 0.001), ("host", 0.003)])
def test_merge_rates_on_real_genomes(data, tmp_path, directory, max_false_rate):
    """Human sequence has repeats whose copies are too similar to distinguish from an overlap."""
    true_rate, false_rate = measure_merge_rates(
        read_genome_codes(*sorted((data / directory).glob("*.gz"))), tmp_path
    )
    assert true_rate >= 0.99
    assert false_rate <= max_false_rate


@pytest.mark.skipif(not shutil.which("flash"), reason="flash is not installed")
@pytest.mark.parametrize("collection", ["atacama_soil", "lake_erie"])
def test_real_pairs_merge_as_flash_merges_them(data, tmp_path, collection):
    paths = tmp_path / "R1.fq", tmp_path / "R2.fq"
    for mate, path in enumerate(paths, start=1):
        with dnaio.open(path, mode="w") as out:
            files = sorted((data / "real" / collection / "reads").glob(f"*_R{mate}.*"))
            for number, read in enumerate(read for file in files for read in dnaio.open(file)):
                out.write(dnaio.SequenceRecord(str(number), read.sequence, read.qualities))
    subprocess.run(["flash", "-M", "300", "-q", *paths], cwd=tmp_path, check=True)
    expected = {int(read.name): len(read) for read in dnaio.open(tmp_path / "out.extendedFrags.fastq")}
    (fragments, counts), (unmerged, _) = (
        clean_files(*paths, k=7, no_clean=True),
        clean_files(*paths, k=7, no_clean=True, no_merge=True),
    )
    assert counts.kept == counts.fragments
    actual = {row: len(each) for row, each in enumerate(fragments) if each != unmerged[row]}
    assert np.mean([actual[row] == expected[row] for row in actual.keys() & expected.keys()]) >= 0.98
    assert len(actual) >= 0.95 * len(expected)
