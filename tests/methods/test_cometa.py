from collections import Counter

import numpy as np
import pytest
from reference_implementations import generate_dna, list_kmers, reverse_complement, write_fasta
from sourmash.minhash import hash_murmur

from geoindex import GeoindexWarning, Index, Options, Settings
from geoindex.methods.kmers.options import SUMS


def build_index(directory, samples, **settings):
    """`samples` lists (label, reads)."""
    rows = [
        {
            "sample": f"s{sample_index}",
            "label": label,
            "reads1": write_fasta(directory / f"s{sample_index}.fa", reads),
        }
        for sample_index, (label, reads) in enumerate(samples)
    ]
    return Index.build(directory / "index", rows, settings=Settings(signature_k=3, depth=1, **settings))


def query_scores(index, path, **options):
    (answer,) = index.query(path, method="kmers", options=Options(**options))
    return {entry.label: entry.score for entry in answer.ranking}


def test_scores_match_the_worked_example_of_kawulok(tmp_path):
    rng = np.random.default_rng(0)
    one, two, three = (generate_dna(rng, 100) for _ in range(3))
    reads_by_label = {
        "D1": [one],
        "D2": [one, two, three[:88]],
        "D3": [one, three[:90]],
        "D4": [one, two[:30]],
    }
    reads_by_label |= {"D5": [three[:49]], "D6": [three[50:]]}
    index = build_index(tmp_path, reads_by_label.items(), exact_kmers=True, min_count=1)
    path = write_fasta(tmp_path / "query.fa", [one, two, three])
    points_by_sum = {"simple": (2, 1, 1), "fractional": (4 / 3, 1 / 3, 1 / 3), "weighted": (1.39, 0.39, 0.22)}
    for kind, points in points_by_sum.items():
        scores = query_scores(index, path, max_labels=3, sum=kind)
        expected = {"D1": 0, "D4": 0, "D5": 0, **dict(zip(("D2", "D3", "D6"), points, strict=True))}
        assert {label: 3 * score for label, score in scores.items()} == pytest.approx(expected, abs=0.005)


def compute_reference_tables(samples, k, min_count, per):
    pools = {}
    for sample_index, (label, reads) in enumerate(samples):
        pool = pools.setdefault((label, sample_index if per == "sample" else None), Counter())
        pool.update(kmer for read in reads for _, kmer in list_kmers(read, k))
    tables = {label: set() for label, _ in samples}
    for (label, _), pool in pools.items():
        tables[label] |= {kmer for kmer, count in pool.items() if count >= min_count}
    return tables


def compute_reference_scores(tables, rates_by_read, options):
    points = dict.fromkeys(tables, 0.0)
    for rates in rates_by_read:
        matched = {label: rate for label, rate in rates.items() if rate >= options.min_match}
        for label, rate in matched.items() if len(matched) <= (options.max_labels or len(tables)) else ():
            votes = {"simple": 1, "fractional": 1 / len(matched), "weighted": rate / sum(matched.values())}
            points[label] += votes[options.sum] / len(rates_by_read)
    return points


def simulate_samples(labels, seed):
    rng = np.random.default_rng(seed)
    genome = generate_dna(rng, 3000)

    def draw_reads(count):
        pieces = (genome[start : start + rng.integers(40, 200)] for start in rng.integers(2900, size=count))
        mutated = (piece[:30] + rng.choice(list("ACGTN")) + piece[31:] for piece in pieces)
        return [reverse_complement(read) if rng.random() < 0.5 else read for read in mutated]

    return [(f"L{sample_index % labels}", draw_reads(30)) for sample_index in range(labels + 6)], draw_reads(
        120
    )


