"""From the base learners' evidence to one posterior, with coefficients fitted to held-out references."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from geoindex.methods.combined.groups import Groups, count_groups
from geoindex.methods.combined.learners import Evidence, reduce_by_code
from geoindex.methods.combined.parameters import Parameters
from geoindex.methods.combined.trials import Holdout, Trials
from geoindex.methods.scores import ERROR_RATES, Posterior
from geoindex.runtime.arrays import Bools, Floats, Ints

_MIN_DISTANCE = 1e-3
_MIN_NOVELTY = 2e-3
_MIN_DEVIATION = 0.03
"""Added to a standard deviation: a few held-out references can agree more closely than queries will."""
_INTERCEPT_PENALTY = 0.02
_TEMPERATURE_RANGE = (-3, 5)
"""In standard deviations of the distance. The temperature is not extrapolated further."""
_MIN_OVERLAP = 0.01


def softmax(scores: Floats) -> Floats:
    odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def minimize_loss(
    compute_loss: Callable[[Floats], tuple[float, Floats]],
    start: Floats,
    lower_bounds: Sequence[float | None],
) -> Floats:
    """`compute_loss` returns the loss and its gradient."""
    from scipy.optimize import minimize

    bounds = [(bound, None) for bound in lower_bounds]
    return minimize(compute_loss, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-8).x


def fit_logistic_regression(
    features: Floats, targets: Bools, weights: Floats, penalty: float, lower_bound: float | None
) -> Floats:
    """Return a coefficient for each of `features`, then the intercept. `penalty` is on standardised ones."""
    means = np.average(features, axis=0, weights=weights)
    deviations = np.sqrt(np.average((features - means) ** 2, axis=0, weights=weights)) + _MIN_DEVIATION
    design = np.column_stack([(features - means) / deviations, np.ones(len(features))])
    design *= np.where(targets, 1, -1)[:, None]
    penalties = np.append(np.full(len(means), penalty), _INTERCEPT_PENALTY)

    def compute_loss(coefficients: Floats) -> tuple[float, Floats]:
        losses = np.logaddexp(0, -design @ coefficients)
        gradient = (weights * np.expm1(-losses)) @ design + penalties * coefficients
        return float(weights @ losses + penalties @ coefficients**2 / 2), gradient

    fitted = minimize_loss(compute_loss, np.zeros(len(penalties)), [*[lower_bound] * len(means), None])
    coefficients = fitted[:-1] / deviations
    return np.append(coefficients, fitted[-1] - coefficients @ means)


def predict_log_odds(features: Floats, coefficients: Floats) -> Floats:
    return (features * coefficients[:-1]).sum(axis=1) + coefficients[-1]


def _compute_log_distances(evidence: Evidence) -> Floats:
    """Return (n_samples, n_labels), infinite for a hidden label."""
    return np.log(evidence.distances.astype(np.float64) + _MIN_DISTANCE)


def _stack_learners(evidence: Evidence, parents: Sequence[Ints], parameters: Parameters) -> Floats:
    """Return the scores (n_samples, n_labels, n_learners), those of the regressions first.

    For each of `parents`, which has each label's value at a coarser level, that value's ridge score is one
    more learner. A hidden label, and the votes of a sample without a tree, are NaN.
    """
    ridge_scores = [*np.moveaxis(evidence.ridge_scores, 2, 0)]
    ridge_scores += [
        reduce_by_code(np.add, evidence.ridge_scores.mean(axis=2), codes)[:, codes] for codes in parents
    ]
    others = (
        -_compute_log_distances(evidence),
        np.log(evidence.mean_similarities + _MIN_DISTANCE),
        evidence.votes,
    )
    scores = np.stack([*np.arcsinh(np.array(ridge_scores) / parameters.ridge_score_scale), *others], axis=2)
    scores[np.isinf(evidence.distances)] = np.nan
    return scores


@dataclass(frozen=True)
class Stacking:
    """Which label, given that it is one of them."""

    parents: tuple[Ints, ...]
    """For each coarser level, the value of each label."""
    offsets: Floats
    """(n_labels, n_learners): the mean score that a label gives other labels' samples. It grows with size."""
    weights: Floats
    """(n_learners,)"""
    distance_mean: float
    """This and the deviation are of the log distance from a held-out reference to its nearest."""
    distance_deviation: float
    temperature_slope: float

    def standardize_distances(self, evidence: Evidence) -> Floats:
        return (_compute_log_distances(evidence).min(axis=1) - self.distance_mean) / self.distance_deviation

    def compute_scores(self, evidence: Evidence, parameters: Parameters) -> Floats:
        """Return (n_samples, n_labels): log probabilities up to a constant."""
        scores = np.nansum(
            (_stack_learners(evidence, self.parents, parameters) - self.offsets) * self.weights, axis=2
        )
        distances = np.clip(self.standardize_distances(evidence), *_TEMPERATURE_RANGE)
        scores *= np.exp(-self.temperature_slope * distances)[:, None]
        return np.where(np.isinf(evidence.distances), -np.inf, scores)


