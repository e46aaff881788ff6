"""Answers as text and tables for the terminal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from geoindex.cli.output import (
    NumericText,
    format_decimal_probability,
    format_value,
    print_records,
    print_text,
    print_truncated_records,
)
from geoindex.report.formatting import (
    NON_VETO_REASONS,
    describe_cleaning,
    describe_outcomes,
    describe_protocol,
    format_kilometres,
    format_likelihood_ratio,
    format_rate,
    shorten_feature_name,
)
from geoindex.results import Answer, ClaimVerdict
from geoindex.runtime.formatting import format_count, format_truncated_list
from geoindex.runtime.table import Row

_UNKNOWN_OUTCOME = "(none of these)"
_MIN_SHOWN_FRACTION = 0.005
_MAX_SHOWN_FEATURES = 10
_MAX_SHOWN_CANDIDATES = 20
_MAX_SHOWN_NOTES = 5


def _round(value: float | None, digits: int = 3) -> float | None:
    return None if value is None else round(value, digits) + 0.0  # never -0


def _format_claim_ratio(claim: ClaimVerdict) -> NumericText | None:
    if claim.log10_lr is None:
        return None
    return NumericText(format_likelihood_ratio(claim.log10_lr, claim.bound))


def _describe_error_rates(claim: ClaimVerdict) -> str | None:
    if claim.true_exclusion_rate is None or claim.false_support_rate is None:
        return None
    return (
        f"{format_rate(claim.true_exclusion_rate)} of true claims excluded, "
        f"{format_rate(claim.false_support_rate)} of false claims supported"
    )


def _describe_claim(claim: ClaimVerdict) -> Iterator[str]:
    ratio = _format_claim_ratio(claim)
    yield f"Claim: {claim.value} is {claim.verdict}" + (f", likelihood ratio {ratio}" if ratio else "")
    if rates := _describe_error_rates(claim):
        yield f"Measured on this index: {rates}"


def _describe_candidates(candidates: Sequence[str], label_count: int, coverage: float) -> str:
    if len(candidates) == label_count:
        return "Candidates: no label is ruled out"
    names = format_truncated_list(candidates, _MAX_SHOWN_CANDIDATES)
    return f"Candidates at {100 * coverage:g}% coverage: {names}"


def _describe_location(answer: Answer) -> str:
    location = f"Location: {answer.latitude:g}, {answer.longitude:g}"
    if answer.radius_km is not None:
        return f"{location}, within {format_kilometres(answer.radius_km)} nine times in ten"
    return f"{location}, that of a similar reference; no radius can be given"


def _describe_fragments(answer: Answer) -> str:
    counts = {"merged": answer.merged}
    counts |= {f"excluded as {genome}": count for genome, count in answer.excluded_by.items()}
    steps = ", ".join(f"{count:,} {step}" for step, count in {**counts, "kept": answer.kept}.items())
    return f"{answer.fragments:,} fragments: {steps}"


def _make_ranking_rows(answer: Answer) -> list[Row]:
    rows: list[Row] = [
        {
            "label": entry.label,
            "score": entry.score,
            "probability": format_decimal_probability(entry.probability),
            "log10 LR": _round(entry.log10_lr, 2),
        }
        for entry in answer.ranking
    ]
    if probability := format_decimal_probability(answer.unknown_probability):
        rows.append({"label": _UNKNOWN_OUTCOME, "probability": probability})
    return rows


def _make_level_rows(answer: Answer) -> list[Row]:
    return [
        {
            "level": level.column,
            "call": level.call or "no call",
            "top value": level.top_value,
            "probability": format_decimal_probability(level.probability),
        }
        for level in answer.levels
    ]


def _make_source_rows(answer: Answer) -> list[Row]:
    return [
        {
            "source": _UNKNOWN_OUTCOME if source.label is None else source.label,
            "fraction": _round(source.fraction),
            "low": _round(source.low),
            "high": _round(source.high),
        }
        for source in answer.sources or ()
        if source.label is None or source.fraction >= _MIN_SHOWN_FRACTION
    ]


def _print_explanation(answer: Answer) -> None:
    """Print the strongest features for the top label, then the strongest against it."""
    features = answer.explanation or ()
    supporting = [feature for feature in features if feature.weight > 0][:_MAX_SHOWN_FEATURES]
    opposing = [feature for feature in features if feature.weight < 0][: _MAX_SHOWN_FEATURES // 2]
    rows = [
        {
            "feature": shorten_feature_name(feature.sequence or feature.feature),
            "weight": feature.weight,
            "% of sample": 100 * feature.sample_abundance,
            "% of label": 100 * feature.label_abundance,
            "% of runner-up": 100 * feature.runner_up_abundance,
        }
        for feature in (*supporting, *opposing)
    ]
    title = f"Features of {answer.sample} for (+) and against (−) {answer.ranking[0].label}"
    print_truncated_records(rows, title)


def _print_prior(answer: Answer) -> None:
    if answer.unknown_probability is not None:
        prior = 100 * answer.options["unknown_prior"]
        print_text(f"The prior on an unknown source is {prior:g}% (--unknown-prior).")


def print_answer(answer: Answer, label_count: int) -> None:
    """`label_count` is the number of labels in the index."""
    print_text(f"{answer.sample}: {answer.summary}", "bold")
    cleaning = describe_cleaning(answer.cleaning)
    diagnostics = answer.diagnostics.to_dict() if answer.diagnostics else {}
    diagnostics = {name.replace("_", " "): _round(value) for name, value in diagnostics.items()}
    lines = [
        *(_describe_claim(answer.claim) if answer.claim else ()),
        answer.candidates
        and _describe_candidates(answer.candidates, label_count, answer.options["coverage"]),
        answer.reason and f"{answer.reason} [{answer.reason_code}]",
        answer.refit,
        answer.latitude is not None and _describe_location(answer),
        answer.fragments is not None and _describe_fragments(answer),
        cleaning and f"Cleaning: {cleaning}",
        answer.protocol and f"Protocol: {describe_protocol(answer.protocol)}",
        diagnostics and f"Diagnostics: {format_value(diagnostics)}",
        answer.salvaged,
        answer.note,
    ]
    for line in filter(None, lines):
        print_text(str(line))
    print()
    print_records(_make_ranking_rows(answer))
    _print_prior(answer)
    print_records(_make_level_rows(answer), "Hierarchy")
    print_records(_make_source_rows(answer), "Sources")
    _print_explanation(answer)
    print_records(
        [
            {"reference": neighbour.sample, "label": neighbour.label, "similarity": neighbour.similarity}
            for neighbour in answer.neighbours
        ],
        "Nearest references",
    )


def _make_batch_row(answer: Answer, has_claims: bool) -> Row:
    """In a batch with claims, their columns replace those of the top label."""
    has_reason = answer.call is None and answer.summary == "no call"
    row: Row = {
        "sample": answer.sample,
        "answer": f"no call: {answer.reason_code}" if has_reason else answer.summary,
    }
    if claim := answer.claim:
        return row | {"claim": claim.value, "verdict": claim.verdict, "LR": _format_claim_ratio(claim)}
    if has_claims:
        return row
    top = answer.ranking[0]
    if top.probability is None:
        return row | {"top label": None if answer.call else top.label, "score": top.score}
    return row | {"top label": top.label, "probability": format_decimal_probability(top.probability)}


def _describe_batch_error_rates(answers: Sequence[Answer]) -> Iterator[str]:
    """Each level of the hierarchy has its own rates."""
    values_by_rates = defaultdict[str, dict[str, None]](dict)
    for answer in answers:
        if answer.claim and (rates := _describe_error_rates(answer.claim)):
            values_by_rates[rates][answer.claim.value] = None
    for rates, values in values_by_rates.items():
        scope = f", for {format_truncated_list(list(values), 3)}" if len(values_by_rates) > 1 else ""
        yield f"Measured on this index{scope}: {rates}."


def _describe_batch_reasons(answers: Sequence[Answer]) -> Iterator[str]:
    """Yield a paragraph for each reason code. The last sentence of a `reason` is its remedy."""
    reasons_by_code = defaultdict[str, dict[str, str]](dict)
    for answer in answers:
        if answer.reason_code and answer.reason:
            reasons_by_code[answer.reason_code][answer.sample] = answer.reason
    for code, reasons in reasons_by_code.items():
        sample, text = next(iter(reasons.items()))
        if len(set(reasons.values())) > 1:
            remedies = dict.fromkeys(reason.rpartition(". ")[2] for reason in reasons.values())
            is_veto = code not in NON_VETO_REASONS
            text = (
                f"For example, {sample}: {text}" if is_veto else " ".join([NON_VETO_REASONS[code], *remedies])
            )
        yield f"{code} ({format_count(len(reasons), 'sample')}): {text}"


def _describe_batch_notes(answers: Sequence[Answer]) -> Iterator[str]:
    samples_by_note = defaultdict(list)
    for answer in answers:
        for note in filter(
            None, (answer.salvaged and f"salvaged: {answer.salvaged}", answer.refit, answer.note)
        ):
            samples_by_note[note].append(answer.sample)
    for note, samples in list(samples_by_note.items())[:_MAX_SHOWN_NOTES]:
        yield f"{format_truncated_list(samples, 3)}: {note}"
    if (omitted_count := len(samples_by_note) - _MAX_SHOWN_NOTES) > 0:
        yield f"--format tsv or json has {format_count(omitted_count, 'more note')}."


def print_batch(answers: Sequence[Answer]) -> None:
    """Print a line for each answer, any sources and explanations, and then the totals."""
    has_claims = any(answer.claim for answer in answers)
    print_truncated_records([_make_batch_row(answer, has_claims) for answer in answers])
    print_truncated_records(
        [{"sample": answer.sample, **row} for answer in answers for row in _make_source_rows(answer)],
        "Sources",
    )
    for answer in answers:
        _print_explanation(answer)
    print_text(f"\n{describe_outcomes([answer.to_dict() for answer in answers])}", "bold", wrap=True)
    for describe in (_describe_batch_error_rates, _describe_batch_reasons, _describe_batch_notes):
        for paragraph in describe(answers):
            print_text(paragraph, wrap=True)
    _print_prior(answers[0])
