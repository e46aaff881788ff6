import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geoindex.encode.signatures import normalize_rows
from geoindex.methods.signatures.centroids import Centroids
from geoindex.methods.signatures.graph import Graph, build_graph, update_graph
from geoindex.methods.signatures.votes import (
    Neighbours,
    cast_votes,
    compute_held_out_votes,
    compute_label_votes,
    search_exactly,
    search_graph,
)
from geoindex.runtime.disk_arrays import make_readonly_view

ALL_POINTS = slice(None)


def make_vectors(rng, count, dimensions=16):
    return (rng.random((count, dimensions)) / dimensions**0.5).astype(np.float32)


def make_centroids(vectors, reference_indices=None):
    owners = np.arange(len(vectors)) if reference_indices is None else reference_indices
    return Centroids(*map(make_readonly_view, (vectors, (vectors**2).sum(axis=1) / 2, owners)))


def compute_recall(links, vectors, points):
    neighbours = search_graph(make_centroids(vectors), Graph(links), points, 3)
    expected = np.sort(np.linalg.norm(vectors - points[:, None], axis=2))[:, 2:3]
    return (neighbours.distances <= expected + 1e-6).mean()


def test_votes_are_reciprocal_ranks_and_ties_go_to_the_smaller_distance():
    neighbours = Neighbours(np.array([[0, 1, 2], [1, 0, 2]]), np.array([[0.2, 0.3, 0.4], [0.1, 0.3, 0.5]]))
    by_reference = cast_votes(neighbours, np.arange(4))
    assert by_reference.values * 2 * (1 + 1 / 2 + 1 / 3) == pytest.approx([1.5, 1.5, 2 / 3, 0])
    assert by_reference.order().tolist() == [1, 0, 2, 3]
    assert cast_votes(neighbours, np.array([0, 1, 0, 1])).order().tolist() == [0, 1]


@given(
    seed=st.integers(0, 999),
    size=st.sampled_from([1, 2, 40, 5000]),
    count=st.integers(1, 30),
    holdout_fraction=st.sampled_from([0, 0.5, 1]),
)
def test_exact_search_equals_sorting_all_distances(seed, size, count, holdout_fraction):
    rng = np.random.default_rng(seed)
    vectors = make_vectors(rng, size)[rng.integers(size, size=size)]  # with duplicates
    points, holdout_mask = (
        make_vectors(rng, 300 if seed % 10 == 0 else 5),
        rng.random(size) < holdout_fraction,
    )
    (neighbours,) = search_exactly(make_centroids(vectors), points, count, [(ALL_POINTS, holdout_mask)])
    visible = np.flatnonzero(~holdout_mask)
    differences = vectors[visible] - points[:, None]
    distances = np.sqrt(np.einsum("ijk,ijk->ij", differences, differences), dtype=float)
    order = np.argsort(distances, axis=1, kind="stable")[:, :count]
    assert neighbours.reference_indices.tolist() == visible[order].tolist()
    assert neighbours.distances == pytest.approx(np.take_along_axis(distances, order, 1))


@pytest.mark.parametrize("seed", range(3))
def test_held_out_votes_equal_queries_against_the_other_references(seed):
    rng = np.random.default_rng(seed)
    owners, labels = np.sort(rng.integers(1, 70, 500)), np.arange(70) % 4  # reference 0 has no reads
    centroids = make_centroids(make_vectors(rng, len(owners)), owners)
    trials = [(i, np.flatnonzero(mask)) for i in range(70) for mask in (np.arange(70) == i, labels == i % 4)]
    votes = compute_held_out_votes(centroids, labels, trials, 3, threads=2)
    for row, (index, held_out) in zip(votes, trials, strict=True):
        visible = ~np.isin(owners, held_out)
        others = make_centroids(centroids.vectors[visible], owners[visible])
        assert (
            row.tolist()
            == compute_label_votes(others, centroids.vectors[owners == index], labels, 3).tolist()
        )
    assert votes[0].sum() == 0
    assert votes[-1].sum() == pytest.approx(1)


@pytest.mark.parametrize("seed", range(3))
def test_graph_keeps_its_recall_and_is_rebuilt_only_after_many_removals(seed):
    rng = np.random.default_rng(seed)
    vectors, points = make_vectors(rng, 3000), make_vectors(rng, 100)
    links = build_graph(vectors)
    assert compute_recall(links, vectors, points) >= 0.99
    for expected_removed_count in (120, 240, 0):
        new_rows = rng.permutation(3000)
        new_vectors = make_vectors(rng, 3000)
        new_rows[rng.permutation(3000)[:120]] = -1
        new_vectors[new_rows[new_rows >= 0]] = vectors[new_rows >= 0]
        links, vectors = update_graph(links, new_rows, new_vectors), new_vectors
        assert (links.rows < 0).sum() == expected_removed_count
        assert compute_recall(links, vectors, points) >= 0.99


@pytest.mark.parametrize("seed", range(2))
def test_graph_finds_outliers_around_central_hubs(seed):
    rng = np.random.default_rng(seed)
    vectors = (rng.normal(size=(2000, 128)) * rng.uniform(0.005, 0.08, (2000, 1))).astype(np.float32)
    rows, _ = Graph(build_graph(vectors)).search(vectors[::10], 1)
    assert rows[:, 0].tolist() == list(range(0, 2000, 10))


def test_graph_keeps_no_direction_of_a_removed_centroid():
    vectors = make_vectors(np.random.default_rng(0), 200)
    links = build_graph(vectors)
    direction = normalize_rows(vectors[:1] - links.origin).tobytes()
    assert direction in links.index_file.tobytes()
    assert direction not in update_graph(links, np.arange(200) - 1, vectors[1:]).index_file.tobytes()
