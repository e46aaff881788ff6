"""The protocol profile, and the arrays that harmonization needs."""

import json
import random
import re
from collections import defaultdict
from functools import partial

import numpy as np
import pytest
from amplicon_simulation import (
    PRIMER_515F,
    SPACERS,
    UNLISTED_PRIMER,
    AmpliconSimulator,
    add_low_quality_tails,
    add_primers,
    draw_sequence,
    draw_shotgun_fragments,
    encode_fragments,
    hash_kmers,
    reverse_complement,
    select_mates,
    substitute_bases,
    truncate_reads,
)

from geoindex.encode import scan
from geoindex.encode.protocol import MAX_OFFSETS, NO_OFFSET, ProtocolProfile, profiler
from geoindex.reads.batches import SampleReader

K = 24
SEEDS = (1, 2, 3)


@pytest.fixture
def encode(tmp_path):
    return partial(encode_fragments, tmp_path)


def draw_amplicons(seed=1, count=500):
    return AmpliconSimulator(seed).draw_fragments("sample", "label", count)


def draw_duplicated_fragments(seed, molecule_count, count):
    rng = random.Random(seed)
    return rng.choices(draw_shotgun_fragments(draw_sequence(300_000, rng), molecule_count, rng), k=count)


def test_profile_has_lengths_layout_and_quality(encode):
    fragments = [(first, second[:100]) for first, second in add_low_quality_tails(draw_amplicons(), start=90)]
    profile = encode(fragments).protocol
    assert (profile.layout, profile.library) == ("paired", "amplicon")
    assert (profile.read_length, profile.mate_length) == (140, 100)
    assert (profile.min_read_length, profile.max_read_length) == (100, 140)
    assert profile.low_quality_fraction == pytest.approx(60 / 240)
    assert profile.mean_quality == pytest.approx(-10 * np.log10(0.25 * 10**-0.8 + 0.75 * 10**-3.7), abs=0.01)
    assert ProtocolProfile.from_stored(json.loads(json.dumps(profile.to_stored()))) == profile

    single = encode(select_mates(fragments, 0)).protocol
    assert (single.layout, single.mate_length) == ("single", None)


@pytest.mark.parametrize("seed", SEEDS)
def test_library_type_is_not_confused_by_spacers_or_duplicates(encode, seed):
    with_spacers = add_primers(draw_amplicons(seed), (UNLISTED_PRIMER, ""), SPACERS)
    assert encode(with_spacers).protocol.library == "amplicon"
    assert encode(with_spacers[:40]).protocol.library == "amplicon"
    assert encode(draw_duplicated_fragments(seed, 200, 2000)).protocol.library == "shotgun"
    assert encode(draw_duplicated_fragments(seed, 1000, 40)).protocol.library is None


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("primer", "spacers", "expected"),
    [
        ("", ("",), (None, None, 0, 0)),
        (PRIMER_515F, ("",), (PRIMER_515F, "515F", 0, 0)),
        (PRIMER_515F, SPACERS, (PRIMER_515F, "515F", 0, 7)),
        (PRIMER_515F, ("ACGTAC",), (PRIMER_515F, "515F", 6, 6)),
        (UNLISTED_PRIMER, ("",), ("N" * len(UNLISTED_PRIMER), None, 0, 0)),
        (UNLISTED_PRIMER, SPACERS, ("N" * len(UNLISTED_PRIMER), None, 0, 7)),
        ("NNNN" + UNLISTED_PRIMER, ("",), ("N" * len(UNLISTED_PRIMER), None, 4, 4)),
    ],
)
def test_primer_and_spacer_are_found(encode, seed, primer, spacers, expected):
    row = encode(add_primers(draw_amplicons(seed), (primer, primer), spacers)).protocol.to_row()
    assert (row["primer"], row["primer_name"], row["min_spacer"], row["max_spacer"]) == expected
    assert (row["mate_primer"], row["mate_primer_name"]) == expected[:2]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("rate", "tail_rate"), [(0.002, 0.002), (0.02, 0.02), (0.002, 0.05)])
def test_error_rates_are_estimated_without_qualities(encode, seed, rate, tail_rate):
    rng = random.Random(seed)
    taxa = rng.choices(AmpliconSimulator(seed).taxa, k=2000)
    reads = [
        substitute_bases(taxon[:120], rate, rng) + substitute_bases(taxon[120:], tail_rate, rng)
        for taxon in taxa
    ]
    error_rates = 1 - encode([(read,) for read in reads]).protocol_arrays["forward_accuracy"].astype(
        float
    ) ** (1 / K)
    assert error_rates[:70].mean() == pytest.approx(rate, rel=0.3)
    assert error_rates[120:200].mean() == pytest.approx(tail_rate, rel=0.3)


