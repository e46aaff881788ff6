"""Fitting what all references' protocols observe, and applying it to references and queries."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from typing import cast

import numpy as np

from geoindex.encode.sample import Encoded, Sketch
from geoindex.encode.tables import EncodedTable
from geoindex.methods.harmonization.alignment import (
    AXIS_LENGTH,
    AlignedProtocolProfile,
    AnchorKmers,
    fit_anchors,
    load_mates,
)
from geoindex.methods.harmonization.contaminants import Contaminants, find_contaminants
from geoindex.methods.harmonization.counts import (
    SampleView,
    compute_excess_errors,
    deduplicate_sketch,
    measure_distinct_fraction,
    remove_rarest,
    replace_counts,
)
from geoindex.methods.harmonization.properties import (
    CLEANING_ARTEFACTS,
    PROPERTIES,
    Effect,
    ProtocolProperty,
    compute_quantile,
)
from geoindex.methods.harmonization.windows import (
    SMALL_GROUP_FRACTION,
    choose_window,
    count_in_window,
    count_offsets,
    find_shared_offsets,
    has_enough_offsets,
    has_low_coverage,
    summarize_coverages,
)
from geoindex.methods.references import References
from geoindex.runtime.arrays import Bools, Floats, Floats32, Ints
from geoindex.runtime.formatting import format_count, format_truncated_list
from geoindex.runtime.threads import map_ordered

_MAX_ANCHOR_SAMPLES = 48
_MAX_TREE_CONTAMINATION = 0.01
"""A tree is made of all fragments, so it is not used if a larger fraction is contamination."""

_MAX_TREE_LENGTH_RATIO = 1.25
_WINDOW_STEP = 4
"""A query narrows the window by whole blocks of this many offsets, so that similar queries share a refit."""
_MIN_UNMATCHED_FRACTION = 0.2
"""A call is withheld if labels with this fraction of the references have none like the query."""


@dataclass(frozen=True)
class Harmonization:
    anchors: AnchorKmers
    median_coverage: Floats32
    """(2, AXIS_LENGTH), of the amplicon references."""
    median_length: float
    """The bases of a fragment's reads."""
    window_mask: Bools
    """(2, AXIS_LENGTH): the offsets on which amplicons are compared."""
    apply_window_to_all: bool
    """False if samples of the references' protocol are left as they are."""
    is_narrowed: bool
    """True if some references observe much more than the window."""
    error_fraction: float
    """The fraction of k-mers with a sequencing error in the better amplicon references."""
    use_tree_votes: bool
    """False if the references' protocols differ: TSVQ centroids depend on the protocol."""
    contaminants: Contaminants
    labels: Ints
    """(n_references,)"""
    property_values: Floats
    """(n_references, len(PROPERTIES))"""

    @property
    def window(self) -> bytes:
        """A key that differs between the harmonizations that `narrow_to` gives."""
        return np.packbits(self.window_mask).tobytes()

    def apply(self, sample: Encoded) -> Encoded:
        """Return `sample` without what its protocol adds, or `sample` itself if that is nothing."""
        aligned = AlignedProtocolProfile.from_sample(sample, self.anchors)
        matches_protocol, alignment = self.matches_reference_protocol(aligned), aligned.alignment
        is_masked = any(alignment) and (self.apply_window_to_all or not matches_protocol)
        has_contaminants = len(self.contaminants.hashes) > 0
        has_tree = (
            self.use_tree_votes
            and matches_protocol
            and self.contaminants.measure_fraction(sample) <= _MAX_TREE_CONTAMINATION
        )
        error_fraction = aligned.measure_error_fraction(self.window_mask) if any(alignment) else np.nan
        excess_errors, copy_number = (
            compute_excess_errors(error_fraction, self.error_fraction),
            aligned.copy_number,
        )
        distinct_fraction = measure_distinct_fraction(sample) / copy_number
        is_changed = is_masked or has_contaminants or excess_errors or distinct_fraction < 1
        if not is_changed and (has_tree or sample.kind == "table"):
            return sample

        def make_sketch() -> Sketch:
            sketch = deduplicate_sketch(sample)
            counts = sketch.counts
            if is_masked:
                counts = count_in_window(counts, sample.protocol_arrays, alignment, self.window_mask)
            if copy_number > 1:
                counts = np.maximum(np.rint(counts / copy_number), counts > 0).astype(np.uint32)
            sketch = replace_counts(sketch, remove_rarest(counts, excess_errors) if excess_errors else counts)
            return self.contaminants.remove_from(sketch) if has_contaminants else sketch

        view = SampleView(sample, make_sketch, self.contaminants.max_hash, distinct_fraction, has_tree)
        return cast(Encoded, view)

    def apply_to_samples(self, samples: Sequence[Encoded], threads: int) -> Sequence[Encoded]:
        """Return `apply` of each of `samples`. An EncodedTable stays one, without the contaminants."""
        if isinstance(samples, EncodedTable):
            return self.contaminants.remove_from_table(samples)
        return list(map_ordered(self.apply, samples, threads))

    def apply_to_references(self, references: References) -> References:
        return replace(
            references, samples=self.apply_to_samples(references.samples, references.resources.threads)
        )

    def matches_reference_protocol(self, aligned: AlignedProtocolProfile) -> bool:
        """Return True if a sample's fragments are like most references', so its tree can be compared."""
        if not (profile := aligned.profile):
            return True
        if not aligned.aligned_mates:
            lengths = profile.read_length + (profile.mate_length or 0), self.median_length
            return not np.max(lengths) > _MAX_TREE_LENGTH_RATIO * np.min(lengths)
        coverage = aligned.coverage
        return not (
            has_low_coverage(coverage, self.median_coverage)
            or has_low_coverage(self.median_coverage, coverage)
            or any(aligned.has_different_start(mate, axis) for mate, (axis, _) in aligned.aligned_mates)
        )

    def misses_window_offsets(self, aligned: AlignedProtocolProfile) -> bool:
        """Return True if a sample observes less than the window, or cannot be cut to a narrowed one."""
        if not aligned.aligned_mates:
            return self.is_narrowed and not (aligned.profile and aligned.profile.library)
        return has_low_coverage(aligned.insert_coverage, self.median_coverage * self.window_mask)

    def measure_properties(self, aligned: AlignedProtocolProfile, contaminated_fraction: float) -> Floats:
        """Return a value for each of PROPERTIES, NaN where it is unknown or does not apply."""
        values: dict[str, float] = {
            "window": self.misses_window_offsets(aligned),
            "contamination": contaminated_fraction,
        }
        if profile := aligned.profile:
            values |= {
                artefact.key: profile.artefact_fractions.get(artefact.key, 0)
                for artefact in CLEANING_ARTEFACTS
            }
            values |= {"layout": profile.layout != "single", "read_length": profile.read_length}
            if profile.library:
                values["library"] = profile.library == "amplicon"
            if profile.library == "shotgun":
                values["duplicates"] = profile.duplicate_fraction
            if profile.mean_quality is not None:
                values["expected_errors"] = 10 ** (-profile.mean_quality / 10)
        if aligned.mates:
            values |= {
                "region": not any(aligned.alignment),
                "errors": aligned.measure_error_fraction(self.window_mask),
            }
            values["duplicates"] = 1 - 1 / aligned.copy_number
        if aligned.aligned_mates:
            values["leading_bases"] = max(
                mate.start.max_spacer + self.anchors.primer_lengths[position.axis] - position.shift
                for mate, position in aligned.aligned_mates
            )
        return np.array(
            [values.get(protocol_property.key, np.nan) for protocol_property in PROPERTIES], np.float64
        )

    def narrow_to(self, sample: Encoded) -> Harmonization | None:
        """Return the harmonization for a query that observes less than the window.

        None means that it observes all of the window, or too little of it for a comparison.
        """
        aligned = AlignedProtocolProfile.from_sample(sample, self.anchors)
        if not (aligned.aligned_mates and self.misses_window_offsets(aligned)):
            return None
        is_shared = find_shared_offsets(aligned.insert_coverage, self.median_coverage)
        blocks = is_shared.reshape(2, -1, _WINDOW_STEP).all(axis=2)
        window = self.window_mask & blocks.repeat(_WINDOW_STEP, axis=1)
        if not has_enough_offsets(window, self.median_coverage):
            return None
        values, keys = (
            self.property_values.copy(),
            [protocol_property.key for protocol_property in PROPERTIES],
        )
        lacks_offsets = np.isnan(values[:, keys.index("library")])
        values[:, keys.index("window")] = lacks_offsets
        return replace(
            self,
            window_mask=window,
            apply_window_to_all=True,
            is_narrowed=True,
            use_tree_votes=False,
            property_values=values,
        )

    @cached_property
    def confounded_label_masks(self) -> list[Bools]:
        """For each of PROPERTIES, a mask of the labels whose references differ from most in it."""
        columns = zip(PROPERTIES, self.property_values.T, strict=True)
        return [
            protocol_property.find_confounded_labels(values, self.labels)
            for protocol_property, values in columns
        ]

    def find_mismatch(self, sample: Encoded, label_order: Ints, is_unknown: bool) -> str | None:
        """Return the property and the remedy if the answer for `sample` may rest on its protocol.

        `label_order` has label codes, the best first. `is_unknown` is True if the sample would be reported as
        from none of the labels.
        """
        if not sample.protocol:
            return None
        aligned = AlignedProtocolProfile.from_sample(sample, self.anchors)
        measured = self.measure_properties(aligned, self.contaminants.measure_fraction(sample))
        properties = list(
            zip(PROPERTIES, self.property_values.T, measured, self.confounded_label_masks, strict=True)
        )
        for protocol_property, values, value, is_confounded in properties:
            if protocol_property.effect is Effect.HARMONIZED:
                continue
            is_matching = protocol_property.find_matching_labels(values, self.labels, value)
            if not is_matching.any() and protocol_property.effect is Effect.INCOMPARABLE:
                return _describe_difference(
                    protocol_property, value, compute_quantile(values), "the references"
                )
            is_unmatched = ~is_matching[self.labels]
            top_label_matches = is_unknown or is_matching[label_order[:1]].all()
            has_unmatched_competitor = (
                is_unmatched.mean() >= _MIN_UNMATCHED_FRACTION or not is_matching[label_order[:2]].all()
            )
            if is_confounded.any() and top_label_matches and has_unmatched_competitor:
                others = "the references of some labels"
                return _describe_difference(
                    protocol_property, value, compute_quantile(values[is_unmatched]), others
                )
        for protocol_property, values, value, _ in properties if is_unknown else ():
            reference_value = compute_quantile(values)
            if (
                protocol_property.is_noise
                and value > reference_value
                and protocol_property.differs(value, reference_value)
            ):
                return _describe_difference(protocol_property, value, reference_value, "the references")
        return None


