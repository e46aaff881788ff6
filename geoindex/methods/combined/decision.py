"""The one step from a sample's scores to its call, reason, candidates, levels, location and claim verdict.

Thresholds and vetoes act only here, and change no probability. The papers' methods have no posterior, and
call their top label unless nothing matched.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import NamedTuple

import numpy as np

from geoindex.errors import GeoindexError
from geoindex.methods.combined.options import CombinedOptions
from geoindex.methods.scores import ERROR_RATES, Checks, Location, Posterior, Scores
from geoindex.results import ClaimVerdict, LabelScore, LevelCall
from geoindex.runtime.arrays import Bools, Floats, Ints
from geoindex.runtime.formatting import format_truncated_list
from geoindex.samples.sample import Sample

_MAX_NAMED_CANDIDATES = 2
_MAX_LISTED_OUTCOMES = 5
_NONE_OF_THESE = "none of these"
_UNKNOWN_SOURCE_REMEDY = "Add references from the suspected source, sequenced as the sample was."
_SOURCES_HINT = "Pass --sources for the fraction of each."
_UNKNOWN_FRACTION_NOTE = "Part of the sample is unlike the references. Pass --sources for its fraction."


class Veto(NamedTuple):
    """`applies` takes a sample's checks, and whether its top label has the probability for a call."""

    reason_code: str
    applies: Callable[[Checks, bool], bool]
    reason: str | None = None
    """None takes the sentences of `Checks.protocol_mismatch`."""


VETOES = (
    Veto(
        "unknown_source",
        lambda checks, _: checks.matches_nothing,
        f"Nothing in the sample matched any reference. {_UNKNOWN_SOURCE_REMEDY}",
    ),
    Veto(
        "control",
        lambda checks, _: checks.resembles_control,
        "The sample resembles a negative control. Extract and sequence it again from more material.",
    ),
    Veto("protocol_mismatch", lambda checks, _: checks.protocol_mismatch is not None),
    Veto(
        "low_depth",
        lambda checks, _: checks.is_too_shallow,
        "The sample has too few reads or features to be classified. "
        "Sequence it more deeply; if it is a sketch, make it with a smaller scaled value.",
    ),
    Veto(
        "uncalibrated",
        lambda checks, _: checks.is_uncalibrated,
        "The index has too few independent references to calibrate its probabilities. "
        "Add references: two or more labels, and ideally five unrelated samples of each.",
    ),
    Veto(
        "mixture",
        lambda checks, is_confident: checks.is_mixture or (checks.is_mixture_if_known and is_confident),
        f"The sample is a mixture of two or more labels. {_SOURCES_HINT}",
    ),
    Veto(
        "mixture",
        lambda checks, is_confident: checks.has_unknown_fraction and is_confident,
        f"The sample is a mixture of a known source and a source that the index lacks. {_SOURCES_HINT}",
    ),
)
"""The first that applies withholds every call, rules nothing out, and gives the reason."""


@dataclass(frozen=True)
class HierarchyLevel:
    """One column of the hierarchy: its `values` in code order, and `codes` of shape (n_labels,)."""

    column: str
    values: Sequence[str]
    codes: Ints


class Claim(NamedTuple):
    """`level` is 0 for a label, and n for a value of the nth column of the hierarchy."""

    value: str
    level: int
    code: int


@dataclass(frozen=True)
class LabelSpace:
    """The names of the label codes, and the coarser `levels`, finest first."""

    labels: Sequence[str]
    levels: Sequence[HierarchyLevel] = ()
    column: str | None = None
    """The sheet column of the labels, if the user named one."""

    @cached_property
    def codes(self) -> list[Ints]:
        """For the labels and then for each level, the code of each label's value."""
        return [np.arange(len(self.labels)), *(level.codes for level in self.levels)]

    def parse_claim(self, value: str) -> Claim:
        """Find `value` among the labels, or else at the finest level that has it.

        Raises:
            GeoindexError: The index has no such value. The message lists near spellings.
        """
        levels = [self.labels, *(level.values for level in self.levels)]
        for level, names in enumerate(levels):
            if value in names:
                return Claim(value, level, names.index(value))
        names_by_key = {name.casefold(): name for names in levels for name in names}
        matches = [names_by_key[key] for key in get_close_matches(value.casefold(), names_by_key, 5)]
        advice = "Near spellings are" if matches else "Its labels are"
        raise GeoindexError(
            f"The claim {value!r} is neither a label of the index nor a value of its hierarchy. "
            f"{advice} {format_truncated_list([repr(name) for name in matches or sorted(self.labels)])}."
        )


