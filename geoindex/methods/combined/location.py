"""Coordinates in the most probable label, and a radius from the posterior and the held-out errors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from geoindex.methods.combined.learners import Evidence, reduce_by_code
from geoindex.methods.combined.parameters import Parameters
from geoindex.methods.combined.trials import Trials
from geoindex.methods.scores import Location, Posterior
from geoindex.runtime.arrays import Bools, Floats, Floats32, Ints

EARTH_RADIUS_KM = 6371.0088
STATED_COVERAGE = 0.9
_MIN_RADIUS_KM = 1.0
_ERROR_OFFSET_KM = 30.0
_MAX_SPREAD_FRACTION = 0.75
"""A radius of more than this fraction of the references' own spread is left out."""


def compute_distances_km(first: Floats, second: Floats) -> Floats:
    """Return great-circle distances. The last axis has latitude and longitude in degrees."""
    first, second = np.radians(first), np.radians(second)
    squares = np.sin((first - second) / 2) ** 2
    haversines = squares[..., 0] + np.cos(first[..., 0]) * np.cos(second[..., 0]) * squares[..., 1]
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.sqrt(np.minimum(haversines, 1)))


@dataclass(frozen=True)
class TrialErrors:
    """The errors of held-out references, by ascending predicted log error."""

    predictions: Floats
    errors_km: Floats

    def select_errors(self, predictions: Floats, count: int) -> Floats:
        """Return (n_samples, n_errors): those of the `count` trials around each of `predictions`."""
        if not (count := min(count, len(self.predictions))):
            return np.full((len(predictions), 1), np.inf)
        starts = np.searchsorted(self.predictions, predictions) - count // 2
        return self.errors_km[np.clip(starts, 0, len(self.predictions) - count)[:, None] + np.arange(count)]


class _Estimates(NamedTuple):
    labels: Ints
    positions: Floats
    """(n_samples, 2), in those labels."""
    extents_km: Floats
    """(n_samples, n_labels): from the position to each label's furthest reference."""
    features: Floats
    """(n_samples, 2): the log extent that the posterior expects, and the log distance to the label."""


@dataclass(frozen=True)
class LocationModel:
    coordinates: Floats
    """(n_references, 2), NaN where unknown."""
    labels: Ints
    """(n_references,)"""
    codes: tuple[Ints, ...]
    """Each label's value at each level."""
    level_diameters_km: Floats
    """For each level, the median extent of its values that have several sites; 0 for the labels."""
    error_coefficients: Floats
    known_errors: TrialErrors
    unknown_errors: TrialErrors
    """With the true label hidden."""
    max_log_distance: float
    """The largest of any trial. Nothing is known of an unknown source beyond it."""

    def estimate(
        self, similarities: Floats32, evidence: Evidence, posterior: Posterior, parameters: Parameters
    ) -> list[Location | None]:
        """`similarities` has the shape (n_samples, n_references)."""
        labels, positions, extents, features = self.locate(similarities, evidence, posterior, parameters)
        rows, predictions = np.arange(len(labels)), (features * self.error_coefficients).sum(axis=1)
        known_errors, unknown_errors = (
            trials.select_errors(predictions, parameters.radius_trial_count)
            for trials in (self.known_errors, self.unknown_errors)
        )
        unknown_errors[features[:, 1] > self.max_log_distance] = np.inf
        sizes = known_errors.shape[1], unknown_errors.shape[1]
        weights = (np.column_stack([1 - posterior.unknown, posterior.unknown]) / sizes).repeat(sizes, axis=1)
        errors = np.hstack([known_errors, unknown_errors])
        radii = np.quantile(
            errors, parameters.radius_coverage, axis=1, weights=weights, method="inverted_cdf"
        )
        for level, codes, diameter in zip(posterior.levels, self.codes, self.level_diameters_km, strict=True):
            limits = np.maximum(reduce_by_code(np.maximum, extents, codes)[rows, codes[labels]], diameter)
            radii = np.where(level[rows, codes[labels]] >= STATED_COVERAGE, np.minimum(radii, limits), radii)
        # A label that is wholly outside the radius cannot have more than the remaining probability.
        is_likely = (posterior.levels[0] > 1 - STATED_COVERAGE) & np.isfinite(extents)
        radii = np.maximum(
            radii, self.compute_extents(positions, np.fmin).max(axis=1, where=is_likely, initial=0)
        )
        spreads = (
            np.quantile(
                extents[:, np.isfinite(extents).any(axis=0)], STATED_COVERAGE, axis=1, method="higher"
            )
            if np.isfinite(extents).any()
            else 0
        )
        # A label whose references all have one coordinate may be a whole city, so 0 km would be no bound.
        has_radius = (radii < _MAX_SPREAD_FRACTION * spreads) & (
            (radii > _MIN_RADIUS_KM) | (extents[rows, labels] > 0)
        )
        return [
            None
            if np.isnan(latitude)
            else Location(latitude, longitude, max(radius, _MIN_RADIUS_KM) if has else None)
            for (latitude, longitude), radius, has in zip(
                positions.tolist(), radii.tolist(), has_radius, strict=True
            )
        ]

    def locate(
        self, similarities: Floats32, evidence: Evidence, posterior: Posterior, parameters: Parameters
    ) -> _Estimates:
        """A reference whose similarity is minus infinity is left out."""
        labels = _select_labels(posterior, self.codes)
        positions = self.select_positions(similarities, self.labels == labels[:, None], parameters)
        extents, probabilities = self.compute_extents(positions), posterior.levels[0] + 1e-300
        log_extents = np.log(np.minimum(extents, np.pi * EARTH_RADIUS_KM) + _ERROR_OFFSET_KM)
        log_distances = np.log(evidence.distances[np.arange(len(labels)), labels].astype(np.float64) + 1e-3)
        expected = (probabilities * log_extents).sum(axis=1) / probabilities.sum(axis=1)
        return _Estimates(labels, positions, extents, np.column_stack([expected, log_distances]))

    def select_positions(self, similarities: Floats32, is_allowed: Bools, parameters: Parameters) -> Floats:
        """Return (n_samples, 2): the weighted medoid of each sample's nearest allowed references, or NaN."""
        similarities = np.where(is_allowed & ~np.isnan(self.coordinates[:, 0]), similarities, -np.inf)
        rows, shape = np.arange(len(similarities)), (len(similarities), parameters.location_neighbour_count)
        positions, weights = np.empty((*shape, 2)), np.empty(shape)
        for rank in range(shape[1]):
            nearest = similarities.argmax(axis=1)
            weights[:, rank] = np.isfinite(similarities[rows, nearest]) / np.sqrt(rank + 1)
            positions[:, rank] = np.where(weights[:, rank, None] > 0, self.coordinates[nearest], np.nan)
            similarities[rows, nearest] = -np.inf
        costs = np.sqrt(compute_distances_km(positions[:, :, None], positions[:, None])) * weights[:, None]
        return positions[rows, np.where(weights > 0, np.nansum(costs, axis=2), np.inf).argmin(axis=1)]

    def compute_extents(self, positions: Floats, operation: np.ufunc = np.fmax) -> Floats:
        """Return (n_positions, n_labels): the distance to each label's furthest reference, or infinity."""
        distances = compute_distances_km(positions[:, None], self.coordinates)
        return np.nan_to_num(reduce_by_code(operation, distances, self.labels), nan=np.inf)


