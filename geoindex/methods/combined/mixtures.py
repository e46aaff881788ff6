"""Source fractions and the mixture test, calibrated on mixtures of held-out references.

The regressions' scores give the fractions of the labels. The fraction from none of them follows from the
excess: a sample's counts above what the references of those labels have of each feature.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from geoindex.methods.combined.calibration import (
    fit_logistic_regression,
    minimize_loss,
    predict_log_odds,
    softmax,
)
from geoindex.methods.combined.features import InvertedIndex
from geoindex.methods.combined.learners import Evidence
from geoindex.methods.combined.parameters import Parameters
from geoindex.methods.combined.profiles import Profiles, mix_profiles
from geoindex.methods.combined.trials import Holdout, TrialRunner, Trials
from geoindex.methods.scores import SourceFractions
from geoindex.runtime.arrays import Bools, Floats, Floats32, Ints, Ints32
from geoindex.runtime.jit import kernel
from geoindex.runtime.threads import map_ordered

_SCORE_OFFSET = 0.03
_MIN_RELATIVE_FRACTION = 0.08
"""A label with less than this multiple of the largest fraction gets 0."""
_MINOR_FRACTION_RANGE = (0.2, 0.5)
_INTERVAL_COVERAGE = 0.92
_UNCALIBRATED_ANGLE_ERROR = 0.5
_EXCESS_QUANTILES = (0.5, 0.95, 0.05, 0.85)
"""Of held-out references: for the estimate, its lower and upper bound, and the least excess that counts."""
_MIN_LABEL_TRIAL_COUNT = 5
_MIN_UNKNOWN_HIGH = 0.05
"""A small foreign part may stay within the tolerance in every feature."""
_MIN_MAJOR_FRACTION = 0.33
_EXCESS_MARGIN = 1.4
"""A label shares features with the major one, so its true fraction exceeds the excess that it causes."""
_SURVEYED_HASH_COUNT = 3_000
_LENGTH_RATIO_RANGE = (0.4, 3.5)
"""How many k-mers a foreign amplicon may have, relative to a known one."""


class Sources(NamedTuple):
    """For some samples."""

    label_fractions: Floats
    """(n_samples, n_labels): of the known part."""
    unknown_fractions: Floats
    """(n_samples, 3): the estimate, and its lower and upper bound."""
    is_mixture: Bools
    """(n_samples, 2): by each of `MixtureModel.tests`."""


@dataclass(frozen=True)
class MixtureModel:
    exponents: Floats
    """(n_regressions,): a label's fraction is proportional to the product of its scores to these powers."""
    angle_error: float
    """The half-width of an interval of arcsin(sqrt(fraction))."""
    tests: tuple[Floats, ...]
    """Log odds of a mixture, less a threshold: against known sources, and against unknown ones too."""
    excess_baselines: Floats
    """(n_labels, len(_EXCESS_QUANTILES))"""
    surveyed_count: int
    """The excess is measured on this many of a sample's first entries."""
    count_per_fragment: float
    """The median of the references; 0 without reads."""

    def compute_fractions(self, evidence: Evidence) -> Floats:
        fractions = softmax((_compute_log_scores(evidence) * self.exponents).sum(axis=2))
        fractions *= fractions >= _MIN_RELATIVE_FRACTION * fractions.max(axis=1, keepdims=True)
        return fractions / fractions.sum(axis=1, keepdims=True)

    def compute_test_features(self, evidence: Evidence) -> Floats:
        """Return the regressions' scores for the two largest sources. Only a mixture has two high ones."""
        order = np.argsort(
            -(_compute_log_scores(evidence) * self.exponents).sum(axis=2), axis=1, kind="stable"
        )
        scores = np.take_along_axis(evidence.ridge_scores, order[:, :2, None], axis=1)
        return scores.reshape(len(scores), -1).astype(np.float64)

    def measure_excess(
        self, index: InvertedIndex, profiles: Profiles, reference_depths: Floats, parameters: Parameters
    ) -> Floats:
        """`reference_depths`, (n_samples, n_references), has the total count from each reference's label."""
        scales = parameters.abundance_tolerance * reference_depths / np.maximum(index.squares[3], 1)
        excess = np.empty(len(profiles))
        _measure_excess(
            index.starts,
            index.reference_indices,
            index.weights,
            profiles.offsets,
            profiles.features,
            profiles.counts,
            self.surveyed_count,
            np.ascontiguousarray(scales),
            excess,
        )
        return excess

    def estimate_sources(
        self,
        measure_excess: Callable[[Floats], Floats],
        evidence: Evidence,
        parameters: Parameters,
        verify_labels: bool = False,
    ) -> Sources:
        """`measure_excess` gives the samples' excess, for label fractions of shape (n_samples, n_labels)."""
        fractions = self.compute_fractions(evidence)
        if verify_labels and self.tests:
            fractions = self._drop_unsupported_labels(fractions, measure_excess, parameters)
        excess = measure_excess(fractions)[:, None]
        baselines = (fractions[:, :, None] * self.excess_baselines).sum(axis=1)
        ranges = np.maximum(np.array(parameters.foreign_excess) * (1 - baselines[:, :3]), 1e-9)
        estimate, low, high = np.clip((excess - baselines[:, :3]) / ranges, 0, 1).T
        estimate = np.where(excess[:, 0] == 1, 1, estimate * (excess[:, 0] > baselines[:, 3]))
        high = np.maximum(np.maximum(high, estimate), _MIN_UNKNOWN_HIGH)
        is_mixture = np.zeros((len(fractions), 2), np.bool_)
        for number, coefficients in enumerate(self.tests):
            is_mixture[:, number] = predict_log_odds(self.compute_test_features(evidence), coefficients) > 0
        # A sample that merely scores low for its one label can pass the tests too.
        min_fraction, max_unknown = parameters.unknown_fraction_range
        is_mixture[(np.sort(fractions, axis=1)[:, :-1] < min_fraction).all(axis=1)] = False
        is_mixture[estimate > max_unknown] = False
        return Sources(fractions, np.column_stack([estimate, np.minimum(low, estimate), high]), is_mixture)

    def _drop_unsupported_labels(
        self, fractions: Floats, measure_excess: Callable[[Floats], Floats], parameters: Parameters
    ) -> Floats:
        """Keep only one label if it leaves a large excess that the others, at that size, do not explain.

        A varied label has traces of many habitats, and so gets a high score from a foreign one.
        """
        (min_excess, max_excess), results = parameters.unknown_fraction_range, fractions
        for labels in np.argsort(-fractions, axis=1, kind="stable")[:, :2].T[::-1]:
            alone, baselines = (
                np.eye(fractions.shape[1])[labels] * (fractions > _MIN_MAJOR_FRACTION),
                self.excess_baselines[labels, 0],
            )
            excess = measure_excess(alone) - baselines
            remaining = (
                measure_excess(np.maximum(alone, (fractions > 0) * _EXCESS_MARGIN * excess[:, None]))
                - baselines
            )
            is_alone = (
                (excess > min_excess) & (excess < max_excess) & (remaining > excess / 3) & alone.any(axis=1)
            )
            results = np.where(is_alone[:, None], alone, results)
        return results

    def add_intervals(self, sources: Sources, row: int, count_per_fragment: float | None) -> SourceFractions:
        """Return the fractions of the sample `row`. With `count_per_fragment`, they are of reads."""
        fractions, (unknown, low, high) = sources.label_fractions[row], sources.unknown_fractions[row]
        if count_per_fragment and self.count_per_fragment:
            # Known fragments are as long as the references', so any difference is due to the foreign ones.
            most, least = (unknown / (unknown + ratio * (1 - unknown)) for ratio in _LENGTH_RATIO_RANGE)
            converted = np.clip(1 - (1 - unknown) * count_per_fragment / self.count_per_fragment, least, most)
            shift, unknown = converted - unknown, converted
            low, high = max(low + min(shift, 0), 0), min(high + max(shift, 0), 1)
        angles = np.arcsin(np.sqrt(fractions)) + self.angle_error * np.array([[-1], [1]])
        lows, highs = np.sin(np.clip(angles, 0, np.pi / 2)) ** 2
        return SourceFractions(
            np.append(fractions * (1 - unknown), unknown),
            np.append(lows * (1 - high), low),
            np.append(highs * (1 - low), high),
        )