@dataclass(frozen=True)
class Decision:
    """`summary` says the most that is known, as in "Osaka or Kyoto" or "Japan, site uncertain"."""

    call: str | None
    reason_code: str | None
    reason: str | None
    candidates: Sequence[str] | None
    levels: Sequence[LevelCall]
    summary: str
    location: Location | None = None
    note: str | None = None
    is_vetoed: bool = False


def make_decision(scores: Scores, space: LabelSpace, options: CombinedOptions) -> Decision:
    """Return the answer for one sample at the thresholds `options.confidence` and `options.coverage`."""
    order, posterior = scores.labels.order(), scores.posterior
    is_confident = posterior is None or bool(posterior.levels[0][order[0]] >= options.confidence)
    if veto := next((veto for veto in VETOES if veto.applies(scores.checks, is_confident)), None):
        reason = veto.reason or str(scores.checks.protocol_mismatch)
        has_candidates = posterior is not None or scores.checks.is_uncalibrated
        return Decision(
            call=None,
            reason_code=veto.reason_code,
            reason=reason.removesuffix(f" {_SOURCES_HINT}") if options.sources else reason,
            candidates=[space.labels[code] for code in order.tolist()] if has_candidates else None,
            levels=_describe_levels(posterior, space, [-1] * len(space.codes)),
            summary="no call",
            is_vetoed=True,
        )
    label = space.labels[order[0]]
    if posterior is None:
        levels = _describe_levels(None, space, [int(codes[order[0]]) for codes in space.codes])
        return Decision(label, None, None, None, levels, label)

    calls = [int(code) for code in select_calls(posterior, space.codes, options.confidence)]
    levels = _describe_levels(posterior, space, calls)
    is_candidate = select_candidates(posterior, space.codes[:1], options.coverage)[0]
    candidates = [space.labels[code] for code in order[is_candidate[order]].tolist()]
    location = scores.location if scores.location and (scores.location.radius_km or calls[-1] >= 0) else None
    if is_confident:
        return Decision(label, None, None, candidates, levels, label, location)
    is_unknown = posterior.unknown > 0.5  # more probable than all the labels together
    return Decision(
        call=None,
        reason_code="unknown_source" if is_unknown else "ambiguous",
        reason=_describe_unknown_source(posterior, levels)
        if is_unknown
        else _describe_ambiguity(scores, posterior, space, options),
        candidates=candidates,
        levels=levels,
        summary=_summarize(posterior, is_candidate, candidates, levels, space, options),
        location=location,
        note=_UNKNOWN_FRACTION_NOTE if scores.checks.has_unknown_fraction and not options.sources else None,
    )


def select_calls(posterior: Posterior, codes: Sequence[Ints], confidence: float) -> list[Ints]:
    """Return the called code at each level, or -1. `posterior` is of one sample or of several.

    Above a call is its ancestor: with `confidence` under 0.5, another value may be more probable.
    """
    calls, label = [], np.array(-1)
    for probabilities, level_codes in zip(posterior.levels, codes, strict=True):
        first_labels = np.argmax(level_codes == probabilities.argmax(axis=-1, keepdims=True), axis=-1)
        label = np.where((label < 0) & (probabilities.max(axis=-1) >= confidence), first_labels, label)
        calls.append(np.where(label < 0, -1, level_codes[label]))
    return calls