def _select_labels(posterior: Posterior, codes: Sequence[Ints]) -> Ints:
    """Return each sample's most probable label within any coarser value that is more likely than not."""
    probabilities = posterior.levels[0] + 1e-300
    for level, level_codes in zip(posterior.levels[1:], codes[1:], strict=True):
        is_inside = level[:, level_codes] > 0.5
        probabilities = probabilities * (is_inside | ~is_inside.any(axis=1, keepdims=True))
    return probabilities.argmax(axis=1)


def fit_location_model(
    coordinates: Floats,
    labels: Ints,
    codes: tuple[Ints, ...],
    scored_trials: Sequence[tuple[Trials, Floats32, Posterior]],
    parameters: Parameters,
) -> LocationModel:
    """`scored_trials` has, for known and then for hidden labels, the trials, similarities and posterior."""
    empty = TrialErrors(np.empty(0), np.empty(0))
    model = LocationModel(coordinates, labels, codes, np.zeros(len(codes)), np.zeros(2), empty, empty, 0)
    results = []
    for trials, similarities, posterior in scored_trials:
        visible = np.where(trials.masks[trials.mask_indices], np.float32(-np.inf), similarities)
        estimates = model.locate(visible, trials.evidence, posterior, parameters)
        errors = compute_distances_km(estimates.positions, coordinates[trials.references])
        results.append((estimates.features[~np.isnan(errors)], errors[~np.isnan(errors)]))
    features, errors = map(np.concatenate, zip(*results, strict=True))
    design = np.column_stack([features, np.ones(len(errors))])
    coefficients = np.maximum(
        np.linalg.lstsq(design, np.log(errors + _ERROR_OFFSET_KM), rcond=1e-6)[0][:2], 0.01
    )
    known_errors, unknown_errors = (
        TrialErrors(np.sort(part @ coefficients), part_errors[np.argsort(part @ coefficients, kind="stable")])
        for part, part_errors in results
    )
    located = np.flatnonzero(~np.isnan(coordinates[:, 0]))
    for level, level_codes in enumerate(codes[1:], start=1):
        values, firsts = np.unique(level_codes[labels[located]], return_index=True)
        extents = reduce_by_code(np.maximum, model.compute_extents(coordinates[located[firsts]]), level_codes)
        diameters = extents[np.arange(len(values)), values]
        model.level_diameters_km[level] = np.median(diameters[diameters > 0]) if diameters.any() else np.inf
    return replace(
        model,
        error_coefficients=coefficients,
        known_errors=known_errors,
        unknown_errors=unknown_errors,
        max_log_distance=float(features[:, 1].max(initial=-np.inf)),
    )