def _fit_stacking(
    evidence: Evidence, labels: Ints, weights: Floats, parents: tuple[Ints, ...], parameters: Parameters
) -> Stacking:
    """Minimise the penalised cross entropy. `weights` sum to the number of independent samples."""
    scores, is_visible = _stack_learners(evidence, parents, parameters), np.isfinite(evidence.distances)
    is_true = np.arange(is_visible.shape[1]) == labels[:, None]
    impostor_weights = (weights[:, None] * ~is_true)[:, :, None] * ~np.isnan(scores)
    offsets = np.nansum(impostor_weights * scores, axis=0) / np.maximum(impostor_weights.sum(axis=0), 1e-12)
    scores = np.nan_to_num(scores - offsets)
    deviations = np.sqrt(
        np.average(scores.var(axis=1, where=is_visible[:, :, None]), axis=0, weights=weights)
    )
    scales = np.divide(1, deviations, out=np.zeros_like(deviations), where=deviations > 1e-4)
    design = (scores * scales).reshape(-1, len(scales))

    distances = _compute_log_distances(evidence).min(axis=1)
    mean = float(np.average(distances, weights=weights))
    deviation = float(np.sqrt(np.average((distances - mean) ** 2, weights=weights))) + _MIN_DEVIATION
    distances = np.clip((distances - mean) / deviation, *_TEMPERATURE_RANGE)
    # As in Laplace's rule of succession, a few correct answers must not add up to certainty.
    smoothing = parameters.label_smoothing / (weights.sum() + 2)
    targets = is_visible * (smoothing / is_visible.sum(axis=1, keepdims=True)) + is_true * (1 - smoothing)
    is_ridge = np.arange(len(scales)) < len(parameters.regressions)
    penalties = np.zeros((len(scales) + 1,) * 2)
    centring = np.eye(len(scales)) - np.outer(is_ridge, is_ridge) / is_ridge.sum()
    penalties[:-1, :-1] = parameters.stacking_penalty * centring + parameters.sharpness_penalty
    penalties[-1, -1] = parameters.temperature_penalty

    def compute_loss(values: Floats) -> tuple[float, Floats]:
        sharpness = np.exp(-values[-1] * distances)[:, None]
        logits = (design @ values[:-1]).reshape(targets.shape) * sharpness
        probabilities = softmax(np.where(is_visible, logits, -np.inf))
        loss = -weights @ (targets * np.log(probabilities + 1e-300)).sum(axis=1)
        residuals = weights[:, None] * (probabilities - targets)
        gradient = np.append(
            (residuals * sharpness).ravel() @ design, -(residuals * logits).sum(axis=1) @ distances
        )
        return float(loss + values @ penalties @ values / 2), gradient + penalties @ values

    start = np.append(np.full(len(scales), 0.2), 0)
    fitted = minimize_loss(compute_loss, start, [*(parameters.min_ridge_weight * is_ridge), 0])
    return Stacking(parents, offsets, fitted[:-1] * scales, mean, deviation, float(fitted[-1]))


class Prediction(NamedTuple):
    """For some samples at one level. Predictions for two depths can be averaged."""

    scores: Floats
    """(n_samples, n_labels): log probabilities given a known label, up to a constant."""
    unknown_log_ratios: Floats
    """(n_samples,): the log likelihood ratio of an unknown source against a known one."""
    candidate_thresholds: Floats
    """(n_samples, len(ERROR_RATES))"""