def select_candidates(posterior: Posterior, codes: Sequence[Ints], coverage: float) -> list[Bools]:
    """Return a mask of what cannot be ruled out at each level. `posterior` is of one sample or of several.

    Nothing that the sample has made more probable is ruled out.
    A coarser value stays if one of its labels does, or if it is as probable as a label must be.
    """
    position = np.interp(1 - coverage, ERROR_RATES, np.arange(len(ERROR_RATES)))
    weights = np.maximum(1 - np.abs(np.arange(len(ERROR_RATES)) - position), 0)
    thresholds = (posterior.candidate_thresholds * weights).sum(axis=-1, keepdims=True)
    masks: list[Bools] = []
    for probabilities, priors, level_codes in zip(posterior.levels, posterior.priors, codes, strict=False):
        limits = np.minimum(thresholds * probabilities.sum(axis=-1, keepdims=True), priors)
        mask = probabilities >= np.minimum(limits, probabilities.max(axis=-1, keepdims=True))
        masks.append(
            mask | (masks[0] @ (level_codes[:, None] == np.arange(mask.shape[-1]))) if masks else mask
        )
    return masks


def compute_likelihood_ratios(posterior: Posterior, level: int) -> tuple[Floats, Floats, Floats]:
    """Return log10 of posterior over prior odds, then its lower and upper bounds.

    n unrelated references cannot show a ratio of more than n + 1.
    """
    odds, prior_odds = (
        np.maximum(values, 1e-300) / np.maximum(1 - values, 1e-300)
        for values in (posterior.levels[level], posterior.priors[level])
    )
    counts = posterior.group_counts[level]
    lower, upper = -np.log10(counts + 1), np.log10(counts.sum() - counts + 1)
    return np.clip(np.log10(odds) - np.log10(prior_odds), lower, upper), lower, upper


def measure_claim_errors(
    posterior: Posterior, labels: Ints, space: LabelSpace, options: CombinedOptions
) -> list[tuple[float, float]]:
    """Return for each level the rates of excluding a true claim and of supporting a false one.

    `posterior` is that of held-out references with `labels`. Each label weighs the same, and a false claim is
    any other value, at random.
    """
    calls = select_calls(posterior, space.codes, options.confidence)
    masks, weights, rates = (
        select_candidates(posterior, space.codes, options.coverage),
        1 / np.bincount(labels)[labels],
        [],
    )
    for call, mask, codes in zip(calls, masks, space.codes, strict=True):
        is_excluded = ~mask[np.arange(len(labels)), codes[labels]] & (call != codes[labels])
        false_fractions = ((call >= 0) & (call != codes[labels])) / max(codes.max(), 1)
        rates.append(
            (
                float(np.average(is_excluded, weights=weights)),
                float(np.average(false_fractions, weights=weights)),
            )
        )
    return rates


def judge_claim(
    claim: Claim,
    scores: Scores,
    decision: Decision,
    space: LabelSpace,
    options: CombinedOptions,
    error_rates: Sequence[tuple[float, float]],
) -> ClaimVerdict:
    """A claim is supported if it is called, and excluded if it is ruled out. `error_rates` are by level."""
    if (posterior := scores.posterior) is None:
        return ClaimVerdict(claim.value, "inconclusive", None, None, None, None)
    verdict = "inconclusive"
    if [decision.call, *(level.call for level in decision.levels)][claim.level] == claim.value:
        verdict = "supported"
    elif not (
        decision.is_vetoed
        or select_candidates(posterior, space.codes, options.coverage)[claim.level][claim.code]
    ):
        verdict = "excluded"
    ratio, lower, upper = (
        float(values[claim.code]) for values in compute_likelihood_ratios(posterior, claim.level)
    )
    bound = "lower" if ratio == lower else "upper" if ratio == upper else None
    return ClaimVerdict(claim.value, verdict, ratio, bound, *error_rates[claim.level])


def get_location(
    scores: Scores, decision: Decision, references: Sequence[Sample]
) -> tuple[float | None, float | None, float | None]:
    """Return latitude and longitude in degrees and the 90% radius in km, each None if unknown.

    A method without probabilities has no estimate: it gives its call's nearest reference, with no radius.
    """
    if location := decision.location:
        return location.latitude, location.longitude, location.radius_km
    if decision.call is not None and scores.posterior is None:
        for sample in map(references.__getitem__, scores.references.order()):
            if sample.label == decision.call and sample.latitude is not None:
                return sample.latitude, sample.longitude, None
    return None, None, None


