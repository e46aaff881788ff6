"""The source fractions and the mixture test, applied to a sample's scores."""

from dataclasses import replace

from geoindex.encode.sample import Encoded
from geoindex.methods.combined.options import CombinedOptions
from geoindex.methods.combined.scoring import QueryScorer
from geoindex.methods.scores import NoCallReason, Scores
from geoindex.methods.sources.estimation import SourceEstimator

_NO_ABUNDANCE_NOTE = (
    "--sources needs abundances, but the sample or the references were sketched without them."
)
_FOREIGN_PART_NOTE = "Part of the sample is unlike any reference. Pass --sources for its fraction."
_SOURCES_HINT = "Pass --sources for the fraction of each."


def add_sources(scores: Scores, scorer: QueryScorer, options: CombinedOptions, sample: Encoded) -> Scores:
    """Return `scores` with no call if the sample is clearly a mixture, and with fractions if requested."""
    model, vector = scorer.model, scorer.vector
    if model.sources is None or not sample.has_abundance:
        return replace(scores, note=_NO_ABUNDANCE_NOTE) if options.sources else scores
    estimator = SourceEstimator(
        model.sources,
        vector,
        None if scores.no_call_reason else scores.probabilities,
        model.normalizer.get_hash_fraction(vector.max_hash_index),
        model.space.index.find_column_end(vector.max_hash_index),
        is_amplicon=sample.protocol is not None and sample.protocol.library == "amplicon",
    )
    if scores.no_call_reason is None:
        is_called = scores.get_no_call_reason(options.confidence) is None
        parts = None
        # An unknown source also lies between labels, but no mixture of them fits it well.
        if estimator.is_mixture_of_labels() and (is_called or estimator.is_well_fitted()):
            parts = "two or more labels"
        elif is_called and estimator.has_foreign_part():
            parts = "a known source and a source that the index lacks"
        elif estimator.has_foreign_part() and not options.sources:
            scores = replace(scores, note=_FOREIGN_PART_NOTE)
        if parts:
            # A withheld call must not keep its high probability.
            scores = scorer.score(options, NoCallReason.MIXTURE) if is_called else scores
            detail = f"The sample is a mixture of {parts}." + ("" if options.sources else f" {_SOURCES_HINT}")
            scores = replace(
                scores, no_call_reason=NoCallReason.MIXTURE, no_call_detail=detail, location=None
            )
    return replace(scores, sources=estimator.estimate_fractions()) if options.sources else scores
