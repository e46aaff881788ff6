"""Each stage of the combined method against a plain reference implementation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sketch_simulator import SketchSimulator
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import haversine_distances, rbf_kernel

from geoindex.methods.combined import calibration, coabundance
from geoindex.methods.combined.downsampling import CONDITIONS, downsample
from geoindex.methods.combined.hierarchy import reconcile_levels
from geoindex.methods.combined.inverted_index import build_inverted_index
from geoindex.methods.combined.location import EARTH_RADIUS_KM, compute_distances_km
from geoindex.methods.combined.parameters import Parameters
from geoindex.methods.combined.profiles import MAX_HASH_GRID, Profile
from geoindex.methods.combined.related_references import compute_dispersion
from geoindex.methods.combined.ridge import fit_ridge, predict_held_out

FULL_RANGE = len(MAX_HASH_GRID) - 1
SEEDS = range(3)


def make_profile(hashes, counts):
    return Profile(hashes[counts > 0], counts[counts > 0].astype(np.uint32), FULL_RANGE, 1, True, False)


def index_counts(counts, hashes=None):
    """Index a dense matrix of shape (n_samples, n_hashes)."""
    if hashes is None:
        hashes = np.arange(1, counts.shape[1] + 1, dtype=np.uint64) * np.uint64(
            2**64 // (counts.shape[1] + 1)
        )
    return *build_inverted_index([make_profile(hashes, row) for row in counts], FULL_RANGE), hashes


@given(seed=st.integers(0, 1000), density=st.floats(0.05, 0.9))
def test_inverted_index_sums_equal_dense_sums(seed, density):
    generator = np.random.default_rng(seed)
    matrix = generator.integers(1, 2000, (7, 40)) * (generator.random((7, 40)) < density)
    query, counts = matrix[0], matrix[1:]
    index, _, hashes = index_counts(counts)
    vector = index.make_vector(make_profile(hashes, query))
    prevalence, masks = (counts > 0).sum(axis=0), generator.random((3, 6)) < 0.5
    products, private_squares = index.compute_products(vector)
    shared_squares = index.sum_shared_squares(vector, masks)
    for weighting, power in enumerate((0.25, 0.5)):
        squares = counts ** (2 * power)
        assert products[weighting] == pytest.approx(counts**power @ query**power, rel=1e-5)
        assert private_squares[weighting] == pytest.approx(
            squares @ ((prevalence == 1) & (query > 0)), rel=1e-5
        )
        assert index.shared_squares[-1, weighting] == pytest.approx(squares @ (prevalence > 1), rel=1e-5)
        assert shared_squares[:, weighting] == pytest.approx((~masks @ counts > 0) @ query ** (2 * power))
    assert shared_squares[:, 2] == pytest.approx((~masks @ counts > 0) @ np.sign(query))
    assert index.total_counts[-5] == pytest.approx(counts @ (hashes <= MAX_HASH_GRID[-5]))
    assert np.array_equal(index.get_counts(slice(None)), counts.T[counts.T > 0])


@pytest.mark.parametrize("seed", SEEDS)
def test_group_assignment_maximises_the_dense_likelihood(seed):
    generator = np.random.default_rng(seed)
    counts, totals, sizes = (
        generator.poisson(2, (9, 300)) + np.eye(9, 300),
        generator.random((9, 5)),
        np.arange(5),
    )
    index, _, _ = index_counts(counts)
    matrix = coabundance._HashCountMatrix.from_index(index, np.arange(300))
    expected = (counts.T @ np.log(totals / totals.sum(axis=0)) + np.log(sizes + 0.1)).argmax(axis=1)
    assert np.array_equal(matrix.assign_groups(totals, sizes), expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_coabundance_groups_hold_one_species_each(seed):
    simulator = SketchSimulator(seed)
    counts = np.array([simulator.draw_counts(simulator.get_label_mean(label)) for label in range(30)])
    index, _, _ = index_counts(counts, simulator.hashes)
    model, _ = coabundance.fit_coabundance(index, Parameters())
    groups = model.groups[index.find_columns(simulator.hashes)]
    majority_sizes = [np.bincount(simulator.species[groups == group]).max() for group in np.unique(groups)]
    assert sum(majority_sizes) > 0.95 * len(groups)


@pytest.mark.parametrize("seed", SEEDS)
def test_dispersion_equals_its_definition_and_separates_libraries(seed):
    simulator = SketchSimulator(seed)
    mean = simulator.get_label_mean(0)
    community = simulator.draw_community(mean)
    draws = (community, 8000), (community, 2000), (simulator.draw_community(mean), 2000)
    counts = np.array([simulator.draw_counts(*draw) for draw in draws])
    counts[:, -1] = 1
    index, vectors, _ = index_counts(counts, simulator.hashes)
    totals = counts[0] + counts[1]
    fraction, tested = counts[0].sum() / totals.sum(), totals > 1
    chi_squares = (counts[0] - totals * fraction)[tested] ** 2 / (totals[tested] * fraction * (1 - fraction))
    expected = np.average((chi_squares - 1) / (totals[tested] - 1), weights=np.minimum(totals[tested] - 1, 8))
    assert compute_dispersion(index, vectors[0], vectors[1]) == pytest.approx(expected, abs=1e-3)
    assert expected < Parameters().max_library_dispersion < compute_dispersion(index, vectors[0], vectors[2])


@pytest.mark.parametrize("landmark_step", [1, 2])
@pytest.mark.parametrize("holdout_size", [1, 5, 25])
def test_ridge_holdout_equals_a_refit(landmark_step, holdout_size):
    generator = np.random.default_rng(holdout_size)
    points, queries, targets = (generator.normal(size=(size, 3)) for size in (40, 6, 40))
    landmarks, penalties = np.arange(0, 40, landmark_step), generator.uniform(0.2, 1, 40)
    holdout, kept = np.split(generator.permutation(40), [holdout_size])
    gram, rows = rbf_kernel(points[landmarks], points), rbf_kernel(queries, points[landmarks])
    ridge = fit_ridge(gram[None], landmarks, penalties, targets)
    nystrom = np.linalg.solve(gram[:, landmarks], gram[:, kept])
    peer = KernelRidge(alpha=1, kernel="precomputed")
    peer.fit(gram[:, kept].T @ nystrom, targets[kept], sample_weight=1 / penalties[kept])
    predictions = predict_held_out(ridge, rows[None], np.tile(np.isin(np.arange(40), holdout), (6, 1)))[0]
    assert predictions == pytest.approx(peer.predict(rows @ nystrom), abs=0.02 if landmark_step > 1 else 1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_logistic_regression_matches_scikit_learn(seed):
    generator = np.random.default_rng(seed)
    features, weights = generator.normal(3, 2, (400, 2)), generator.uniform(0.5, 2, 400)
    targets = features.sum(axis=1) + generator.logistic(size=400) > 6
    design = np.column_stack([features, np.ones(400)])
    coefficients = calibration._fit_logistic_regression(design, targets, weights, 1e-6)
    peer = LogisticRegression(alpha=1e-9, tol=1e-8).fit(features, targets, weights)
    assert coefficients == pytest.approx([*peer.coef_[0], *peer.intercept_], rel=0.01)


@pytest.mark.parametrize("seed", SEEDS)
def test_downsampling_keeps_the_stated_fractions(seed):
    simulator = SketchSimulator(seed, hashes_per_species=100)
    counts = simulator.draw_counts(np.zeros(60), 100_000)
    index, (vector,), _ = index_counts(counts[None], simulator.hashes)
    vectors = downsample(vector, index, np.zeros(len(counts) + 1, np.int32), seed)
    for condition, result in zip(CONDITIONS, vectors, strict=True):
        whole = counts.sum() if condition.has_abundance else np.count_nonzero(counts)
        fraction = 0.25**condition.read_steps * 2 ** (-condition.grid_steps / 4)
        assert result.counts.sum() == pytest.approx(whole * fraction, rel=0.3)


@given(seed=st.integers(0, 1000), has_middle_level=st.booleans())
def test_reconciled_levels_hold_their_children(seed, has_middle_level):
    generator, labels = np.random.default_rng(seed), np.arange(12)
    codes = np.array([labels, labels // 2, labels // 6])
    own = [generator.dirichlet(np.full(level.max() + 2, 0.3))[:-1] for level in codes]
    levels = reconcile_levels([own[0], own[1] if has_middle_level else None, own[2]], codes)
    assert all(level.min() >= 0 and level.sum() <= 1 + 1e-9 for level in levels)
    assert (levels[0].reshape(6, 2).sum(axis=1) <= levels[1] + 1e-9).all()
    assert (levels[1].reshape(2, 3).sum(axis=1) <= levels[2] + 1e-9).all()
    assert levels[2].max() >= own[2].max()


def test_distances_match_scikit_learn():
    points = np.random.default_rng(0).uniform((-90, -180), (90, 180), (30, 2))
    expected = haversine_distances(np.radians(points)) * EARTH_RADIUS_KM
    assert compute_distances_km(points, points) == pytest.approx(expected, abs=1e-6)