def _describe_difference(
    protocol_property: ProtocolProperty, value: float, other_value: float, others: str
) -> str:
    sample_text, other_text = map(protocol_property.format_value, (value, other_value))
    return (
        f"The protocol differs in {protocol_property.name} (the sample: {sample_text}; {others}: "
        f"{other_text}), which may decide the answer. {protocol_property.remedy}."
    )


def fit_harmonization(references: References) -> Harmonization:
    """Find the offsets that all protocols of `references` observe, and their controls' contaminants."""
    samples, labels, threads = references.samples, references.labels, references.resources.threads
    contaminants = find_contaminants(references)
    harmonization = Harmonization(
        anchors=AnchorKmers.create_empty(),
        median_coverage=np.zeros((2, AXIS_LENGTH), np.float32),
        median_length=np.nan,
        window_mask=np.ones((2, AXIS_LENGTH), np.bool_),
        apply_window_to_all=False,
        is_narrowed=False,
        error_fraction=np.nan,
        use_tree_votes=False,
        contaminants=contaminants,
        labels=labels,
        property_values=np.full((len(labels), len(PROPERTIES)), np.nan),
    )
    if isinstance(samples, EncodedTable):
        return harmonization
    harmonization, profiles = _fit_window(harmonization, samples, threads)
    contaminated_fractions = contaminants.measure_fractions(samples, threads)
    has_tree = np.array([harmonization.matches_reference_protocol(aligned) for aligned in profiles])
    has_tree &= contaminated_fractions <= _MAX_TREE_CONTAMINATION
    label_fractions = np.bincount(labels, has_tree) / np.bincount(labels)
    use_tree_votes = not harmonization.is_narrowed and label_fractions.min() >= 0.5 and has_tree.mean() >= 0.8
    values = list(map(harmonization.measure_properties, profiles, contaminated_fractions, strict=True))
    return replace(harmonization, use_tree_votes=bool(use_tree_votes), property_values=np.array(values))


