"""Stage 8: the likelihood ratio of an unknown source, learned from held-out references and hidden labels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from geoindex.methods.combined.base_learners import BASE_LEARNER_NAMES, RIDGE_NAMES, LabelEvidence
from geoindex.methods.combined.cross_validation import Holdout, Trials
from geoindex.methods.combined.downsampling import CONDITIONS
from geoindex.methods.combined.parameters import Parameters
from geoindex.methods.combined.similarity_kernels import DISTANCE_NAMES
from geoindex.methods.combined.stacking import fit_stacking_weights, softmax
from geoindex.runtime.arrays import Bools, Floats, Ints

_TYPICALITY_DISTANCES = [DISTANCE_NAMES.index(name) for name in ("fourth_root", "square_root")]
_RIDGE_COLUMNS = [BASE_LEARNER_NAMES.index(name) for name in RIDGE_NAMES]
_MIN_DEVIATION = 0.03
"""Of a feature or a log distance. A few held-out references can agree more closely than queries will."""
_MIN_NOVEL_FRACTION = 0.002
_INTERCEPT_PENALTY = 0.02
_UNKNOWN_DISTANCE_QUANTILE = 0.02


class Predictions(NamedTuple):
    """For some samples, at one level."""

    scores: Floats
    """(n_samples, n_labels): log probabilities, up to a constant, given that the source is a known label."""
    unknown_likelihood_ratios: Floats
    """(n_samples,): of an unknown source against a correct top label."""
    atypicalities: Floats
    """(n_samples,): the distance to the top label, in standard deviations of its held-out references."""

    def compute_probabilities(self, unknown_prior: float) -> Floats:
        """Return (n_samples, n_labels). What a row lacks of 1 is the probability of an unknown source."""
        conditional = softmax(self.scores)
        odds = unknown_prior / (1 - unknown_prior) * self.unknown_likelihood_ratios * conditional.max(axis=1)
        return conditional / (1 + odds[:, None])


class Calibration(NamedTuple):
    """The fitted parameters of one level under one condition, or with a leading axis for all CONDITIONS."""

    stacking_weights: Floats
    """(n_base_learners,)"""
    typical_means: Floats
    """(n_labels,): of the log distance from a held-out reference to its label."""
    typical_deviations: Floats
    """(n_labels,)"""
    source_coefficients: Floats
    """(n_source_features + 1,): the log odds of a correct top label against an unknown source."""
    unknown_distance_floor: Floats
    """A scalar: a log distance to the top label that nearly every trial of a hidden label exceeds."""

    def interpolate(self, condition_weights: Floats) -> Calibration:
        return Calibration(*(np.tensordot(condition_weights, array, axes=1) for array in self))

    def compute_atypicalities(self, evidence: LabelEvidence, labels: Ints) -> Floats:
        """Return the standardised distance from each sample to the one of `labels` in its row."""
        distances = _compute_typicality_distances(evidence, labels)
        return (distances - self.typical_means[labels]) / self.typical_deviations[labels]

    def predict(self, evidence: LabelEvidence, label_sizes: Ints, parameters: Parameters) -> Predictions:
        scores = _compute_scores(evidence, label_sizes, self.stacking_weights)
        top = scores.argmax(axis=1)
        atypicalities = self.compute_atypicalities(evidence, top)
        features = _compute_source_features(
            evidence, top, self.stacking_weights, self.unknown_distance_floor, parameters
        )
        log_ratios = -features @ self.source_coefficients
        # With few labels, a new source may well be nearer to one of them than they are to each other,
        # which hiding them cannot show. Such a source is modelled as the label's own samples, shifted.
        shift = parameters.near_source_shift
        near_odds = parameters.near_source_weight / max(len(label_sizes) - 1, 1) ** 2
        near_log_ratios = np.log(near_odds + 1e-300) + shift * atypicalities - shift**2 / 2
        ratios = np.exp(np.minimum(np.logaddexp(log_ratios, near_log_ratios), 20))
        return Predictions(scores, ratios, atypicalities)


def fit_calibration(
    trials: Trials, level: int, codes: Ints, groups: Ints, parameters: Parameters
) -> Calibration | None:
    """Calibrate one `level`, whose `codes` are the references' values, under every condition of `trials`."""
    if not (trials.holdouts == Holdout.WHOLE_LABEL + level).any():
        return None
    calibrations: list[Calibration] = []
    for condition in np.unique(trials.conditions):
        rows = (trials.conditions == condition) & (trials.holdouts <= Holdout.WHOLE_LABEL + level)
        baseline = calibrations[0].typical_means if calibrations else np.zeros(codes.max() + 1)
        calibrations.append(_fit_condition(trials.select(rows), level, codes, groups, baseline, parameters))
    return Calibration(*map(np.array, zip(*calibrations, strict=True)))