@dataclass(frozen=True)
class Calibration:
    """The fitted coefficients of one level at one depth."""

    stacking: Stacking
    open_set_coefficients: Floats
    """The log odds of a known against an unknown source, by `Parameters.open_set_features`."""
    own_distance_mean: float
    """This and the deviation are of the log distance from a held-out reference to its own label."""
    own_distance_deviation: float
    near_source_odds: float
    min_containment: float
    """One less the novelty, as nearly all held-out references reach it."""
    candidate_thresholds: Floats
    mean_certainty: float
    """The held-out references' mean probability of their own label, given a known one."""

    def predict(self, evidence: Evidence, parameters: Parameters) -> Prediction:
        scores = self.stacking.compute_scores(evidence, parameters)
        features, distances = _compute_open_set_features(evidence, softmax(scores), self.stacking, parameters)
        ratios = np.exp(np.minimum(-predict_log_odds(features, self.open_set_coefficients), 20))
        # With few labels, a new source may be nearer to one of them than they are to each other, which hiding
        # them cannot show. Such a source is modelled as the label's own samples, shifted.
        shift, distances = parameters.near_source_shift, distances - self.own_distance_mean
        exponents = shift * distances / self.own_distance_deviation - shift**2 / 2
        ratios += self.near_source_odds * np.exp(np.minimum(exponents, 20))
        # A known label's sample from a new batch can look unknown, but it still has the references' features.
        ratios /= 1 + parameters.shift_probability * (ratios - 1)
        ratios /= np.clip((1 - evidence.novelties) / self.min_containment, _MIN_OVERLAP, 1) ** 2
        excess = np.maximum(self.stacking.standardize_distances(evidence) - parameters.widening_start, 0)
        thresholds = np.outer(np.exp(-parameters.widening_rate * excess), self.candidate_thresholds)
        return Prediction(scores, np.log(ratios + 1e-300), thresholds)


def _compute_open_set_features(
    evidence: Evidence, probabilities: Floats, stacking: Stacking, parameters: Parameters
) -> tuple[Floats, Floats]:
    """Return features (n_samples, n_features) that grow for a known source, and mean log distances."""
    is_visible, weights = np.isfinite(evidence.distances), stacking.weights[: len(parameters.regressions)]
    ridge_scores = (evidence.ridge_scores * (weights / max(weights.sum(), 1e-12))).sum(axis=2) * is_visible
    log_distances = np.where(is_visible, _compute_log_distances(evidence), 0)
    distances, scores = (
        (probabilities * log_distances).sum(axis=1),
        (probabilities * ridge_scores).sum(axis=1),
    )
    features = {
        "margin": scores - np.sort(ridge_scores, axis=1)[:, -2],
        "relative_distance": log_distances.sum(axis=1) / is_visible.sum(axis=1) - distances,
        "novelty": -np.log(evidence.novelties + _MIN_NOVELTY),
    }
    return np.column_stack([features[name] for name in parameters.open_set_features]), distances


def compute_trial_weights(trials: Trials, holdout_weights: Floats, labels: Ints, groups: Groups) -> Floats:
    """Return weights that sum to the effective number of independent trials.

    Each kind of holdout has its part of `holdout_weights`, which is indexed by `Holdout`. Within it, the
    trials' `labels` weigh the same, and within a label, the related groups.
    """
    weights = np.ones(len(labels))
    for codes in (groups.related[trials.references], labels, np.zeros_like(labels)):
        cells = codes * len(holdout_weights) + trials.holdouts
        weights /= np.bincount(cells, weights)[cells]
    weights *= holdout_weights[trials.holdouts]
    cells = np.unique(groups.batches[trials.references] * (labels.max() + 1) + labels, return_inverse=True)[1]
    return weights * weights.sum() / np.square(np.bincount(cells, weights)).sum()


def _get_parents(codes: Ints, parent_codes: Ints) -> Ints:
    """Return the parent of each distinct value of `codes`."""
    return parent_codes[np.unique(codes, return_index=True)[1]]


