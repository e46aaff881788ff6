"""Each numerical stage of the combined method against a dense definition or a peer."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sketch_simulator import SketchSimulator
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import haversine_distances

from geoindex.encode.sample import MAX_HASH
from geoindex.methods.combined import features, learners
from geoindex.methods.combined.calibration import fit_logistic_regression
from geoindex.methods.combined.groups import compute_dispersions
from geoindex.methods.combined.location import EARTH_RADIUS_KM, compute_distances_km
from geoindex.methods.combined.parameters import Parameters, Regression
from geoindex.methods.combined.profiles import Profiles, downsample_profiles, mix_profiles

SEEDS, PARAMETERS = range(3), Parameters()


def make_profiles(counts, hashes, max_hash=MAX_HASH):
    rows, columns = np.nonzero(counts * (hashes <= max_hash))
    offsets, values = np.searchsorted(rows, range(len(counts) + 1)), counts[rows, columns].astype(np.float32)
    return Profiles(
        offsets, hashes[columns], values, np.full(len(counts), max_hash, np.uint64), np.ones(len(counts))
    )


@given(seed=st.integers(0, 999), density=st.floats(0.02, 0.9), max_hash=st.sampled_from([MAX_HASH, 2**63]))
def test_distances_equal_dense_cosines(seed, density, max_hash):
    generator = np.random.default_rng(seed)
    hashes = np.sort(generator.integers(MAX_HASH, size=50, dtype=np.uint64))
    counts = generator.integers(1, 500, (27, 50)) * (generator.random((27, 50)) < density)
    references, queries, mask = counts[:7], counts[7:] * (hashes <= max_hash), np.arange(7) < 2
    space, _ = features.fit_feature_space(make_profiles(references, hashes), PARAMETERS)
    comparison = space.compare(
        space.index.map_to_columns(make_profiles(queries, hashes, max_hash)), PARAMETERS
    )
    distances = space.compute_distances(comparison, np.arange(20), mask, PARAMETERS)
    is_shared, is_visible = (references > 0).sum(axis=0) > 1, references[~mask].any(axis=0)
    references, precisions = (
        references * (hashes <= max_hash),
        space.index.precisions[space.index.find_columns(hashes)],
    )
    for values, power, weights in zip(distances.values, (0.25, 0.5, 0.25), (1, 1, precisions), strict=False):
        products = (queries**power * weights) @ references.T**power
        query_squares = (queries ** (2 * power) * weights * is_visible).sum(axis=1, keepdims=True)
        reference_squares = (is_shared | (queries > 0)) @ (references ** (2 * power) * weights).T
        expected = 1 - products / np.sqrt(np.maximum(query_squares * reference_squares, 1e-12))
        assert values[:, ~mask] == pytest.approx(expected[:, ~mask], abs=1e-5)
    fractions = [x / np.maximum(x.sum(axis=1, keepdims=True), 1) for x in (queries, references)]
    assert comparison.similarities == pytest.approx(np.sqrt(fractions[0]) @ np.sqrt(fractions[1]).T, abs=1e-5)
    assert distances.containments == pytest.approx(fractions[0] @ is_visible)


@pytest.mark.parametrize("seed", SEEDS)
def test_group_likelihoods_equal_a_dense_product(seed):
    generator = np.random.default_rng(seed)
    counts, log_fractions = generator.poisson(0.7, (30, 9)), generator.normal(size=(9, 13)).astype(np.float32)
    profiles, scores = make_profiles(counts, np.arange(9, dtype=np.uint64)), np.zeros((30, 13), np.float32)
    features._add_log_likelihoods(
        profiles.offsets, profiles.features.astype(np.int32), profiles.counts, log_fractions, scores
    )
    assert scores == pytest.approx(counts @ log_fractions, abs=1e-4)


@pytest.mark.parametrize("seed", SEEDS)
def test_coabundance_groups_hold_one_species_each(seed):
    simulator = SketchSimulator(seed)
    counts = np.array([simulator.draw_counts(simulator.get_label_mean(label)) for label in range(30)])
    space, _ = features.fit_feature_space(make_profiles(counts, simulator.hashes), PARAMETERS)
    groups = space.coabundance.groups[space.index.find_columns(simulator.hashes)]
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
    index, profiles = features.build_inverted_index(make_profiles(counts, simulator.hashes), PARAMETERS)
    totals = counts[0] + counts[1]
    fraction, tested = counts[0].sum() / totals.sum(), totals > 1
    chi_squares = (counts[0] - totals * fraction)[tested] ** 2 / (totals[tested] * fraction * (1 - fraction))
    expected = np.average((chi_squares - 1) / (totals[tested] - 1), weights=np.minimum(totals[tested] - 1, 8))
    same, different = compute_dispersions(index, profiles, np.array([(0, 1), (0, 2)]))
    assert same == pytest.approx(expected, abs=1e-3)
    assert expected < PARAMETERS.max_library_dispersion < different


@pytest.mark.parametrize("block_count", [1, 2])
@pytest.mark.parametrize("holdout_size", [0, 1, 9])
def test_held_out_predictions_equal_scikit_learn_without_those_references(block_count, holdout_size):
    simulator, labels = SketchSimulator(0), np.arange(140) % 4
    parameters = Parameters(regressions=(Regression("coabundance", 0.7, 140 // block_count),))
    counts = np.array(
        [simulator.draw_counts(simulator.draw_community(simulator.get_label_mean(x))) for x in labels]
    )
    space, profiles = features.fit_feature_space(make_profiles(counts, simulator.hashes), parameters)
    fitted, blocks = learners.fit_learners(space, profiles, labels, parameters, 1)
    mask, points = np.arange(140) < holdout_size, space.log_ratios
    distances = space.compute_distances(space.compare(profiles, parameters), np.arange(5), mask, parameters)
    gamma, alpha = (
        1 / (0.7 * fitted.mean_distances[features.COABUNDANCE]),
        parameters.ridge_penalty + learners._JITTER,
    )
    training_sets = [block.members[~mask[block.members]] for block in blocks]
    peers = (
        KernelRidge(alpha, kernel="rbf", gamma=gamma).fit(points[x], np.eye(4)[labels[x]])
        for x in training_sets
    )
    scores = fitted.compute_evidence(distances, parameters, (mask, blocks)).ridge_scores[:, :, 0]
    assert scores == pytest.approx(np.mean([peer.predict(points[:5]) for peer in peers], axis=0), abs=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_inversion_in_place_matches_numpy(dtype):
    points = np.random.default_rng(0).normal(size=(37, 50))
    matrix = (points @ points.T).astype(dtype)
    learners.invert_in_place(matrix)
    assert matrix == pytest.approx(np.linalg.inv(points @ points.T), abs=1e-5)


@pytest.mark.parametrize("seed", SEEDS)
def test_logistic_regression_matches_scikit_learn(seed):
    generator = np.random.default_rng(seed)
    values, weights = generator.normal(3, 2, (400, 2)), generator.uniform(0.5, 2, 400)
    targets = values.sum(axis=1) + generator.logistic(size=400) > 6
    peer = LogisticRegression(alpha=1e-9, tol=1e-8).fit(values, targets, weights)
    expected = [*peer.coef_[0], *peer.intercept_]
    assert fit_logistic_regression(values, targets, weights, 1e-6, None) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("seed", SEEDS)
def test_downsampling_and_mixing_give_the_stated_counts(seed):
    simulator = SketchSimulator(seed, hashes_per_species=100)
    counts = np.array([simulator.draw_counts(np.zeros(60), depth) for depth in (100_000, 4_000)])
    counts[0, ::2], counts[1, 1::2] = 0, 0
    _, profiles = features.build_inverted_index(make_profiles(counts, simulator.hashes), PARAMETERS)
    results = downsample_profiles(profiles, np.zeros(6001, np.int32), [10_000, 500])
    totals = np.concatenate([result.compute_totals() for result in results])
    assert totals == pytest.approx([10_000, counts[1].sum(), 500, 500], rel=0.2)
    first, second = profiles.select_samples([0]), profiles.select_samples([1])
    mixed = mix_profiles(first, second, np.array([0.3]))
    assert mixed.counts[np.isin(mixed.features, second.features)].sum() / mixed.counts.sum() == pytest.approx(
        0.3, abs=0.02
    )


def test_great_circle_distances_match_scikit_learn():
    points = np.random.default_rng(0).uniform((-90, -180), (90, 180), (30, 2))
    expected = haversine_distances(np.radians(points)) * EARTH_RADIUS_KM
    assert compute_distances_km(points[:, None], points) == pytest.approx(expected, abs=1e-6)