def make_uncalibrated(label_count: int, parameters: Parameters) -> Calibration:
    """Return a calibration that only ranks the labels, by the sum of their ridge scores."""
    weights = np.isin(BASE_LEARNER_NAMES, [name for name in parameters.base_learners if name in RIDGE_NAMES])
    fields = weights.astype(float), np.zeros(label_count), np.ones(label_count)
    return Calibration(
        *(array[None] for array in (*fields, np.zeros(len(parameters.source_features) + 1), np.zeros(())))
    )


def compute_condition_weights(depths: Floats, depth: float, series: Sequence[int]) -> Floats:
    """Return a weight for each condition, linear in log `depth` along `series` and constant beyond its ends.

    `depths` are the conditions' median total counts, and `series` lists conditions from the deepest down.
    """
    series = [condition for condition in reversed(series) if condition < len(depths)] or [0]
    steps = np.arange(len(series))
    position = np.interp(np.log1p(depth), np.log1p(depths[series]), steps)
    weights = np.zeros(len(depths))
    weights[series] = np.maximum(1 - np.abs(steps - position), 0)
    return weights


def get_condition_series(has_abundance: bool, is_limited_by_max_hash: bool) -> list[int]:
    """Return the CONDITIONS that differ from the references in the way that a sample does."""
    return [
        number
        for number, condition in enumerate(CONDITIONS)
        if condition.has_abundance == has_abundance
        and not (condition.read_steps if is_limited_by_max_hash else has_abundance and condition.grid_steps)
    ]


def _fit_condition(
    trials: Trials, level: int, codes: Ints, groups: Ints, baseline: Floats, parameters: Parameters
) -> Calibration:
    evidence, labels, sizes = trials.evidence[level], codes[trials.references], np.bincount(codes)
    is_known = evidence.get_visible_mask()[np.arange(len(labels)), labels]
    kinds = np.minimum(trials.holdouts, Holdout.WHOLE_LABEL)
    group_count = len(np.unique(groups[trials.references]))

    def compute_weights(selected_mask: Bools) -> Floats:
        """Return weights that sum to `group_count`, in which each kind of holdout has its set fraction."""
        weights = np.zeros(len(labels))
        for kind, kind_weight in zip(Holdout, parameters.holdout_weights, strict=True):
            rows = selected_mask & (kinds == kind)
            weights[rows] = kind_weight / max(rows.sum(), 1)
        return weights * group_count / weights.sum()

    # Hiding only the true label's neighbours would teach stacking that near references are misleading.
    rows = is_known & ~np.isin(kinds, (Holdout.ITSELF, Holdout.LABEL_NEIGHBOURS))
    known = evidence.select(rows)
    stacking_weights = fit_stacking_weights(
        known.get_scores(sizes),
        known.get_visible_mask(),
        labels[rows],
        compute_weights(rows)[rows],
        parameters,
    )

    rows = is_known & np.isin(kinds, (Holdout.RELATED_GROUP, Holdout.WHOLE_LABEL))
    distances = _compute_typicality_distances(evidence.select(rows), labels[rows])
    means, deviations = _fit_typicality(distances, labels[rows], baseline, parameters)

    top = _compute_scores(evidence, sizes, stacking_weights).argmax(axis=1)
    is_unknown = trials.holdouts == Holdout.WHOLE_LABEL + level
    weights = compute_weights(is_known) * (top == labels) + compute_weights(is_unknown)
    floor = np.quantile(_compute_typicality_distances(evidence, top)[is_unknown], _UNKNOWN_DISTANCE_QUANTILE)
    features = _compute_source_features(evidence, top, stacking_weights, floor, parameters)
    coefficients = _fit_logistic_regression(features, is_known, weights, parameters.source_penalty)
    return Calibration(stacking_weights, means, deviations, coefficients, np.asarray(floor))


