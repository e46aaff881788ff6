import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference_implementations import (
    count_canonical_kmers,
    encode_files,
    generate_dna,
    reverse_complement,
    write_fasta,
)
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

from geoindex import Settings
from geoindex.encode.signatures import SparseCounts, compute_signatures, counting


@given(reads=st.lists(st.text("ACGT" * 6 + "N", max_size=300), min_size=1, max_size=5), k=st.integers(2, 6))
def test_signatures_equal_reference_counts_on_either_strand(tmp_path, reads, k):
    reads = [read + "ACGTTGCA" for read in reads]
    expected = sorted(count_canonical_kmers(read, k) for read in reads)
    for strand in (reads, map(reverse_complement, reads)):
        sample = encode_files(
            write_fasta(tmp_path / "reads.fa", strand), k=7, signature_k=k, no_clean=True, depth=1
        )
        assert sorted(sample.signature_counts.tolist()) == expected


def test_counts_do_not_overflow(tmp_path):
    sample = encode_files(write_fasta(tmp_path / "reads.fa", ["A" * 70_004, "ACGT" * 10]))
    assert sample.signature_counts.max() == 70_000


def test_subsample_is_uniform_and_independent_of_thread_count(tmp_path):
    # The number of leading As encodes the read's decile in the file.
    reads = ["A" * (2 + row // 3000) + "CG" * 40 for row in range(30_000)]
    path = write_fasta(tmp_path / "reads.fa", reads)
    one, two = (
        encode_files(path, signature_k=2, signature_reads=2000, threads=threads) for threads in (1, 2)
    )
    assert np.array_equal(one.signature_counts, two.signature_counts)
    assert one.tree[0].sizes.tolist() == [2000]
    tenths = np.bincount(one.signature_counts[:, 0])[1:]
    assert len(tenths) == 10
    assert np.abs(tenths - 200).max() < 50


def test_subsample_is_independent_of_when_pending_fragments_are_counted(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    path = write_fasta(tmp_path / "reads.fa", [generate_dna(rng, 1500) for _ in range(2500)])
    expected = encode_files(path, signature_reads=300, depth=1).signature_counts
    monkeypatch.setattr(counting, "_MAX_PENDING_BYTES", 0)
    assert np.array_equal(encode_files(path, signature_reads=300, depth=1).signature_counts, expected)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((50, 512), np.uint8), ((7, 10), np.uint32), ((0, 136), np.uint8)]
)
def test_sparse_counts_round_trip(shape, dtype):
    counts = np.random.default_rng(0).poisson(0.6, shape).astype(dtype)
    restored = SparseCounts.from_dense(counts).to_dense(shape[1])
    assert restored.dtype == dtype
    assert np.array_equal(restored, counts)


def measure_distortions(points, tree):
    """Return each level's mean squared distance, with every point sent down the tree."""
    nodes, distortions = np.zeros(len(points), int), []
    for level in tree[1:]:
        distances = (points**2).sum(1)[:, None] - 2 * points @ level.centroids.T + (level.centroids**2).sum(1)
        distances[level.parents != nodes[:, None]] = np.inf
        nodes = distances.argmin(axis=1)
        distortions.append(distances.min(axis=1).mean())
    return distortions


def measure_sklearn_distortions(points, order, depth, seed):
    nodes, distortions = [points], []
    for _ in range(depth - 1):
        children = []
        for node in nodes:
            count = min(order, len(np.unique(node, axis=0)))
            labels = KMeans(count, n_init=1, random_state=seed).fit_predict(node)
            children += [node[labels == label] for label in range(count)]
        nodes = children
        distortions.append(sum(((node - node.mean(axis=0)) ** 2).sum() for node in nodes) / len(points))
    return distortions


def assert_as_good_as_sklearn(path, **overrides):
    overrides |= {"keep_signatures": None, "signature_reads": 5000}
    settings, sample = Settings(**overrides), encode_files(path, **overrides)
    points = compute_signatures(sample.signature_counts, settings, sample.signature_mean)
    with threadpool_limits(1):
        expected = np.mean(
            [measure_sklearn_distortions(points, settings.order, settings.depth, seed) for seed in range(3)],
            axis=0,
        )
    assert (np.array(measure_distortions(points, sample.tree)) <= 1.015 * expected).all()
    assert np.allclose(sample.tree[0].centroids[0], points.mean(axis=0), atol=1e-5)
    for upper, lower in zip(sample.tree, sample.tree[1:], strict=False):
        assert np.array_equal(np.bincount(lower.parents, lower.sizes), upper.sizes)


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"order": 20, "depth": 2, "signature_k": 4},
        {"order": 2, "depth": 4},
        {"signature_dims": 40},
        {"centre": True},
    ],
)
def test_distortion_on_simulated_reads(dataset, tmp_path, overrides):
    assert_as_good_as_sklearn(dataset.survey.write_sample("tsvq", "Osaka", 2000)["reads1"], **overrides)


@pytest.mark.parametrize("name", ["gut_shotgun_strain/reads/G88884", "mouse_cages/reads/recip.220.WT.OB1.D7"])
def test_distortion_on_real_reads(data, name):
    assert_as_good_as_sklearn(data / "real" / f"{name}.fastq.gz")


def test_cluster_of_identical_reads_is_its_own_only_child(tmp_path):
    rng = np.random.default_rng(0)
    path = write_fasta(tmp_path / "reads.fa", [generate_dna(rng, 100) for _ in range(3)] * 5)
    assert [level.sizes.tolist() for level in encode_files(path, depth=4).tree] == [[15], *[[5, 5, 5]] * 3]
    assert [len(level.sizes) for level in encode_files(path, depth=1).tree] == [1]


def test_full_rank_projection_preserves_distances(dataset):
    counts = encode_files(dataset.rows[0]["reads1"], signature_k=4).signature_counts[:50]
    original, rotated = (
        compute_signatures(counts, Settings(signature_k=4, signature_dims=n), None) for n in (None, 136)
    )
    assert not np.allclose(original, rotated)
    assert np.allclose(original @ original.T, rotated @ rotated.T, atol=1e-5)


def test_api_returns_signatures_and_tree(index):
    sample = index.sample("ref0-0")
    assert sample.signatures.shape == (sample.fragment_counts.kept, 512)
    assert np.allclose(np.linalg.norm(sample.signatures, axis=1), 1)
    assert np.allclose(sample.tree[0].centroids[0], sample.signatures.mean(axis=0), atol=1e-6)