@pytest.mark.parametrize("read_length", [100, 140])
def test_offsets_counts_and_coverage_match_their_definition(encode, read_length):
    """Mates of 140 bases merge, and those of 100 do not. Offsets do not count the spacers."""
    rng = random.Random(1)
    inserts = [
        PRIMER_515F.replace("Y", "C").replace("M", "A") + taxon[:200] for taxon in AmpliconSimulator().taxa
    ]
    inserts = rng.choices(inserts, k=300)
    spacers = rng.choices(SPACERS, k=len(inserts))
    pairs = [(x + insert, reverse_complement(insert)) for x, insert in zip(spacers, inserts, strict=True)]
    sample = encode(truncate_reads(pairs, read_length), sketch_size=2000)

    offsets, coverage = (defaultdict(list), defaultdict(list)), np.zeros((2, MAX_OFFSETS))
    for spacer, insert in zip(spacers, inserts, strict=True):
        sequence = spacer + insert
        for position, value in enumerate(hash_kmers(sequence).tolist()):
            for side, cycle in enumerate((position, len(sequence) - K - position)):
                if read_length == 140 or cycle + K <= read_length:
                    offsets[side][value].append(offset := cycle - (0 if side else len(spacer)))
                    coverage[side, max(offset, 0)] += offset >= 0
    for side, name in enumerate(("forward", "reverse")):
        expected = [offsets[side][value] for value in sample.sketch.hashes.tolist()]
        arrays = sample.protocol_arrays
        assert arrays[f"{name}_offsets"].tolist() == [
            round(np.mean(values)) if values else NO_OFFSET for values in expected
        ]
        assert arrays[f"{name}_counts"].tolist() == list(map(len, expected))
        assert arrays[f"{name}_coverage"][:190] == pytest.approx(coverage[side, :190] / 300, abs=1e-3)
    assert np.isnan(sample.protocol_arrays["forward_coverage"][200]) == (read_length == 140)


@pytest.mark.parametrize("seed", SEEDS)
def test_duplicate_counts_leave_the_counts_of_the_distinct_fragments(encode, seed):
    fragments = draw_duplicated_fragments(seed, 300, 1200)
    distinct_fragments = list(dict.fromkeys(fragments))
    sample, expected = encode(fragments), encode(distinct_fragments)
    assert sample.protocol.duplicate_fraction == pytest.approx(1 - len(distinct_fragments) / 1200)
    assert np.array_equal(
        sample.sketch.counts - sample.protocol_arrays["duplicate_counts"], expected.sketch.counts
    )
    assert not expected.protocol_arrays


def test_duplicates_are_found_despite_their_own_sequencing_errors(encode):
    rng, molecules = random.Random(1), draw_duplicated_fragments(1, 300, 1200)
    sample = encode([tuple(substitute_bases(read, 0.003, rng) for read in pair) for pair in molecules])
    assert sample.protocol.duplicate_fraction == pytest.approx(1 - len(set(molecules)) / 1200, abs=0.02)


def test_duplicates_from_deep_coverage_are_not_taken_for_pcr_duplicates(encode):
    rng = random.Random(1)
    abundant, rare = (draw_shotgun_fragments(draw_sequence(size, rng), 1000, rng) for size in (900, 300_000))
    sample = encode(select_mates(abundant + rare, 0))
    assert sample.protocol.duplicate_fraction > 0.2
    assert not sample.protocol_arrays


@pytest.mark.parametrize("library", ["amplicon", "shotgun"])
def test_profile_does_not_depend_on_batches(encode, monkeypatch, library):
    monkeypatch.setattr(profiler, "_DUPLICATE_CHECKPOINT", 500)
    monkeypatch.setattr(profiler, "_DUPLICATE_MEMORY", 1500)
    if library == "amplicon":
        fragments = add_primers(draw_amplicons(count=2500), (PRIMER_515F, ""), SPACERS)
    else:
        fragments = draw_duplicated_fragments(1, 1000, 2500)
    expected = encode(fragments, sketch_size=5000, no_clean=True)
    monkeypatch.setattr(scan, "SampleReader", partial(SampleReader, chunk_size=20_000))
    sample = encode(fragments, sketch_size=5000, no_clean=True)
    assert sample.protocol == expected.protocol
    assert expected.protocol_arrays
    np.testing.assert_equal(sample.protocol_arrays, expected.protocol_arrays)


def test_stored_consensus_of_format_2_is_reduced_to_a_fingerprint(encode):
    consensus = UNLISTED_PRIMER + "ACGT" * 6
    start = {
        "consensus": consensus,
        "primer_length": 22,
        "primer_name": None,
        "min_spacer": 0,
        "max_spacer": 3,
    }
    profile = ProtocolProfile.from_stored(
        encode(draw_amplicons()).protocol.to_stored() | {"read_starts": [start] * 2}
    )
    expected = [(code in "AGRW") + 2 * (code in "CTYW") for code in consensus[:32]]
    assert profile.forward.base_classes.tolist() == expected
    assert profile.forward.is_primer_degenerate and profile.to_row()["primer"] == "N" * 22
    assert not re.search("[ACGT]{4}", json.dumps([profile.to_stored(), profile.to_row()]))
