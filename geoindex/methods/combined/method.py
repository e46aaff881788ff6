"""The default method: its model, the fit, and the path from a batch of samples to their posteriors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from geoindex.encode.sample import MAX_HASH, Encoded
from geoindex.encode.tables import EncodedTable
from geoindex.methods.combined.calibration import Calibrator, fit_calibrator
from geoindex.methods.combined.explanation import FeatureFragments, explain_top_label
from geoindex.methods.combined.features import (
    FeatureSpace,
    InvertedIndex,
    build_inverted_index,
    compute_similarities,
    fit_feature_space,
)
from geoindex.methods.combined.groups import Groups, find_groups
from geoindex.methods.combined.learners import Evidence, Learners, fit_learners
from geoindex.methods.combined.location import LocationModel, fit_location_model
from geoindex.methods.combined.mixtures import MixtureModel, fit_mixture_model
from geoindex.methods.combined.options import CombinedOptions
from geoindex.methods.combined.parameters import Parameters
from geoindex.methods.combined.profiles import Profiles, ProfileScale, fit_scale
from geoindex.methods.combined.trials import (
    Holdout,
    TrialRunner,
    choose_depths,
    select_trial_references,
)
from geoindex.methods.harmonization import Harmonization, fit_harmonization
from geoindex.methods.interface import Method, Refit
from geoindex.methods.previous_build import PreviousBuild
from geoindex.methods.references import References
from geoindex.methods.scores import Checks, Posterior, Ranked, Scores
from geoindex.methods.serialization import ModelFile, read_model_file
from geoindex.methods.signatures.centroids import Centroids, collect_centroids, get_centroid_file_stem
from geoindex.methods.signatures.votes import compute_label_votes
from geoindex.results import AnswerDiagnostics
from geoindex.runtime.arrays import Floats, Floats32, Ints
from geoindex.settings import Settings
from geoindex.store.build import Build

_FULL_SCALE = ProfileScale(MAX_HASH, 0, True)
_MIN_CONTROL_SIMILARITY = 0.01
_MIN_KNOWN_FRACTION = 0.2
"""A table's sample is not comparable if less of its features and less of its abundance occur in the index."""
_MIN_RELATIVE_CERTAINTY = 0.8
_NO_ABUNDANCE_NOTE = (
    "--sources needs abundances, but the sample or the references were sketched without them."
)
_loaded_models: WeakKeyDictionary[Build, CombinedModel] = WeakKeyDictionary()


@dataclass(frozen=True)
class HeldOut:
    """The full-depth trials of one kind of holdout."""

    references: Ints
    evidence: Evidence


@dataclass(frozen=True)
class CombinedModel:
    parameters: Parameters
    harmonization: Harmonization
    scale: ProfileScale
    space: FeatureSpace
    controls: InvertedIndex | None
    example_features: tuple[str, ...]
    """In an index of tables, the names of its most prevalent features."""
    groups: Groups
    learners: Learners
    mixtures: MixtureModel
    centroids: Centroids | None
    """Of the voting level; None if the trees have no vote. They are stored with the signatures method."""
    calibrator: Calibrator | None = None
    """None, like the remaining fields, if too few references can be held out."""
    known_trials: HeldOut | None = None
    unknown_trials: HeldOut | None = None
    location: LocationModel | None = None

    def compute_trial_posterior(self, trials: HeldOut, unknown_prior: float) -> Posterior:
        assert self.calibrator
        predictions = self.calibrator.predict(
            trials.evidence, np.full(len(trials.references), np.inf), self.parameters
        )
        return self.calibrator.compute_posterior(predictions, unknown_prior, self.parameters)

    def compute_evidence(self, profiles: Profiles, votes: Floats32) -> tuple[Evidence, Floats32, Floats]:
        """Also return each sample's similarity to each reference, and its containment."""
        comparison = self.space.compare(profiles, self.parameters)
        rows, holdout_mask = np.arange(len(profiles)), np.zeros(len(self.learners.labels), np.bool_)
        distances = self.space.compute_distances(comparison, rows, holdout_mask, self.parameters)
        evidence = self.learners.compute_evidence(distances, self.parameters)
        evidence.votes[:] = votes
        return evidence, comparison.similarities, distances.containments