def _fit_calibration(
    trials: Trials, level: int, codes: Sequence[Ints], labels: Ints, groups: Groups, parameters: Parameters
) -> Calibration | None:
    """Calibrate one `level` on the `trials` of one depth. `codes` has each label's value at each level.

    Above the labels, a known source is a site whose value remains when all of the level below is hidden.
    """
    values, evidence = codes[level][labels[trials.references]], trials.evidence.merge_labels(codes[level])
    trials = replace(trials, evidence=evidence)
    is_unknown = trials.holdouts == Holdout.LABEL + level
    is_known = trials.holdouts == Holdout.LABEL + level - 1 if level else trials.holdouts < Holdout.LABEL
    is_known &= np.isfinite(evidence.distances[np.arange(len(values)), values])
    if not (is_known.any() and is_unknown.any()):
        return None
    known, unknown, known_values = (
        trials.select_rows(is_known),
        trials.select_rows(is_unknown),
        values[is_known],
    )

    def compute_weights(selected: Trials, holdout_weights: Sequence[float]) -> Floats:
        all_weights = np.append(holdout_weights, np.ones(len(codes)))
        return compute_trial_weights(selected, all_weights, codes[level][labels[selected.references]], groups)

    weights = compute_weights(known, parameters.stacking_holdout_weights)
    parents = tuple(_get_parents(codes[level], coarser) for coarser in codes[level + 1 :])
    stacking = _fit_stacking(known.evidence, known_values, weights, parents, parameters)
    probabilities = softmax(stacking.compute_scores(evidence, parameters))
    features, distances = _compute_open_set_features(evidence, probabilities, stacking, parameters)
    weights, unknown_weights = (compute_weights(x, parameters.holdout_weights) for x in (known, unknown))
    coefficients = fit_logistic_regression(
        np.concatenate([features[is_known], features[is_unknown]]),
        np.arange(len(weights) + len(unknown_weights)) < len(weights),
        np.append(weights, unknown_weights * weights.sum() / unknown_weights.sum()),
        parameters.open_set_penalty,
        lower_bound=0,
    )

    own = np.arange(len(known_values)), known_values
    own_distances, own_probabilities = (
        _compute_log_distances(known.evidence)[own],
        probabilities[is_known][own],
    )
    mean = float(np.average(own_distances, weights=weights))
    deviation = float(np.sqrt(np.average((own_distances - mean) ** 2, weights=weights))) + _MIN_DEVIATION
    separation = max(np.average(distances[is_unknown], weights=unknown_weights) - mean, 0) / deviation
    near_source_odds = parameters.near_source_weight / (probabilities.shape[1] - 1) ** 2
    # Few references can be repeats of fewer subjects still, and then say little about the next sample.
    scarcity = min(parameters.scarce_group_count / len(np.unique(groups.related[known.references])), 1) ** 2
    *usual_weights, neighbours_weight = parameters.holdout_weights
    coverage_weights = compute_weights(known, [*usual_weights, scarcity * neighbours_weight])
    return Calibration(
        stacking,
        coefficients,
        mean,
        deviation,
        float(near_source_odds / (1 + (separation / parameters.near_source_separation) ** 2)),
        max(float(np.quantile(1 - known.evidence.novelties, 0.05)), 1e-6),
        _fit_candidate_thresholds(
            probabilities[is_known], known_values, coverage_weights, scarcity, parameters
        ),
        float(np.average(own_probabilities, weights=weights)),
    )


def _fit_candidate_thresholds(
    probabilities: Floats, labels: Ints, weights: Floats, scarcity: float, parameters: Parameters
) -> Floats:
    """Return, for each of ERROR_RATES, the probability below which that fraction of the true labels lies.

    A quantile of a few errors is noisy, so the errors that the `probabilities` themselves predict count too.
    """
    is_true, observed = np.arange(probabilities.shape[1]) == labels[:, None], parameters.observed_error_weight
    masses = weights[:, None] * (observed * is_true + (1 - observed) * probabilities)
    rates = np.array(ERROR_RATES) * (1 - parameters.scarcity_margin * scarcity)
    thresholds = np.quantile(probabilities.ravel(), rates, weights=masses.ravel(), method="inverted_cdf")
    return np.minimum(thresholds, parameters.max_exclusion_ratio * np.array(ERROR_RATES))


