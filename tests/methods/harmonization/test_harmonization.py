"""A sample under another protocol must look like itself under that of the references."""

import random
from dataclasses import replace
from functools import cache, partial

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
    select_mates,
    substitute_bases,
    truncate_reads,
)

from geoindex.encode.sample import MAX_HASH, EncodedSample, FragmentCounts, Provenance, Sketch
from geoindex.encode.tables import EncodedTable, TableRow
from geoindex.methods.harmonization import describe_harmonization, fit_harmonization
from geoindex.methods.references import References
from geoindex.settings import Resources, Settings


def add_errors(fragments, rate):
    rng = random.Random(1)
    return [tuple(substitute_bases(read, rate, rng) for read in fragment) for fragment in fragments]


LABEL_NAMES = ("Lima", "Oslo", "Pune")
LABELS = np.repeat(range(3), 4)
PROTOCOLS = {
    "reference": lambda fragments: fragments,
    "r1_only": lambda fragments: select_mates(fragments, 0),
    "r2_only": lambda fragments: select_mates(fragments, 1),
    "short": partial(truncate_reads, length=75),
    "too_short": partial(truncate_reads, length=30),
    "trimmed_start": lambda fragments: [tuple(read[15:] for read in pair) for pair in fragments],
    "primer": partial(add_primers, primers=(PRIMER_515F, "")),
    "unlisted_primers": partial(add_primers, primers=(UNLISTED_PRIMER, UNLISTED_PRIMER[::-1])),
    "spacers": lambda fragments: truncate_reads(add_primers(fragments, (UNLISTED_PRIMER,) * 2, SPACERS), 140),
    "low_quality": add_low_quality_tails,
    "half_low_quality": lambda fragments: add_low_quality_tails(fragments[:150]) + fragments[150:],
    "noisy": partial(add_errors, rate=0.01),
    "duplicated": lambda fragments: fragments * 4,
    "poly_g": lambda fragments: [(x[:60] + "G" * 80, y) for x, y in fragments[:100]] + fragments[100:],
}


@pytest.fixture(scope="module")
def encode(tmp_path_factory):
    return partial(encode_fragments, tmp_path_factory.mktemp("reads"))


@pytest.fixture(scope="module")
def get_sample(encode):
    """Return sample `number`. The first twelve are the references."""

    @cache
    def draw_fragments(number, seed):
        return AmpliconSimulator(seed).draw_fragments(number, LABELS[number % 12], count=300)

    @cache
    def get_encoded(number, protocol="reference", seed=1, no_clean=False):
        return encode(PROTOCOLS[protocol](draw_fragments(number, seed)), no_clean=no_clean)

    return get_encoded


def fit_references(samples, controls=(), labels=LABELS):
    """Fit, and read the result back from its arrays."""
    references = References(
        samples, labels, np.arange(len(labels)), controls, Settings(), Resources(threads=1)
    )
    return fit_harmonization(references)


def fit_confounded(get_sample, protocol, other_protocol="reference", **options):
    """Only the references of the first label have `protocol`."""
    return fit_references(
        [get_sample(i, other_protocol if i >= 4 else protocol, **options) for i in range(12)]
    )


def describe_build(harmonization):
    notes, warnings = describe_harmonization(harmonization, LABEL_NAMES, list("abcdefghijkl"))
    return " ".join(notes), " ".join(warnings)


def measure_difference(one, other):
    """Return the fraction of the two sketches' counts that they do not share."""
    _, rows, other_rows = np.intersect1d(one.sketch.hashes, other.sketch.hashes, return_indices=True)
    shared = np.minimum(one.sketch.counts[rows], other.sketch.counts[other_rows]).sum()
    return 1 - 2 * shared / (one.sketch.counts.sum() + other.sketch.counts.sum())


@pytest.mark.parametrize("seed", [1, 2])
def test_references_of_one_protocol_are_left_alone(get_sample, seed):
    harmonization = fit_confounded(get_sample, "reference", seed=seed)
    for sample in (get_sample(number, seed=seed) for number in range(13)):
        assert harmonization.apply(sample) is sample
        assert harmonization.narrow_to(sample) is None
        assert harmonization.find_mismatch(sample, np.arange(3), is_unknown=True) is None
    assert describe_build(harmonization) == ("", "")


@pytest.mark.parametrize(
    ("protocol", "other_protocol", "no_clean", "property_name"),
    [
        ("r1_only", "reference", False, "read layout"),
        ("r2_only", "reference", False, "read layout"),
        ("short", "reference", False, "read length"),
        ("reference", "short", False, "read length"),
        ("trimmed_start", "reference", False, "read length"),
        ("primer", "reference", False, "primer or spacer"),
        ("spacers", "reference", False, "primer or spacer"),
        ("unlisted_primers", "reference", False, "primer or spacer"),
        ("unlisted_primers", "primer", False, "primer or spacer"),
        ("low_quality", "reference", False, "base quality"),
        ("half_low_quality", "reference", False, "base quality"),
        ("low_quality", "reference", True, "base quality"),
    ],
)
def test_protocol_of_one_label_is_removed(get_sample, protocol, other_protocol, no_clean, property_name):
    harmonization = fit_confounded(get_sample, protocol, other_protocol, no_clean=no_clean)
    twins = [get_sample(12, name, no_clean=no_clean) for name in (protocol, other_protocol)]
    views = list(map(harmonization.apply, twins))
    assert measure_difference(*views) < 0.02 < measure_difference(*twins)
    assert views[0].sketch.counts.sum() > 300 * 80
    for sample, view in zip(twins, views, strict=True):
        assert sample.tree and not view.tree
        assert harmonization.narrow_to(sample) is None
        assert harmonization.find_mismatch(sample, np.arange(3), is_unknown=False) is None
    notes, warnings = describe_build(harmonization)
    assert "references of Lima" in notes and property_name in notes and not warnings