@pytest.mark.parametrize(("labels", "per"), [(3, "sample"), (3, "class"), (100, "sample")])
def test_exact_scores_equal_the_reference_implementation(tmp_path, labels, per):
    samples, reads = simulate_samples(labels, labels)
    index = build_index(
        tmp_path, samples, k=17, exact_kmers=True, min_count=2, min_count_per=per, sketch_size=50
    )
    tables = compute_reference_tables(samples, 17, 2, per)
    stored = index.sql("SELECT label, hash FROM class_kmers")
    assert {(row["label"], row["hash"]) for row in stored} == {
        (label, hash_murmur(kmer)) for label, table in tables.items() for kmer in table
    }

    def compute_rate(read, read_kmers, table):
        return len({position + i for position, kmer in read_kmers if kmer in table for i in range(17)}) / len(
            read
        )

    located = [(read, list_kmers(read, 17)) for read in reads]
    rates = [{label: compute_rate(*item, table) for label, table in tables.items()} for item in located]
    path = write_fasta(tmp_path / "query.fa", reads)
    for kind in SUMS:
        for min_match, max_labels in ((0.5, None), (0.2, labels // 2), (1, None)):
            options = Options(min_match=min_match, max_labels=max_labels, sum=kind)
            expected = compute_reference_scores(tables, rates, options)
            assert any(expected.values()) or max_labels
            assert query_scores(index, path, **vars(options)) == pytest.approx(expected, abs=1e-11)


def test_sampled_tables_score_sampled_kmers_and_report_the_rate(tmp_path):
    samples, reads = simulate_samples(3, 1)
    index = build_index(tmp_path, samples, min_count=1, sketch_size=40)
    threshold = index.sql("SELECT kmer_threshold FROM build")[0]["kmer_threshold"]
    tables = compute_reference_tables(samples, 24, 1, "sample")
    sampled = [[kmer for _, kmer in list_kmers(read, 24) if hash_murmur(kmer) <= threshold] for read in reads]
    assert not all(sampled)
    rates = [
        {x: np.mean([kmer in tables[x] for kmer in subset]) for x in tables} for subset in sampled if subset
    ]
    path = write_fasta(tmp_path / "query.fa", reads)
    assert query_scores(index, path) == pytest.approx(compute_reference_scores(tables, rates, Options()))
    assert f"1 k-mer in {2**64 / threshold:.1f}" in index.query(path, method="kmers")[0].note


def test_outlying_deep_reference_is_excluded_with_a_warning(tmp_path):
    samples, _ = simulate_samples(3, 2)
    deep = ("L0", [generate_dna(np.random.default_rng(3), 200_000)])
    with pytest.warns(GeoindexWarning, match="kmers method leaves out 1 reference.*s9"):
        index = build_index(tmp_path, [*samples, deep], min_count=1, sketch_size=5000)
    assert index.sql("SELECT kmer_threshold FROM build") == [{"kmer_threshold": 2**64 - 1}]


def test_markers_and_evidence_are_unique_to_one_label(tmp_path, cli):
    rng = np.random.default_rng(4)
    common, only_a, only_b, once = (generate_dna(rng, 100) for _ in range(4))
    samples = [
        ("A", [common, only_a, once]),
        *[("A", [common, only_a] * n) for n in (1, 2)],
        ("B", [common, only_b]),
    ]
    index = build_index(tmp_path, samples, min_count=1)
    markers = {row["hash"] for row in index.sql("SELECT hash FROM marker_kmers WHERE label = 'A'")}
    assert markers == {hash_murmur(kmer) for _, kmer in list_kmers(only_a, 24)}
    query = write_fasta(tmp_path / "swab.fa", [common, only_a[:60], only_b[:30], only_a, only_a])
    arguments = ("query-sample", index.path, query, "--method", "sketch", "--evidence")
    assert cli(*arguments, tmp_path / "evidence.fasta").status == 0
    lines = (tmp_path / "evidence.fasta").read_text().splitlines()
    assert lines == [">swab_4 lead=100 label=A", only_a, ">swab_2 lead=60 label=A", only_a[:60]]
    assert "is also an input" in cli(*arguments, query).err