def _fit_window(
    initial: Harmonization, samples: Sequence[Encoded], threads: int
) -> tuple[Harmonization, list[AlignedProtocolProfile]]:
    """Return `initial` with the anchors, the window and the references' medians, and each one's profile."""
    protocols = [sample.protocol for sample in samples]
    amplicons = list(
        compress(samples, (protocol and protocol.library == "amplicon" for protocol in protocols))
    )
    subsample = amplicons[:: len(amplicons) // _MAX_ANCHOR_SAMPLES + 1]
    anchors = fit_anchors(list(map_ordered(load_mates, subsample, threads))) if subsample else initial.anchors
    align_profile = partial(AlignedProtocolProfile.from_sample, anchors=anchors)
    profiles = list(map_ordered(align_profile, samples, threads if amplicons else 1))
    lengths = [protocol.read_length + (protocol.mate_length or 0) for protocol in protocols if protocol]
    fitted = replace(initial, anchors=anchors, median_length=compute_quantile(lengths))
    is_aligned = np.array([any(aligned.alignment) for aligned in profiles])
    if not (aligned_profiles := list(compress(profiles, is_aligned))):
        return fitted, profiles
    # Without a profile a reference cannot be masked, and would differ from those that are.
    can_mask = protocols.count(None) < SMALL_GROUP_FRACTION * len(protocols)
    allowed = _exclude_primers(aligned_profiles) if can_mask else initial.window_mask
    coverages = np.array([aligned.coverage for aligned in aligned_profiles])
    window, is_narrowed = choose_window(coverages, initial.labels[is_aligned], allowed)
    error_fractions = [aligned.measure_error_fraction(window) for aligned in aligned_profiles]
    fitted = replace(
        fitted,
        median_coverage=summarize_coverages(coverages),
        window_mask=window,
        apply_window_to_all=is_narrowed or not allowed.all(),
        is_narrowed=is_narrowed,
        error_fraction=compute_quantile(error_fractions, 0.25),
    )
    return fitted, profiles


def _exclude_primers(aligned_profiles: Sequence[AlignedProtocolProfile]) -> Bools:
    """Return a window that starts after the primers, whose variants depend on the run."""
    window = np.ones((2, AXIS_LENGTH), np.bool_)
    primer_ends = [pair for aligned in aligned_profiles for pair in aligned.find_primer_ends()]
    for axis in range(2):
        ends = [end for primer_axis, end in primer_ends if primer_axis == axis]
        if len(ends) > SMALL_GROUP_FRACTION * len(aligned_profiles):
            window[axis, : int(np.quantile(ends, 0.9))] = False
    return window


def describe_harmonization(
    harmonization: Harmonization, label_names: Sequence[str], reference_names: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Return notes on the differences that the fit has removed, and warnings about those that remain."""
    notes, warnings = [], []
    columns = zip(
        PROPERTIES, harmonization.property_values.T, harmonization.confounded_label_masks, strict=True
    )
    for protocol_property, values, is_confounded in columns:
        if is_confounded.any():
            one, other = (
                f"{_format_names(label_names, mask, 5)} "
                f"({protocol_property.format_value(compute_quantile(values[mask[harmonization.labels]]))})"
                for mask in (is_confounded, ~is_confounded)
            )
            difference = f"The references of {one} differ in {protocol_property.name} from those of {other}."
            if protocol_property.effect is Effect.HARMONIZED:
                notes.append(difference)
            else:
                warnings.append(
                    f"{difference} A call that may rest on this is withheld as protocol_mismatch. "
                    f"{protocol_property.remedy}."
                )
        elif protocol_property.effect is Effect.INCOMPARABLE:
            is_outlier = protocol_property.differs(values, compute_quantile(values))
            if outlier_count := int(is_outlier.sum()):
                warnings.append(
                    f"{format_count(outlier_count, 'reference')} cannot be fully compared with the others "
                    f"because of {protocol_property.name} "
                    f"({protocol_property.format_value(values[is_outlier][0])}): "
                    f"{_format_names(reference_names, is_outlier, 8)}."
                )
    if harmonization.is_narrowed:
        count = count_offsets(harmonization.window_mask, harmonization.median_coverage)
        notes.append(f"Samples are compared on the {count:,} k-mer positions that every protocol reads.")
    elif notes:
        notes.append("Samples are compared on what does not depend on this.")
    if count := len(harmonization.contaminants.hashes):
        notes.append(f"The negative controls exclude {format_count(count, 'feature')} from the comparison.")
    return notes, warnings


def _format_names(names: Sequence[str], is_selected: Bools, max_count: int) -> str:
    return format_truncated_list(list(compress(names, is_selected)), max_count)