def rank_labels(scores: Scores, labels: Sequence[str], count: int | None = None) -> list[LabelScore]:
    """Return the first `count` labels, or all of them, best first."""
    order, posterior = scores.labels.order(count), scores.posterior
    columns = [[labels[code] for code in order.tolist()], scores.labels.values[order].tolist()]
    if posterior is None:
        return [LabelScore(label, score, None, None) for label, score in zip(*columns, strict=True)]
    columns += [
        posterior.levels[0][order].tolist(),
        compute_likelihood_ratios(posterior, 0)[0][order].tolist(),
    ]
    return list(map(LabelScore, *columns, strict=True))


def _describe_levels(posterior: Posterior | None, space: LabelSpace, calls: Sequence[int]) -> list[LevelCall]:
    """`calls` has the called code, or -1, of the labels and of each level."""
    levels = []
    for number, (level, code) in enumerate(zip(space.levels, calls[1:], strict=True), start=1):
        call = level.values[code] if code >= 0 else None
        if posterior is None:
            levels.append(LevelCall(level.column, call, None, call))
        else:
            top = code if code >= 0 else int(posterior.levels[number].argmax())
            levels.append(
                LevelCall(level.column, call, float(posterior.levels[number][top]), level.values[top])
            )
    return levels


def _summarize(
    posterior: Posterior,
    is_candidate: Bools,
    candidates: Sequence[str],
    levels: Sequence[LevelCall],
    space: LabelSpace,
    options: CombinedOptions,
) -> str:
    """Return the first line of an answer without a call."""
    is_short = len(candidates) <= _MAX_NAMED_CANDIDATES and not is_candidate.all()
    if not (is_short and posterior.levels[0][is_candidate].sum() >= options.confidence):
        finer_column = "site" if space.column in (None, "label") else space.column
        for level in levels:
            if level.call is not None:
                return f"{level.call}, {finer_column} uncertain"
            finer_column = level.column
    if is_candidate.all():
        return "no call"
    text = (
        " or ".join(candidates) if is_short else f"one of {len(candidates)} of the {len(is_candidate)} labels"
    )
    if posterior.unknown > 0.5:
        return f"probably {_NONE_OF_THESE}; else {text}"
    return f"{text}, or {_NONE_OF_THESE}" if posterior.unknown > 1 - options.coverage else text


def _describe_unknown_source(posterior: Posterior, levels: Sequence[LevelCall]) -> str:
    if any(level.call for level in levels):
        return (
            "Within that region, the sample may be from a site that the index lacks. "
            "Add references from more sites and dates there."
        )
    return (
        f"The sample is less like any label than that label's own references are: with a probability of "
        f"{min(float(posterior.unknown), 0.99):.0%}, it is from none of them. {_UNKNOWN_SOURCE_REMEDY}"
    )


def _describe_ambiguity(
    scores: Scores, posterior: Posterior, space: LabelSpace, options: CombinedOptions
) -> str:
    """List the most probable outcomes, as many as it takes to reach the confidence."""
    names, probabilities = [*space.labels, _NONE_OF_THESE], np.append(posterior.levels[0], posterior.unknown)
    order = np.argsort(-probabilities, kind="stable")
    count = max(int(np.searchsorted(np.cumsum(probabilities[order]), options.confidence)) + 1, 2)
    outcomes = [
        f"{names[code]} ({np.clip(probabilities[code], 0.01, 0.99):.0%})" for code in order[:count].tolist()
    ]
    remedy = "Add references of these labels" + (
        "" if space.levels else ", or build with --hierarchy for a coarser answer"
    )
    if scores.checks.is_limited_by_depth:
        remedy = "References with as few reads were less certain too: sequence the sample more deeply"
    return (
        f"The probability is split between {format_truncated_list(outcomes, _MAX_LISTED_OUTCOMES)}. "
        f"A call needs {100 * options.confidence:g}%. {remedy}."
    )
