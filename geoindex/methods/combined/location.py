"""Estimating coordinates, with a radius that is calibrated on held-out references and absent sites."""

from dataclasses import dataclass, replace

import numpy as np

from geoindex.methods.combined.cross_validation import CrossValidator
from geoindex.methods.combined.parameters import Parameters
from geoindex.methods.combined.ridge import fit_ridge, predict_held_out
from geoindex.methods.combined.similarity_kernels import KERNEL_NAMES, Comparisons, Overlaps
from geoindex.methods.scores import Location
from geoindex.runtime.arrays import Bools, Floats, Floats32, Ints

EARTH_RADIUS_KM = 6371.0088
_KERNELS = [KERNEL_NAMES.index(name) for name in ("fourth_root", "coabundance_broad")]
_IGNORED_PENALTY = 1e6
"""The ridge penalty that removes a reference without coordinates from the regression."""
_MIN_DISTANCE = 0.005
_STATED_COVERAGE = 0.9
_KNOT_COUNT = 20
_MIN_WINDOW_SIZE = 45
_WINDOW_FRACTION = 0.2
_MAX_ERROR_RATIO = 0.7
"""Absent sites can be located if their mean error is below this fraction of a random reference's."""


@dataclass(frozen=True)
class LocationModel:
    """Regressions of exp(-distance / scale) to each candidate position. The best position is the estimate."""

    positions: Floats
    """(n_positions, 2): latitude and longitude in degrees."""
    coefficients: Floats32
    """(n_landmarks, n_scales * n_positions)"""
    label_extents_km: Floats
    """(n_labels, n_positions): the distance to the label's furthest reference; NaN if it has none."""
    far_distance_km: float
    error_coefficients: Floats
    """Predict the log error from the confidence features."""
    predicted_errors: Floats
    """(2, n_knots), ascending: for all trials, and for those with the site absent."""
    radii_km: Floats
    """(2, n_knots): the error that samples with each predicted error stay within."""
    locates_absent_sites: bool

    def estimate(self, comparisons: Comparisons, kernels: Floats32, probabilities: Floats) -> Location | None:
        """Locate one sample, from `kernels` (n_kernels, 1, n_landmarks) and its labels' `probabilities`."""
        (best,), features = self._select_positions(
            _combine_kernels(kernels)[0] @ self.coefficients, comparisons
        )
        label_extent = self.label_extents_km[probabilities.argmax(), best]
        if np.isnan(label_extent):
            return None
        radius, absent_radius = (
            np.exp(np.interp(features[0] @ self.error_coefficients, knots, np.log(radii)))
            for knots, radii in zip(self.predicted_errors, self.radii_km, strict=True)
        )
        # The radius must agree with the probabilities, which know more about the label than the trials do.
        if probabilities.max() >= _STATED_COVERAGE:
            radius = min(radius, label_extent)
        elif probabilities.sum() < _STATED_COVERAGE:
            radius = max(radius, absent_radius)
        latitude, longitude = self.positions[best].tolist()
        return Location(latitude, longitude, float(radius))

    def _select_positions(
        self, predictions: Floats | Floats32, comparisons: Comparisons
    ) -> tuple[Ints, Floats]:
        """Return each sample's best position, and features (n_samples, n_features) of its reliability."""
        scores, rows = (
            predictions.reshape(len(predictions), -1, len(self.positions)),
            np.arange(len(predictions)),
        )
        means = scores.mean(axis=1)
        best = means.argmax(axis=1)
        is_far = compute_distances_km(self.positions[best], self.positions) > self.far_distance_km
        rival = np.where(is_far, means, 0).max(axis=1)
        distances = np.column_stack([comparisons.distances.min(axis=2), comparisons.novelties])
        return best, np.column_stack(
            [scores[rows, :, best], rival, np.log(distances + _MIN_DISTANCE), np.ones(len(rows))]
        )