def _compute_log_scores(evidence: Evidence) -> Floats:
    return np.log(np.maximum(evidence.ridge_scores, 0).astype(np.float64) + _SCORE_OFFSET)


@kernel
def _measure_excess(
    starts: Ints,
    reference_indices: Ints32,
    weights: Floats32,
    offsets: Ints,
    columns: Ints32,
    counts: Floats32,
    surveyed_count: int,
    scales: Floats,
    excess: Floats,
) -> None:
    """A reference accounts for `scales[sample, reference]` times its count, plus one for sampling noise."""
    for row in range(len(excess)):
        total = unexplained = 0.0
        for position in range(offsets[row], min(offsets[row + 1], offsets[row] + surveyed_count)):
            remainder = np.float64(counts[position])
            entry, end = starts[columns[position]], starts[columns[position] + 1]
            while entry < end and remainder > 0:
                limit = scales[row, reference_indices[entry]] * (weights[entry] * weights[entry]) ** 2
                if limit > 0:
                    remainder = min(remainder, counts[position] - limit - 1)
                entry += 1
            total, unexplained = total + counts[position], unexplained + max(remainder, 0)
        excess[row] = unexplained / total if total else 1


def fit_mixture_model(runner: TrialRunner, trials: Trials | None) -> MixtureModel:
    """Without `trials`, fractions are the squares of the linear regressions' scores, with no test."""
    parameters, labels, profiles = runner.parameters, runner.references.labels, runner.profiles
    is_linear = np.array([regression.width is None for regression in parameters.regressions])
    model = MixtureModel(
        2 * is_linear / max(is_linear.sum(), 1),
        _UNCALIBRATED_ANGLE_ERROR,
        (),
        np.tile([0.0, 1.0, 0.0, 0.0], (runner.references.label_count, 1)),
        len(profiles.counts) + 1 if runner.references.samples[0].kind == "table" else _SURVEYED_HASH_COUNT,
        float(np.median(profiles.hashes_per_fragment)) - 1,
    )
    if trials is None:
        return model
    pure = trials.select_full_depth(Holdout.BATCH)
    mixed, targets = _run_mixture_trials(runner, pure)
    if len(targets):
        pure_targets = np.eye(targets.shape[1])[labels[pure.references]]
        weights = np.append(
            np.ones(len(targets)), np.full(len(pure_targets), len(targets) / len(pure_targets))
        )
        evidence, all_targets = (
            Evidence.concatenate([mixed, pure.evidence]),
            np.vstack([targets, pure_targets]),
        )
        model = replace(model, exponents=_fit_exponents(evidence, all_targets, weights, model.exponents))
        errors = np.abs(np.arcsin(np.sqrt(model.compute_fractions(mixed))) - np.arcsin(np.sqrt(targets)))
        model = replace(
            model,
            angle_error=float(np.quantile(errors[targets > 0], _INTERVAL_COVERAGE)),
            tests=tuple(
                _fit_mixture_test(
                    model,
                    mixed,
                    trials.select_rows(
                        (trials.holdouts < end)
                        & (trials.holdouts != Holdout.LABEL_NEIGHBOURS)
                        & (trials.depth_indices == 0)
                    ),
                    parameters,
                )
                for end in (Holdout.LABEL, Holdout.LABEL + 1)
            ),
        )
    fractions = model.compute_fractions(pure.evidence)[:, labels] * ~pure.masks[pure.mask_indices]
    profiles = profiles.select_samples(pure.references)
    excess = model.measure_excess(
        runner.space.index, profiles, fractions * profiles.compute_totals()[:, None], parameters
    )
    for label, baselines in enumerate(model.excess_baselines):
        own = excess[labels[pure.references] == label]
        baselines[:] = np.quantile(own if len(own) >= _MIN_LABEL_TRIAL_COUNT else excess, _EXCESS_QUANTILES)
    return model