def _fit_typicality(
    distances: Floats, labels: Ints, baseline: Floats, parameters: Parameters
) -> tuple[Floats, Floats]:
    """Return each label's mean and standard deviation, shrunk to `baseline` plus the mean offset from it."""
    counts, offsets = np.bincount(labels, minlength=len(baseline)), distances - baseline[labels]
    sums = np.bincount(labels, offsets - offsets.mean(), len(baseline))
    means = baseline + offsets.mean() + sums / (counts + parameters.typical_mean_prior_count)
    squares = np.bincount(labels, np.square(distances - means[labels]), len(baseline))
    degrees_of_freedom = max(len(labels) - np.count_nonzero(counts) / 2, 1)
    pooled_variance = (np.sqrt(squares.sum() / degrees_of_freedom) + _MIN_DEVIATION) ** 2
    prior_count = parameters.typical_variance_prior_count
    return means, np.sqrt((squares + prior_count * pooled_variance) / (counts + prior_count))


def _fit_logistic_regression(features: Floats, targets: Bools, weights: Floats, penalty: float) -> Floats:
    """Fit on standardised `features`, whose last column is the constant 1, and undo the standardisation."""
    from scipy.optimize import minimize

    means = np.append(features[:, :-1].mean(axis=0), 0)
    scales = np.append(1 / (features[:, :-1].std(axis=0) + _MIN_DEVIATION), 1)
    design = (features - means) * scales * np.where(targets, 1, -1)[:, None]
    penalties = np.append(np.full(len(means) - 1, penalty), _INTERCEPT_PENALTY)

    def compute_loss(coefficients: Floats) -> tuple[float, Floats]:
        losses = np.logaddexp(0, -design @ coefficients)
        gradient = (weights * np.expm1(-losses)) @ design + penalties * coefficients
        return float(weights @ losses + penalties @ coefficients**2 / 2), gradient

    # Every feature grows with the evidence for a known source, so no coefficient may be negative.
    bounds = [*[(0, None)] * (len(means) - 1), (None, None)]
    start = np.zeros(len(means))
    coefficients = (
        scales * minimize(compute_loss, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-9).x
    )
    coefficients[-1] -= coefficients @ means
    return coefficients


def _compute_scores(evidence: LabelEvidence, label_sizes: Ints, stacking_weights: Floats) -> Floats:
    return np.where(evidence.get_visible_mask(), evidence.get_scores(label_sizes) @ stacking_weights, -np.inf)


def _compute_typicality_distances(evidence: LabelEvidence, labels: Ints) -> Floats:
    distances = evidence.get_log_distances()[np.arange(len(labels)), labels]
    return distances[:, _TYPICALITY_DISTANCES].mean(axis=1, dtype=np.float64)


def _compute_source_features(
    evidence: LabelEvidence,
    top: Ints,
    stacking_weights: Floats,
    distance_floor: Floats | np.floating,
    parameters: Parameters,
) -> Floats:
    """Return (n_samples, n_source_features + 1), for the `top` label of each sample."""
    rows, ridge_weights = np.arange(len(top)), stacking_weights[_RIDGE_COLUMNS]
    distances = evidence.get_log_distances()[rows, top]
    features: dict[str, Any] = {
        "ridge_score": evidence.ridge_scores[rows, top] @ ridge_weights / max(ridge_weights.sum(), 1e-12),
        "fourth_root_distance": -distances[:, DISTANCE_NAMES.index("fourth_root")],
        "mean_distance": -distances.mean(axis=1),
        "novelty": -np.log(evidence.novelties + _MIN_NOVEL_FRACTION),
        # Lets a replicate be called where samples of another day cannot be.
        "closeness": np.maximum(distance_floor - _compute_typicality_distances(evidence, top), 0),
    }
    return np.column_stack([*(features[name] for name in parameters.source_features), np.ones(len(top))])