def fit_model(
    references: References,
    harmonization: Harmonization,
    max_scale: ProfileScale,
    parameters: Parameters,
    previous: PreviousBuild | None = None,
) -> CombinedModel:
    """Fit the features without labels, then the base learners, and calibrate them on held-out references."""
    references = harmonization.apply_to_references(references)
    samples, labels, threads = references.samples, references.labels, references.resources.threads
    parameters = parameters.omit_coabundance() if isinstance(samples, EncodedTable) else parameters
    scale = fit_scale(samples, max_scale, parameters)
    space, profiles = fit_feature_space(scale.make_profiles(samples, parameters, threads), parameters)
    controls, centroids, example_features = None, None, tuple[str, ...]()
    if len(references.controls):
        controls, _ = build_inverted_index(scale.make_profiles(references.controls, parameters), parameters)
    if isinstance(samples, EncodedTable):
        is_sampled, prevalences = ~samples.is_relative, np.bincount(samples.counts.indices)
        example_features = tuple(
            samples.feature_names[x] for x in np.argsort(-prevalences, kind="stable")[:2]
        )
    else:
        is_sampled = np.array([sample.has_abundance for sample in samples]) & scale.has_abundance
        if harmonization.use_tree_votes and any(sample.fragment_counts for sample in samples):
            level = _get_voting_level(references.settings, parameters)
            centroids = collect_centroids(samples, level, references.settings, previous)

    groups = trial_groups = find_groups(space.index, profiles, references, is_sampled, parameters)
    is_eligible = scale.get_hash_fractions(profiles) > parameters.min_hash_fraction
    if not len(selected := select_trial_references(labels, groups, is_eligible, parameters)):
        # With only the user's groups, a known source has to be as close as a replicate: this errs to no call.
        trial_groups = replace(
            groups, related=references.groups, batches=references.groups, batch_column=None
        )
        selected = select_trial_references(labels, trial_groups, is_eligible, parameters)
    learners, blocks = fit_learners(space, profiles, labels, parameters, threads)
    runner = TrialRunner(references, profiles, trial_groups, space, learners, blocks, parameters)
    fields = parameters, harmonization, scale, space, controls, example_features, groups, learners
    if len(selected):
        depths = choose_depths(scale.depth, profiles, parameters)
        trials, projections = runner.run_trials(selected, depths, centroids)
        if calibrator := fit_calibrator(
            trials, depths, labels, references.hierarchy, trial_groups, parameters
        ):
            known, unknown = trials.select_full_depth(Holdout.BATCH), trials.select_full_depth(Holdout.LABEL)
            held_out = (
                HeldOut(known.references, known.evidence),
                HeldOut(unknown.references, unknown.evidence),
            )
            model = CombinedModel(
                *fields, fit_mixture_model(runner, trials), centroids, calibrator, *held_out
            )
            if references.coordinates is None:
                return model
            rows = np.zeros(len(labels), np.int64)
            rows[selected] = np.arange(len(selected))
            scored_trials = [
                (part, projections[rows[part.references]], model.compute_trial_posterior(stored, 0))
                for part, stored in zip((known, unknown), held_out, strict=True)
            ]
            location = fit_location_model(
                references.coordinates, labels, calibrator.codes, scored_trials, parameters
            )
            return replace(model, location=location)
    return CombinedModel(*fields, fit_mixture_model(runner, None), centroids)


def _get_voting_level(settings: Settings, parameters: Parameters) -> int:
    return min(parameters.voting_level, settings.depth)