def _run_mixture_trials(runner: TrialRunner, pure: Trials) -> tuple[Evidence, Floats]:
    """Score mixtures of two references of different labels, with the related groups of both hidden.

    Also return the true fractions, of shape (n_mixtures, n_labels).
    """
    labels, generator = runner.references.labels, np.random.default_rng(0)
    pairs = generator.choice(pure.references, (3 * runner.parameters.mixture_trial_count, 2))
    pairs = pairs[labels[pairs[:, 0]] != labels[pairs[:, 1]]]
    pairs = pairs[: min(runner.parameters.mixture_trial_count, 2 * len(pure.references))]
    fractions = generator.uniform(*_MINOR_FRACTION_RANGE, len(pairs))
    first, second = map(runner.profiles.select_samples, pairs.T)
    comparison = runner.compare(mix_profiles(first, second, fractions))

    def score_mixture(row: int) -> Evidence:
        mask = np.isin(runner.groups.related, runner.groups.related[pairs[row]])
        return runner.compute_evidence(comparison, np.array([row]), mask)

    parts = map_ordered(score_mixture, range(len(pairs)), runner.references.resources.threads)
    targets = np.zeros((len(pairs), runner.references.label_count))
    np.put_along_axis(targets, labels[pairs], np.column_stack([1 - fractions, fractions]), axis=1)
    return Evidence.concatenate([pure.evidence.select_samples(pairs[:0, 0]), *parts]), targets


def _fit_exponents(evidence: Evidence, targets: Floats, weights: Floats, start: Floats) -> Floats:
    """Minimise the squared error of the fractions, with a weak pull towards `start`."""
    log_scores = _compute_log_scores(evidence)

    def compute_loss(exponents: Floats) -> tuple[float, Floats]:
        fractions = softmax(log_scores @ exponents)
        residuals, changes = weights[:, None] * (fractions - targets), exponents - start
        slopes = fractions * (residuals - (residuals * fractions).sum(axis=1, keepdims=True))
        loss = (residuals * (fractions - targets)).sum() + 0.05 * changes @ changes
        return float(loss / 2), np.tensordot(slopes, log_scores) + 0.05 * changes

    return minimize_loss(compute_loss, start, [0] * len(start))


def _fit_mixture_test(
    model: MixtureModel, mixed: Evidence, unmixed: Trials, parameters: Parameters
) -> Floats:
    """Tell `mixed` from the `unmixed` trials, few of which may pass the threshold."""
    positives, negatives = model.compute_test_features(mixed), model.compute_test_features(unmixed.evidence)
    counts = len(positives), len(negatives)
    coefficients = fit_logistic_regression(
        np.vstack([positives, negatives]),
        np.repeat([True, False], counts),
        np.repeat([1, counts[0] / counts[1]], counts),
        parameters.open_set_penalty,
        lower_bound=None,
    )
    limit = np.quantile(predict_log_odds(negatives, coefficients), 1 - parameters.mixture_false_positive_rate)
    coefficients[-1] -= max(np.log(parameters.min_mixture_odds), limit)
    return coefficients