@dataclass(frozen=True)
class Calibrator:
    """The calibrations of an index, for each level of its hierarchy and each depth."""

    codes: tuple[Ints, ...]
    """For each level, the labels first: (n_labels,), the value of each label."""
    group_counts: tuple[Ints, ...]
    depths: Floats
    """Descending total counts."""
    calibrations: tuple[tuple[Calibration, ...], ...]
    """By level and depth. A coarser level has none if no value of it has two values of the level below."""

    def compute_depth_weights(self, depths: Floats) -> Floats:
        """Return (n_samples, n_depths): linear in the log depth, and constant beyond the calibrated ones."""
        steps = np.arange(len(self.depths))
        positions = np.interp(-np.log(np.maximum(depths, 1)), -np.log(self.depths), steps)
        return np.maximum(1 - np.abs(steps - positions[:, None]), 0)

    def compute_relative_certainties(self, depths: Floats) -> Floats:
        """Return the held-out references' mean certainty at `depths`, over that at their own depth."""
        certainties = np.array([calibration.mean_certainty for calibration in self.calibrations[0]])
        return (self.compute_depth_weights(depths) * certainties).sum(axis=1) / certainties[0]

    def predict(self, evidence: Evidence, depths: Floats, parameters: Parameters) -> list[Prediction | None]:
        """Return a prediction for each level that is calibrated."""
        weights, predictions = self.compute_depth_weights(depths), list[Prediction | None]()
        for codes, calibrations in zip(self.codes, self.calibrations, strict=True):
            merged, shape = evidence.merge_labels(codes), (len(depths), codes.max() + 1)
            sums = Prediction(
                np.zeros(shape), np.zeros(len(depths)), np.zeros((len(depths), len(ERROR_RATES)))
            )
            for calibration, depth_weights in zip(calibrations, weights.T, strict=False):
                if (rows := depth_weights > 0).any():
                    for total, part in zip(
                        sums, calibration.predict(merged.select_samples(rows), parameters), strict=True
                    ):
                        total[rows] += (part.T * depth_weights[rows]).T
            predictions.append(sums if calibrations else None)
        return predictions

    def compute_posterior(
        self, predictions: Sequence[Prediction | None], unknown_prior: float, parameters: Parameters
    ) -> Posterior:
        """Return the posterior of all samples. Labels are equally likely beforehand."""
        assert predictions[0] is not None
        flat = [x and Prediction(np.zeros_like(x.scores[:1]), np.zeros(1), x.scores) for x in predictions]
        priors, _ = self._factorize(flat, unknown_prior, parameters)
        levels, unknown = self._factorize(predictions, unknown_prior, parameters)
        thresholds = predictions[0].candidate_thresholds
        return Posterior(levels, unknown, thresholds, [prior[0] for prior in priors], self.group_counts)

    def _factorize(
        self, predictions: Sequence[Prediction | None], unknown_prior: float, parameters: Parameters
    ) -> tuple[list[Floats], Floats]:
        """A value has its labels' probability, and a part of that which no finer level accounts for."""
        levels, remainders = list[Floats](), [np.ones(1)]
        for level, prediction in enumerate(predictions):
            probabilities = np.zeros(1)
            if level:
                parents = _get_parents(self.codes[level - 1], self.codes[level])
                probabilities = reduce_by_code(np.add, levels[-1], parents)
            if prediction:
                prior = 1 - parameters.known_region_prior if level else unknown_prior
                odds = prior / (1 - prior) * np.exp(prediction.unknown_log_ratios)
                probabilities = (
                    probabilities + softmax(prediction.scores) * (remainders[-1] / (1 + odds))[:, None]
                )
                remainders.append(remainders[-1] * odds / (1 + odds))
            levels.append(probabilities)
        return levels, remainders[1]


def fit_calibrator(
    trials: Trials,
    depths: Floats,
    labels: Ints,
    hierarchy: Sequence[Ints],
    groups: Groups,
    parameters: Parameters,
) -> Calibrator | None:
    """`labels` and each level of `hierarchy` have the code of each reference."""
    codes = tuple(_get_parents(labels, level) for level in (labels, *hierarchy))
    by_depth = [trials.select_rows(trials.depth_indices == index) for index in range(len(depths))]
    calibrations = []
    for level in range(len(codes)):
        fitted = [_fit_calibration(part, level, codes, labels, groups, parameters) for part in by_depth]
        calibrations.append(tuple(filter(None, fitted)) if all(fitted) else ())
    group_counts = tuple(count_groups(level, groups.related) for level in (labels, *hierarchy))
    return Calibrator(codes, group_counts, depths, tuple(calibrations)) if calibrations[0] else None