class BatchScorer:
    """The work on a batch of samples. What does not depend on the options is done once."""

    def __init__(self, model: CombinedModel, samples: Sequence[Encoded]) -> None:
        self._model, self._samples, parameters = model, samples, model.parameters
        self._views = model.harmonization.apply_to_samples(samples, 1)
        self._profiles = model.space.index.map_to_columns(model.scale.make_profiles(self._views, parameters))
        self._depths = model.scale.compute_depths(self._profiles)
        self._evidence, self._similarities, self._containments = model.compute_evidence(
            self._profiles, self._compute_votes()
        )
        calibrator = model.calibrator
        self._predictions = (
            calibrator.predict(self._evidence, self._depths, parameters) if calibrator else [None]
        )
        self._scores = (
            self._predictions[0].scores if self._predictions[0] else _sum_ridge_scores(self._evidence)
        )
        self._sources = model.mixtures.estimate_sources(self._measure_excess, self._evidence, parameters)
        self._checks, self._diagnostics = self._run_checks(), self._make_diagnostics()

    def score(self, options: CombinedOptions, consumers: Sequence[FeatureFragments | None]) -> list[Scores]:
        model, posterior, locations = self._model, None, None
        if model.calibrator:
            posterior = model.calibrator.compute_posterior(
                self._predictions, options.unknown_prior, model.parameters
            )
            locations = model.location and model.location.estimate(
                self._similarities, self._evidence, posterior, model.parameters
            )
        sources = self._sources
        if options.sources:
            sources = model.mixtures.estimate_sources(
                self._measure_excess, self._evidence, model.parameters, verify_labels=True
            )
        results, hash_fractions = [], model.scale.get_hash_fractions(self._profiles)
        for row, (sample, checks) in enumerate(zip(self._samples, self._checks, strict=True)):
            scores = Scores(
                Ranked(self._scores[row]),
                Ranked(self._similarities[row]),
                checks,
                posterior=posterior and posterior.select_sample(row),
                diagnostics=self._diagnostics[row],
                location=locations[row] if locations else None,
            )
            is_amplicon = sample.protocol is not None and sample.protocol.library == "amplicon"
            # Amplicon reads that are too short leave few hashes, whatever their number.
            if sample.protocol and (is_amplicon or not checks.is_too_shallow):
                is_unknown = posterior is not None and posterior.unknown[row] > 0.5
                mismatch = model.harmonization.find_mismatch(sample, scores.labels.order(), is_unknown)
                scores = replace(scores, checks=replace(checks, protocol_mismatch=mismatch))
            if options.sources and model.scale.has_abundance:
                fraction = hash_fractions[row]
                count_per_fragment = is_amplicon * (self._profiles.hashes_per_fragment[row] - 1) / fraction
                scores = replace(
                    scores, sources=model.mixtures.add_intervals(sources, row, count_per_fragment)
                )
            elif options.sources:
                scores = replace(scores, note=_NO_ABUNDANCE_NOTE)
            if options.explain:
                top, *others = scores.labels.order(2)
                explanation = explain_top_label(
                    model.space,
                    self._profiles.select_samples([row]),
                    [np.isin(model.learners.labels, labels) for labels in (top, others)],
                    partial(self._compute_log_odds, row, top, options.unknown_prior),
                    sample.kind == "table",
                    consumers[row],
                )
                scores = replace(scores, explanation=explanation)
            results.append(scores)
        return results

    def _measure_excess(self, label_fractions: Floats) -> Floats:
        model = self._model
        depths = label_fractions[:, model.learners.labels] * self._depths[:, None]
        return model.mixtures.measure_excess(model.space.index, self._profiles, depths, model.parameters)

    def _compute_votes(self) -> Floats32:
        model, sizes = self._model, np.bincount(self._model.learners.labels)
        votes = np.full((len(self._samples), len(sizes)), np.nan, np.float32)
        for row, view in enumerate(self._views if model.centroids else ()):
            if model.centroids and (tree := view.tree):
                points = tree[: model.parameters.voting_level][-1].centroids
                count = model.parameters.voting_neighbour_count
                votes[row] = (
                    compute_label_votes(model.centroids, points, model.learners.labels, count) / sizes
                )
        return votes

    def _compute_log_odds(self, row: int, label: int, unknown_prior: float, variants: Profiles) -> Floats:
        """Return the log odds of `label` for `variants` of the sample `row`, at that sample's depth."""
        model = self._model
        evidence, _, _ = model.compute_evidence(variants, self._evidence.votes[row])
        if not model.calibrator:
            return _sum_ridge_scores(evidence)[:, label]
        predictions = model.calibrator.predict(
            evidence, np.full(len(variants), self._depths[row]), model.parameters
        )
        posterior = model.calibrator.compute_posterior(predictions, unknown_prior, model.parameters)
        probabilities = posterior.levels[0][:, label].clip(1e-12, 1 - 1e-12)
        return np.log(probabilities / (1 - probabilities))

    def _run_checks(self) -> list[Checks]:
        model, parameters, profiles = self._model, self._model.parameters, self._profiles
        is_table = isinstance(self._views, EncodedTable)
        sizes = profiles.compute_totals() if is_table else np.diff(profiles.offsets)
        is_too_shallow = sizes < parameters.min_total_count
        resembles_control = is_limited_by_depth = np.zeros(len(profiles), np.bool_)
        if not is_table:
            counts = (view.fragment_counts for view in self._views)
            is_too_shallow |= [
                count is not None and count.kept < parameters.min_fragment_count for count in counts
            ]
        if model.controls:
            raw = model.controls.map_to_columns(model.scale.make_profiles(self._samples, parameters))
            similarities = compute_similarities(model.controls.project(raw), raw.compute_totals()).max(axis=1)
            resembles_control = similarities >= np.maximum(
                self._similarities.max(axis=1), _MIN_CONTROL_SIMILARITY
            )
        if model.calibrator:
            is_limited_by_depth = (
                model.calibrator.compute_relative_certainties(self._depths) < _MIN_RELATIVE_CERTAINTY
            )
        (estimates, lows, _), (min_low, max_estimate) = (
            self._sources.unknown_fractions.T,
            parameters.unknown_fraction_range,
        )
        is_testable = ~is_limited_by_depth & model.scale.has_abundance  # the test is calibrated at full depth
        flags = {
            "resembles_control": resembles_control,
            "is_too_shallow": is_too_shallow,
            "is_mixture": self._sources.is_mixture[:, 1] & is_testable,
            "is_mixture_if_known": self._sources.is_mixture[:, 0] & is_testable,
            "has_unknown_fraction": (lows >= min_low) & (estimates <= max_estimate) & is_testable,
            "is_limited_by_depth": is_limited_by_depth,
        }
        checks = [
            Checks(is_uncalibrated=not model.calibrator, **dict(zip(flags, values, strict=True)))
            for values in zip(*(values.tolist() for values in flags.values()), strict=True)
        ]
        known_counts = profiles.sum_entries(profiles.features < len(model.space.index.hashes))
        known_fractions = np.maximum(
            known_counts / np.maximum(np.diff(profiles.offsets), 1), self._containments
        )
        for row in np.flatnonzero(is_table & (known_fractions < _MIN_KNOWN_FRACTION) & (sizes > 0)).tolist():
            checks[row] = replace(checks[row], protocol_mismatch=self._describe_feature_mismatch(row))
        return checks

    def _describe_feature_mismatch(self, row: int) -> str:
        sample, index = self._views[row], self._model.space.index
        is_known = index.find_columns(sample.sketch.hashes) < len(index.hashes)
        unknown_name = (sample.feature_names or [])[int(np.argmax(sample.sketch.counts * ~is_known))]
        return (
            f"The index knows {is_known.sum():,} of the sample's {len(is_known):,} features "
            f"({self._containments[row]:.0%} of its abundance): the sample has {unknown_name!r}, "
            f"and the index {' and '.join(map(repr, self._model.example_features))}. "
            "Use the same profiler, database and taxonomic rank as for the references."
        )

    def _make_diagnostics(self) -> list[AnswerDiagnostics]:
        rows, top = np.arange(len(self._scores)), self._scores.argmax(axis=1)
        typicalities: list[float | None] = [None] * len(rows)
        if trials := self._model.known_trials:
            labels = self._model.learners.labels[trials.references]
            is_own = labels == top[:, None]
            own_distances = trials.evidence.distances[np.arange(len(labels)), labels]
            is_further = own_distances >= self._evidence.distances[rows, top, None]
            counts = zip((is_own & is_further).sum(axis=1).tolist(), is_own.sum(axis=1).tolist(), strict=True)
            typicalities = [further_count / count if count else None for further_count, count in counts]
        columns = self._similarities.max(axis=1).tolist(), self._containments.tolist(), typicalities
        return [AnswerDiagnostics(*values) for values in zip(*columns, strict=True)]


