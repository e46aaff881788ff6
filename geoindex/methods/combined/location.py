"""Coordinates within the most probable label, and a radius that is read from the posterior."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from geoindex.methods.combined.learners import Evidence, reduce_by_code
from geoindex.methods.combined.parameters import Parameters
from geoindex.methods.combined.trials import Trials
from geoindex.methods.scores import Location, Posterior
from geoindex.runtime.arrays import Bools, Floats, Floats32, Ints

EARTH_RADIUS_KM = 6371.0088
STATED_COVERAGE = 0.9
_MIN_RADIUS_KM = 1.0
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
    """The errors of held-out references, by ascending distance to the label that they were located in."""

    distances: Floats32
    errors_km: Floats

    def select_errors(self, distances: Floats32, count: int) -> Floats:
        """Return (n_samples, n_errors): those of the `count` trials around each of `distances`."""
        count = min(count, len(self.distances))
        if not count:
            return np.full((len(distances), 1), np.inf)
        starts = np.clip(
            np.searchsorted(self.distances, distances) - count // 2, 0, len(self.distances) - count
        )
        return self.errors_km[starts[:, None] + np.arange(count)]


@dataclass(frozen=True)
class LocationModel:
    coordinates: Floats
    """(n_references, 2), NaN where unknown."""
    labels: Ints
    """(n_references,)"""
    level_diameters_km: Floats
    """For each level, the median extent of its values that have several sites; 0 for the labels."""
    known_errors: TrialErrors
    """In the true label."""
    unknown_errors: TrialErrors
    """With the true label hidden."""

    def estimate(
        self,
        similarities: Floats32,
        evidence: Evidence,
        posterior: Posterior,
        codes: Sequence[Ints],
        parameters: Parameters,
    ) -> list[Location | None]:
        """`similarities` is (n_samples, n_references). `codes` has each label's value at each level."""
        probabilities, rows = posterior.levels[0], np.arange(len(similarities))
        labels = _select_labels(posterior, codes)
        estimates = self.select_positions(similarities, self.labels == labels[:, None], parameters)
        extents = self.compute_extents(estimates)
        distances, count = evidence.distances[rows, labels], parameters.radius_trial_count
        own_errors = np.minimum(
            self.known_errors.select_errors(distances, count), extents[rows, labels, None]
        )
        unknown_errors = self.unknown_errors.select_errors(distances, count)
        unknown_errors[distances > self.unknown_errors.distances.max(initial=0)] = np.inf
        outcomes = [
            (own_errors, probabilities[rows, labels, None] / own_errors.shape[1]),
            (extents, probabilities * (np.arange(probabilities.shape[1]) != labels[:, None])),
            (unknown_errors, posterior.unknown[:, None] / unknown_errors.shape[1]),
        ]
        errors = np.hstack([errors for errors, _ in outcomes])
        weights = np.hstack([np.broadcast_to(weights, errors.shape) for errors, weights in outcomes])
        radii = np.quantile(
            errors, parameters.radius_coverage, axis=1, weights=weights, method="inverted_cdf"
        )
        for level, level_codes, diameter in zip(
            posterior.levels, codes, self.level_diameters_km, strict=True
        ):
            value = rows, level_codes[labels]
            limits = np.maximum(reduce_by_code(np.maximum, extents, level_codes)[value], diameter)
            radii = np.where(level[value] >= STATED_COVERAGE, np.minimum(radii, limits), radii)
        is_located = np.isfinite(extents).any(axis=0)
        spreads = np.quantile(extents[:, is_located], STATED_COVERAGE, axis=1) if is_located.any() else 0
        # A label whose references all have one coordinate may be a whole city, so 0 km would be no bound.
        has_radius = (radii < _MAX_SPREAD_FRACTION * spreads) & ((radii > 0) | (extents[rows, labels] > 0))
        return [
            None
            if np.isnan(latitude)
            else Location(latitude, longitude, max(radius, _MIN_RADIUS_KM) if has else None)
            for (latitude, longitude), radius, has in zip(
                estimates.tolist(), radii.tolist(), has_radius, strict=True
            )
        ]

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

    def compute_extents(self, positions: Floats) -> Floats:
        """Return (n_positions, n_labels): the distance to each label's furthest reference, or infinity."""
        extents = reduce_by_code(
            np.fmax, compute_distances_km(positions[:, None], self.coordinates), self.labels
        )
        return np.nan_to_num(extents, nan=np.inf)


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
    codes: Sequence[Ints],
    located_trials: Sequence[tuple[Trials, Floats32, Ints]],
    parameters: Parameters,
) -> LocationModel:
    """`located_trials` has, for known and for hidden labels: trials, similarities, labels to locate in."""
    empty = TrialErrors(np.empty(0, np.float32), np.empty(0))
    model = LocationModel(coordinates, labels, np.zeros(len(codes)), empty, empty)
    errors = []
    for trials, similarities, trial_labels in located_trials:
        is_allowed = (labels == trial_labels[:, None]) & ~trials.masks[trials.mask_indices]
        estimates = model.select_positions(similarities, is_allowed, parameters)
        errors_km = compute_distances_km(estimates, coordinates[trials.references])
        distances = trials.evidence.distances[np.arange(len(trial_labels)), trial_labels]
        order = np.argsort(distances, kind="stable")
        order = order[~np.isnan(errors_km[order])]
        errors.append(TrialErrors(distances[order], errors_km[order]))
    located = np.flatnonzero(~np.isnan(coordinates[:, 0]))
    for level, level_codes in enumerate(codes[1:], start=1):
        values, firsts = np.unique(level_codes[labels[located]], return_index=True)
        extents = reduce_by_code(np.maximum, model.compute_extents(coordinates[located[firsts]]), level_codes)
        diameters = extents[np.arange(len(values)), values]
        model.level_diameters_km[level] = np.median(diameters[diameters > 0]) if diameters.any() else np.inf
    return replace(model, known_errors=errors[0], unknown_errors=errors[1])
