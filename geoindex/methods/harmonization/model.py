"""What the fit has learned of the references' protocols, and its use on references and queries."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from geoindex.encode.sample import Encoded, Sketch
from geoindex.methods.harmonization.alignment import Landmarks
from geoindex.methods.harmonization.contaminants import Contaminants
from geoindex.methods.harmonization.noise import compute_excess_errors, remove_rarest
from geoindex.methods.harmonization.observations import Observation
from geoindex.methods.harmonization.properties import PROPERTIES, Effect, Property, compute_quantile
from geoindex.methods.harmonization.views import (
    SampleView,
    deduplicate_sketch,
    measure_distinct_fraction,
    replace_counts,
)
from geoindex.methods.harmonization.windows import (
    count_in_window,
    find_shared_offsets,
    has_deficit,
    is_usable,
)
from geoindex.methods.references import References
from geoindex.runtime.arrays import Bools, Floats, Floats32, Ints
from geoindex.runtime.threads import map_ordered

MAX_TREE_CONTAMINATION = 0.01
"""A tree is made of all fragments, so it is not used if a larger fraction is contamination."""

_MAX_TREE_LENGTH_RATIO = 1.25
_WINDOW_STEP = 4
"""A query narrows the window by whole blocks of this many offsets, so that similar queries share a refit."""
_MIN_UNMATCHED_FRACTION = 0.2
"""A call is withheld if labels with this fraction of the references have none like the query."""


@dataclass(frozen=True)
class Harmonization:
    landmarks: Landmarks
    median_coverage: Floats32
    """(2, AXIS_LENGTH), of the amplicon references."""
    median_length: float
    """The bases of a fragment's reads."""
    window_mask: Bools
    """(2, AXIS_LENGTH): the offsets on which amplicons are compared."""
    masks_all: bool
    """False if samples of the usual protocol are left as they are."""
    is_narrowed: bool
    """True if some references observe much more than the window."""
    error_fraction: float
    """The fraction of k-mers with a sequencing error in the better amplicon references."""
    keeps_trees: bool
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
        observation = Observation.from_sample(sample, self.landmarks)
        is_usual, alignment = self.has_usual_reads(observation), observation.alignment
        is_masked = any(alignment) and (self.masks_all or not is_usual)
        has_contaminants = len(self.contaminants.hashes) > 0
        has_tree = (
            self.keeps_trees
            and is_usual
            and self.contaminants.measure_fraction(sample) <= MAX_TREE_CONTAMINATION
        )
        error_fraction = observation.measure_error_fraction(self.window_mask) if any(alignment) else np.nan
        excess_errors, copy_number = (
            compute_excess_errors(error_fraction, self.error_fraction),
            observation.copy_number,
        )
        distinct_fraction = measure_distinct_fraction(sample) / copy_number
        if has_tree and not (is_masked or has_contaminants or excess_errors or distinct_fraction < 1):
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

    def apply_to_references(self, references: References) -> References:
        views = map_ordered(self.apply, references.samples, references.resources.threads)
        return replace(references, samples=list(views))

    def has_usual_reads(self, observation: Observation) -> bool:
        """Return True if a sample's fragments are like most references', so its tree can be compared."""
        if not (profile := observation.profile):
            return True
        if not observation.placed_sides:
            lengths = profile.read_length + (profile.mate_length or 0), self.median_length
            return not np.max(lengths) > _MAX_TREE_LENGTH_RATIO * np.min(lengths)
        coverage = observation.coverage
        return not (
            has_deficit(coverage, self.median_coverage)
            or has_deficit(self.median_coverage, coverage)
            or any(observation.has_unusual_start(side, axis) for side, (axis, _) in observation.placed_sides)
        )

    def lacks_window(self, observation: Observation) -> bool:
        """Return True if a sample observes less than the window, or cannot be cut to a narrowed one."""
        if not observation.placed_sides:
            return self.is_narrowed and not (observation.profile and observation.profile.library)
        return has_deficit(observation.insert_coverage, self.median_coverage * self.window_mask)

    def narrow_to(self, sample: Encoded) -> Harmonization | None:
        """Return the harmonization for a query that observes less than the window.

        None means that it observes all of the window, or too little of it for a comparison.
        """
        observation = Observation.from_sample(sample, self.landmarks)
        if not (observation.placed_sides and self.lacks_window(observation)):
            return None
        is_shared = find_shared_offsets(observation.insert_coverage, self.median_coverage)
        blocks = is_shared.reshape(2, -1, _WINDOW_STEP).all(axis=2)
        window = self.window_mask & blocks.repeat(_WINDOW_STEP, axis=1)
        if not is_usable(window, self.median_coverage):
            return None
        values, keys = self.property_values.copy(), [each.key for each in PROPERTIES]
        lacks_offsets = np.isnan(values[:, keys.index("library")])
        values[:, keys.index("window")] = lacks_offsets
        return replace(
            self,
            window_mask=window,
            masks_all=True,
            is_narrowed=True,
            keeps_trees=False,
            property_values=values,
        )

    @cached_property
    def odd_labels(self) -> list[Bools]:
        """For each of PROPERTIES, the labels on the smaller side of a difference that follows the labels."""
        columns = zip(PROPERTIES, self.property_values.T, strict=True)
        return [each.find_odd_labels(values, self.labels) for each, values in columns]

    def find_mismatch(self, sample: Encoded, label_order: Ints, is_unknown: bool) -> str | None:
        """Return the property and the remedy if the answer for `sample` may rest on its protocol.

        `label_order` has label codes, the best first. `is_unknown` is True if the sample would be reported as
        from none of the labels.
        """
        if not sample.protocol:
            return None
        observation = Observation.from_sample(sample, self.landmarks)
        measured = observation.measure_properties(
            self.window_mask, self.lacks_window(observation), self.contaminants.measure_fraction(sample)
        )
        properties = list(zip(PROPERTIES, self.property_values.T, measured, self.odd_labels, strict=True))
        for each, values, value, is_odd in properties:
            if each.effect is Effect.HARMONIZED:
                continue
            is_matching = each.find_matching_labels(values, self.labels, value)
            if not is_matching.any() and each.effect is Effect.INCOMPARABLE:
                return _describe_difference(each, value, compute_quantile(values), "the references")
            is_unmatched = ~is_matching[self.labels]
            is_favored = is_unknown or is_matching[label_order[:1]].all()
            is_contested = (
                is_unmatched.mean() >= _MIN_UNMATCHED_FRACTION or not is_matching[label_order[:2]].all()
            )
            if is_odd.any() and is_favored and is_contested:
                others = "the references of some labels"
                return _describe_difference(each, value, compute_quantile(values[is_unmatched]), others)
        for each, values, value, _ in properties if is_unknown else ():
            usual_value = compute_quantile(values)
            if each.is_noise and value > usual_value and each.differs(value, usual_value):
                return _describe_difference(each, value, usual_value, "the references")
        return None

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        parts = {"landmarks": self.landmarks, "contaminants": self.contaminants, "": self}
        return {
            key: np.asarray(getattr(parts[part], name), np.uint64 if name == "max_hash" else None)
            for (part, name), key in _ARRAY_KEYS.items()
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Harmonization:
        def read_fields(part: str) -> dict[str, Any]:
            values = {
                name: np.asarray(arrays[key]) for (owner, name), key in _ARRAY_KEYS.items() if owner == part
            }
            return {name: value if value.ndim else value.item() for name, value in values.items()}

        return cls(
            landmarks=Landmarks(**read_fields("landmarks")),
            contaminants=Contaminants(**read_fields("contaminants")),
            **read_fields(""),
        )


_ARRAY_KEYS = {
    ("landmarks", "hashes"): "harmonization_landmark_hashes",
    ("landmarks", "offsets"): "harmonization_landmark_offsets",
    ("landmarks", "consensus"): "harmonization_consensus",
    ("landmarks", "primer_lengths"): "harmonization_primer_lengths",
    ("landmarks", "singleton_fraction"): "harmonization_singleton_fraction",
    ("contaminants", "hashes"): "harmonization_contaminant_hashes",
    ("contaminants", "max_hash"): "harmonization_contaminant_max_hash",
    ("", "median_coverage"): "harmonization_median_coverage",
    ("", "median_length"): "harmonization_median_length",
    ("", "window_mask"): "harmonization_window",
    ("", "masks_all"): "harmonization_masks_all",
    ("", "is_narrowed"): "harmonization_is_narrowed",
    ("", "error_fraction"): "harmonization_error_fraction",
    ("", "keeps_trees"): "harmonization_keeps_trees",
    ("", "labels"): "harmonization_labels",
    ("", "property_values"): "harmonization_property_values",
}


def _describe_difference(each: Property, value: float, other_value: float, others: str) -> str:
    values = f"the sample: {each.format_value(value)}; {others}: {each.format_value(other_value)}"
    return f"The protocol differs in {each.name} ({values}), which may decide the answer. {each.remedy}."