def _sum_ridge_scores(evidence: Evidence) -> Floats:
    """Return scores that rank the labels of an index that cannot be calibrated."""
    return evidence.ridge_scores.sum(axis=2, dtype=np.float64)


class Combined(Method[CombinedModel, CombinedOptions]):
    name, model_class = "combined", CombinedModel

    def __init__(self, parameters: Parameters | None = None) -> None:
        self._parameters = parameters or Parameters()

    def fit(self, references: References, previous: PreviousBuild | None = None) -> CombinedModel:
        return fit_model(references, fit_harmonization(references), _FULL_SCALE, self._parameters, previous)

    def split_into_files(self, model: CombinedModel) -> list[ModelFile]:
        return [ModelFile(self.name, replace(model, centroids=None))]

    def load(self, build: Build, grid: Sequence[CombinedOptions]) -> CombinedModel:
        if build not in _loaded_models:
            model = super().load(build, grid)
            if model.harmonization.use_tree_votes and "signatures" in build.catalog.methods:
                stem = get_centroid_file_stem(_get_voting_level(build.catalog.settings, model.parameters))
                model = replace(model, centroids=read_model_file(build, stem, Centroids))
            _loaded_models[build] = model
        return _loaded_models[build]

    def get_tree_levels(self, settings: Settings, grid: Sequence[CombinedOptions]) -> set[int]:
        return {_get_voting_level(settings, self._parameters)}

    def plan_refit(self, model: CombinedModel, sample: Encoded) -> Refit[CombinedModel] | None:
        """A sample that observes less than the references do is compared with them on what it observes."""
        narrowed, scale, differences = model.harmonization.narrow_to(sample), _FULL_SCALE, []
        if narrowed:
            differences.append("cut to the part of the amplicon that the sample's reads cover")
        if sample.threshold < model.parameters.min_hash_fraction * model.scale.max_hash:
            scale = replace(scale, max_hash=1 << max(sample.threshold.bit_length() - 1, 0))
            differences.append("cut to the sample's coarser sketch")
        if model.scale.has_abundance and not sample.has_abundance:
            scale = replace(scale, has_abundance=False)
            differences.append("taken without abundances")
        if not differences:
            return None
        harmonization = narrowed or model.harmonization
        return Refit(
            (harmonization.window, scale),
            f"The model was fitted again, with the references {' and '.join(differences)}.",
            partial(fit_model, harmonization=harmonization, max_scale=scale, parameters=model.parameters),
        )

    def make_consumer(self, model: CombinedModel, grid: Sequence[CombinedOptions]) -> FeatureFragments | None:
        is_needed = any(options.explain for options in grid)
        return FeatureFragments(model.space, model.scale.max_hash) if is_needed else None

    def score_batch(
        self,
        model: CombinedModel,
        samples: Sequence[Encoded],
        grid: Sequence[CombinedOptions],
        consumers: Sequence[FeatureFragments | None],
    ) -> list[Sequence[Scores]]:
        scorer = BatchScorer(model, samples)
        return list(zip(*(scorer.score(options, consumers) for options in grid), strict=True))