def fit_location_model(validator: CrossValidator, grams: Floats32, selected: Ints) -> LocationModel | None:
    """Fit on the references with coordinates, and calibrate on those of `selected`."""
    references, parameters = validator.references, validator.parameters
    coordinates = references.coordinates
    if coordinates is None:
        return None
    is_located = ~np.isnan(coordinates[:, 0])
    selected = selected[is_located[selected]]
    if len(np.unique(references.groups[selected])) < parameters.min_group_count:
        return None
    positions = _select_candidates(coordinates[is_located], parameters.max_position_count)
    distances = compute_distances_km(coordinates, positions)
    between_sites = distances[distances > parameters.site_radius_km]
    if not len(between_sites):
        return None
    scales = np.array(parameters.location_scales) * np.median(between_sites)
    targets = np.nan_to_num(np.hstack([np.exp(-distances / scale) for scale in scales]))
    penalties = np.where(is_located, parameters.location_penalty, _IGNORED_PENALTY)
    ridge = fit_ridge(_combine_kernels(grams), validator.space.landmarks, penalties, targets)
    label_extents = np.full((references.label_count, len(positions)), np.nan)
    np.fmax.at(label_extents, references.labels, np.maximum(distances, parameters.site_radius_km))
    empty = np.empty(0)
    coefficients = ridge.coefficients[0].astype(np.float32)
    model = LocationModel(
        positions, coefficients, label_extents, float(scales[-1]), empty, empty, empty, False
    )

    def run_batch(batch: list[int]) -> tuple[Floats, Floats, Bools]:
        """Hold out each reference with its related group, and again with its whole site."""
        overlaps, masks, space = [], [], validator.space
        site_masks = compute_distances_km(coordinates[batch], coordinates) <= parameters.site_radius_km
        for reference, site_mask in zip(batch, site_masks, strict=True):
            related = references.groups == references.groups[reference]
            absent = related | site_mask
            masks.append(np.array([related, related if absent.all() else absent]))
            vector, products = validator.vectors[reference], validator.products[reference]
            overlaps.append(space.compute_overlaps(vector, masks[-1], products))
        rows, all_masks = np.repeat(batch, 2), np.concatenate(masks)
        comparisons = space.compare(
            Overlaps.concatenate(overlaps), space.index.max_hash_indices[rows], parameters
        )
        kernels = _combine_kernels(space.compute_kernels(comparisons, parameters))
        predictions = predict_held_out(ridge, kernels, all_masks)[0]
        best, features = model._select_positions(predictions, comparisons.hide_references(all_masks))
        return features, distances[rows, best], np.tile([False, True], len(batch))

    features, errors, is_absent = map(
        np.concatenate, zip(*validator.map_batches(run_batch, selected), strict=True)
    )
    error_coefficients = np.linalg.lstsq(features, np.log(errors + scales[1]), rcond=1e-3)[0]
    predicted = features @ error_coefficients
    curves = (
        _calibrate_radius(predicted[rows], errors[rows], parameters) for rows in (slice(None), is_absent)
    )
    predicted_errors, radii = map(np.array, zip(*curves, strict=True))
    return replace(
        model,
        error_coefficients=error_coefficients,
        predicted_errors=predicted_errors,
        radii_km=radii,
        locates_absent_sites=bool(errors[is_absent].mean() < _MAX_ERROR_RATIO * between_sites.mean()),
    )


def _calibrate_radius(predicted: Floats, errors: Floats, parameters: Parameters) -> tuple[Floats, Floats]:
    """Return knots of the `predicted` error, and the coverage quantile of `errors` around each."""
    order = np.argsort(predicted, kind="stable")
    size = min(max(int(_WINDOW_FRACTION * len(order)), _MIN_WINDOW_SIZE), len(order))
    windows = order[np.linspace(0, len(order) - size, _KNOT_COUNT).astype(int)[:, None] + np.arange(size)]
    radii = np.quantile(errors[windows], parameters.radius_coverage, axis=1, method="higher")
    # The mean of the least and the greatest monotone envelopes, on a log scale.
    radii = np.maximum(radii, parameters.site_radius_km)
    radii = np.sqrt(np.maximum.accumulate(radii) * np.minimum.accumulate(radii[::-1])[::-1])
    return np.median(predicted[windows], axis=1), radii


def compute_distances_km(first: Floats, second: Floats) -> Floats:
    """Return great-circle distances (n_first, n_second) between rows of latitude and longitude in degrees."""
    (latitudes, longitudes), (other_latitudes, other_longitudes) = np.radians(first).T, np.radians(second).T
    across = np.outer(np.cos(latitudes), np.cos(other_latitudes))
    across *= np.sin((longitudes[:, None] - other_longitudes) / 2) ** 2
    haversines = np.sin((latitudes[:, None] - other_latitudes) / 2) ** 2 + across
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.sqrt(np.minimum(haversines, 1)))


def _select_candidates(coordinates: Floats, max_count: int) -> Floats:
    """Return the distinct `coordinates`, or `max_count` of them by farthest-point sampling."""
    positions = np.unique(coordinates, axis=0)
    if len(positions) <= max_count:
        return positions
    selected, distances = [0], np.full(len(positions), np.inf)
    while len(selected) < max_count:
        distances = np.minimum(distances, compute_distances_km(positions[selected[-1:]], positions)[0])
        selected.append(int(distances.argmax()))
    return positions[selected]


def _combine_kernels(kernels: Floats32) -> Floats32:
    return kernels[_KERNELS].mean(axis=0, keepdims=True)