@pytest.mark.parametrize("protocol", ["primer", "unlisted_primers"])
def test_query_that_observes_more_needs_no_refit(get_sample, protocol):
    harmonization, query = fit_confounded(get_sample, "reference"), get_sample(12, protocol)
    assert harmonization.narrow_to(query) is None
    assert measure_difference(harmonization.apply(query), get_sample(12)) < 0.01


@pytest.mark.parametrize("protocol", ["r1_only", "short", "trimmed_start", "low_quality"])
def test_query_that_observes_less_narrows_the_window(get_sample, protocol):
    harmonization, query = fit_confounded(get_sample, "reference"), get_sample(12, protocol)
    narrower = harmonization.narrow_to(query)
    assert measure_difference(narrower.apply(query), narrower.apply(get_sample(12))) < 0.02
    assert narrower.find_mismatch(query, np.arange(3), is_unknown=False) is None
    assert "read length" in harmonization.find_mismatch(query, np.arange(3), is_unknown=False)
    assert narrower.window == harmonization.narrow_to(get_sample(0, protocol)).window != harmonization.window


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize(
    ("protocol", "property_name"), [("noisy", "base quality"), ("duplicated", "duplicates")]
)
def test_noisy_or_duplicated_amplicon_is_corrected_and_not_unknown(get_sample, seed, protocol, property_name):
    harmonization = fit_confounded(get_sample, "reference", seed=seed)
    query, expected = get_sample(12, protocol, seed), get_sample(12, "reference", seed)
    true_hashes = np.concatenate(list(map(hash_kmers, AmpliconSimulator(seed).taxa)))
    sketches = harmonization.apply(query).sketch, expected.sketch
    error_fractions = [
        sketch.counts[~np.isin(sketch.hashes, true_hashes)].sum() / sketch.counts.sum() for sketch in sketches
    ]
    assert error_fractions[0] == pytest.approx(error_fractions[1], abs=0.05)
    assert 0.7 < sketches[0].counts.sum() / sketches[1].counts.sum() <= 1
    assert harmonization.find_mismatch(query, np.arange(3), is_unknown=False) is None
    assert property_name in harmonization.find_mismatch(query, np.arange(3), is_unknown=True)


def test_one_outlier_reference_does_not_narrow_the_window(get_sample):
    samples = [get_sample(0, "short"), *map(get_sample, range(1, 12))]
    harmonization = fit_references(samples)
    assert all(harmonization.apply(sample) is sample for sample in samples[1:])
    assert harmonization.find_mismatch(get_sample(12), np.arange(3), is_unknown=False) is None
    assert describe_build(harmonization)[1].endswith(": a.")


def test_incomparable_query_is_a_mismatch(get_sample, encode):
    harmonization, rng = fit_confounded(get_sample, "reference"), random.Random(1)
    queries = {
        "read length": get_sample(12, "too_short"),
        "amplified region": get_sample(12, seed=2),
        "library type": encode(draw_shotgun_fragments(draw_sequence(50_000, rng), 300, rng)),
    }
    for property_name, query in queries.items():
        assert harmonization.narrow_to(query) is None
        assert property_name in harmonization.find_mismatch(query, np.arange(3), is_unknown=False)


@pytest.mark.parametrize(("protocol", "property_name"), [("poly_g", "poly-G"), ("too_short", "read length")])
def test_remaining_difference_is_named_and_withholds_the_calls_that_it_favors(
    get_sample, protocol, property_name
):
    harmonization = fit_confounded(get_sample, protocol, no_clean=True)
    warnings = describe_build(harmonization)[1]
    assert "references of Lima" in warnings and property_name in warnings
    affected, unaffected = (get_sample(12, name, no_clean=True) for name in (protocol, "reference"))
    lima_first, oslo_first = np.array([0, 1, 2]), np.array([1, 2, 0])
    assert property_name in harmonization.find_mismatch(affected, lima_first, is_unknown=False)
    assert property_name in harmonization.find_mismatch(unaffected, oslo_first, is_unknown=False)
    assert harmonization.find_mismatch(affected, oslo_first, is_unknown=False) is None
    assert harmonization.find_mismatch(unaffected, lima_first, is_unknown=False) is None


