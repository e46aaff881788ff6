"""Coarser levels and coordinates, on simulated sites in regions."""

import numpy as np
import pytest
from sketch_simulator import SketchSimulator, fit_samples, get_call, score_sample

from geoindex.methods.combined.location import compute_distances_km

REGION_CENTRES = np.array([(10, 179.9), (-40, 20), (50, -100), (0, 80)])
"""The first region lies on both sides of the date line."""


def get_coordinates(region, site):
    latitude, longitude = REGION_CENTRES[region] + 0.1 * site
    return latitude, (longitude + 180) % 360 - 180


@pytest.fixture(scope="module", params=range(3))
def survey(request):
    """Return a model of four regions with four sites each, and a function that draws a sample of a site."""
    simulator = SketchSimulator(request.param, sample_deviation=0.4)

    def draw_sample(region, site):
        mean = simulator.get_label_mean(region) + simulator.get_label_mean(100 + 10 * region + site, 0.7)
        return simulator.make_sample(simulator.draw_counts(simulator.draw_community(mean)))

    sites = [(region, site) for region in range(4) for site in range(4) for _ in range(4)]
    model = fit_samples(
        [draw_sample(*site) for site in sites],
        sites,
        coordinates=np.array([get_coordinates(*site) for site in sites]),
        hierarchy=[np.array([region for region, _ in sites])],
    )
    return model, draw_sample


def test_an_absent_site_gets_its_region_and_a_small_radius(survey):
    model, draw_sample = survey
    results = [
        (region, score_sample(model, draw_sample(region, site))) for region in range(4) for site in (4, 5, 6)
    ]
    assert sum(get_call(scores) is not None for _, scores in results) <= 1
    assert sum(scores.posterior.levels[1][region] >= 0.7 for region, scores in results) >= 9
    locations = [(region, scores.location) for region, scores in results if scores.location.radius_km]
    assert len(locations) >= 9
    for region, location in locations:
        estimate = np.array((location.latitude, location.longitude))
        assert compute_distances_km(estimate, REGION_CENTRES[region]) < 60
        assert location.radius_km < 100


def test_the_radius_covers_known_sites(survey):
    model, draw_sample = survey
    is_covered = []
    for region, site in np.ndindex(4, 4):
        location = score_sample(model, draw_sample(region, site)).location
        estimate, truth = (location.latitude, location.longitude), get_coordinates(region, site)
        # A site has one coordinate, so a certain call has no radius.
        assert location.radius_km is None or 1 < location.radius_km < 100
        is_covered.append(
            compute_distances_km(np.array(estimate), np.array(truth)) <= (location.radius_km or 0)
        )
    assert np.mean(is_covered) >= 0.85


@pytest.mark.parametrize("unknown_prior", [0, 0.33])
def test_probability_is_conserved_at_every_level(survey, unknown_prior):
    model, draw_sample = survey
    for region, site in [(0, 0), (1, 5), (6, 0)]:
        posterior = score_sample(model, draw_sample(region, site), unknown_prior=unknown_prior).posterior
        sites, regions = posterior.levels
        assert sites.sum() + posterior.unknown == pytest.approx(1)
        assert (posterior.unknown > 0) == (unknown_prior > 0)
        assert np.all(regions >= sites.reshape(4, 4).sum(axis=1) - 1e-12)
        assert regions.sum() <= 1 + 1e-12


def test_an_absent_region_gets_no_level_and_no_location(survey):
    model, draw_sample = survey
    for region in range(4, 9):
        scores = score_sample(model, draw_sample(region, 0))
        assert scores.posterior.levels[1].max() < 0.5
        assert scores.location.radius_km is None