class ShotgunSurvey:
    """Three labels share twenty genomes. The first label also has a genome of its own, and a contaminant."""

    def __init__(self, seed, encode):
        self.rng = rng = random.Random(seed)
        self.shared, self.marker, self.contaminant = (
            draw_sequence(size, rng) for size in (40_000, 3000, 6000)
        )
        self.samples = []
        for label in LABELS:
            fragments = self.draw(self.shared, 500)
            if label == 0:
                fragments += self.draw(self.marker, 200) + self.draw(self.contaminant, 80)
            self.samples.append(encode(fragments))

    def draw(self, genome, count):
        return draw_shotgun_fragments(genome, count, self.rng)


def measure_kept_fraction(genome, sample, view):
    hashes = hash_kmers(genome)
    before, after = (
        sketch.counts[np.isin(sketch.hashes, hashes)].sum() for sketch in (sample.sketch, view.sketch)
    )
    return after / before


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_shallow_blank_with_cross_talk_removes_the_contaminant_only(encode, seed):
    survey = ShotgunSurvey(seed, encode)
    blank = (
        survey.draw(survey.contaminant, 25) + survey.draw(survey.shared, 2) + survey.draw(survey.marker, 1)
    )
    sample = survey.samples[0]
    harmonization = fit_references(survey.samples, [encode(blank)])
    view = harmonization.apply(sample)
    assert measure_kept_fraction(survey.contaminant, sample, view) < 0.15  # the blank lacks half of it
    assert measure_kept_fraction(survey.marker, sample, view) > 0.75
    assert measure_kept_fraction(survey.shared, sample, view) > 0.9
    assert not view.tree
    assert "controls" in harmonization.find_mismatch(sample, np.arange(3), is_unknown=True)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_blank_of_cross_talk_keeps_the_signal(encode, seed):
    survey = ShotgunSurvey(seed, encode)
    blank = survey.draw(survey.shared, 60) + survey.draw(survey.marker, 8)
    sample = survey.samples[0]
    view = fit_references(survey.samples, [encode(blank)]).apply(sample)
    assert measure_kept_fraction(survey.marker, sample, view) > 0.8
    assert measure_kept_fraction(survey.shared, sample, view) > 0.7


def test_empty_blank_changes_nothing(get_sample):
    samples = list(map(get_sample, range(12)))
    blank = EncodedSample(samples[0].provenance, samples[0].sketch.filter_by_max_hash(0), FragmentCounts())
    assert fit_references(samples, [blank]).apply(samples[0]) is samples[0]


def test_duplicated_shotgun_query_is_deduplicated_and_not_unknown(encode):
    survey = ShotgunSurvey(1, encode)
    harmonization, fragments = fit_references(survey.samples), survey.draw(survey.shared, 300)
    query, expected = encode(fragments * 4), encode(fragments)
    view = harmonization.apply(query)
    assert measure_difference(view, expected) < 0.001
    assert view.fragment_counts.kept == pytest.approx(300, abs=1)
    assert harmonization.find_mismatch(query, np.arange(3), is_unknown=False) is None
    assert "duplicates" in harmonization.find_mismatch(query, np.arange(3), is_unknown=True)
    assert harmonization.find_mismatch(expected, np.arange(3), is_unknown=True) is None


def test_amplicon_without_shared_kmers_is_aligned_by_its_first_bases(get_sample):
    harmonization = fit_confounded(get_sample, "reference")
    anchors = replace(harmonization.anchors, hashes=harmonization.anchors.hashes + np.uint64(1))
    harmonization = replace(harmonization, anchors=anchors)
    assert harmonization.find_mismatch(get_sample(12), np.arange(3), is_unknown=False) is None
    assert "region" in harmonization.find_mismatch(get_sample(12, seed=2), np.arange(3), is_unknown=False)


def make_samples(counts):
    hashes, names = np.arange(counts.shape[1], dtype=np.uint64), np.arange(counts.shape[1]).astype(str)
    return [
        EncodedSample(
            Provenance(str(index), ()),
            Sketch(hashes[row > 0], row[row > 0].astype(np.uint32), MAX_HASH),
            feature_names=names[row > 0].tolist(),
        )
        for index, row in enumerate(counts)
    ]


def test_table_loses_the_columns_of_contaminants_as_its_rows_would(monkeypatch):
    counts = np.random.default_rng(0).poisson(np.arange(30) % 7 * 20 + 1, (12, 30))
    table, blanks = (
        EncodedTable.from_samples(make_samples(counts)),
        make_samples(np.array([[900, 2, 3, 0, 0, 0, 0, 700]])),
    )
    expected = fit_references(list(table), blanks).apply_to_samples(list(table), threads=1)
    with monkeypatch.context() as patch:
        patch.setattr(TableRow, "protocol", property(lambda row: pytest.fail("a row was visited")))
        actual = fit_references(table, blanks).apply_to_samples(table, threads=1)
        assert fit_references(table).apply_to_samples(table, threads=1) is table
    assert set(table.feature_names) - set(actual.feature_names) == {"0", "7"}
    for row, view in zip(actual, expected, strict=True):
        np.testing.assert_equal(vars(row.sketch), vars(view.sketch))
