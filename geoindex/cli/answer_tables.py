"""Answers as text and tables for the terminal."""

from collections import defaultdict
from collections.abc import Sequence

from geoindex.cli.output import format_value, print_records, print_text
from geoindex.report.formatting import describe_cleaning, describe_protocol
from geoindex.results import Answer
from geoindex.runtime.formatting import format_truncated_list
from geoindex.runtime.table import Row

_UNKNOWN_OUTCOME = "(none of these)"
_MIN_SHOWN_FRACTION = 0.005
_MAX_SHOWN_FEATURES = 10
_MAX_SHOWN_BASES = 30


def _round(value: float | None, digits: int = 3) -> float | None:
    return None if value is None else round(value, digits) + 0.0  # never -0


def _round_probability(value: float | None) -> float | None:
    """Three decimals, but never 1, which would state a certainty."""
    return None if value is None else min(round(value, 3), 0.999)


def _describe_fragments(answer: Answer) -> str:
    counts = {"merged": answer.merged}
    counts |= {f"excluded as {genome}": count for genome, count in answer.excluded_by.items()}
    steps = ", ".join(f"{count:,} {step}" for step, count in {**counts, "kept": answer.kept}.items())
    return f"{answer.fragments:,} fragments: {steps}"


def _describe_location(answer: Answer) -> str:
    if answer.radius_km is None:
        return f"Its nearest reference there is at {answer.latitude}, {answer.longitude}"
    return (
        f"Location: {answer.latitude:g}, {answer.longitude:g}, "
        f"within {format_value(_round(answer.radius_km, 1))} km nine times in ten"
    )


def _make_diagnostics_row(answer: Answer) -> Row:
    diagnostics = answer.diagnostics.to_dict() if answer.diagnostics else {}
    return {name.replace("_", " "): _round(value) for name, value in diagnostics.items()}


def _make_ranking_rows(answer: Answer) -> list[Row]:
    rows: list[Row] = [
        {
            "label": each.label,
            "score": each.score,
            "probability": _round_probability(each.probability),
            "log10 LR": _round(each.log10_lr, 2),
        }
        for each in answer.ranking
    ]
    if answer.unknown_probability is not None:
        rows.append(
            {"label": _UNKNOWN_OUTCOME, "probability": _round_probability(answer.unknown_probability)}
        )
    return rows


def _make_level_rows(answer: Answer) -> list[Row]:
    return [
        {
            "level": each.column,
            "call": each.call or "no call",
            "top value": each.top_value,
            "probability": _round_probability(each.probability),
        }
        for each in answer.levels
    ]


def _make_source_rows(answer: Answer) -> list[Row]:
    return [
        {
            "source": _UNKNOWN_OUTCOME if each.label is None else each.label,
            "fraction": _round(each.fraction),
            "low": _round(each.low),
            "high": _round(each.high),
        }
        for each in answer.sources or ()
        if each.label is None or each.fraction >= _MIN_SHOWN_FRACTION
    ]


def _make_explanation_rows(answer: Answer) -> list[Row]:
    """The strongest features for the top label, then the strongest against it."""
    features = answer.explanation or ()
    supporting = [each for each in features if each.weight > 0][:_MAX_SHOWN_FEATURES]
    opposing = [each for each in features if each.weight < 0][: _MAX_SHOWN_FEATURES // 2]
    return [
        {
            "feature": f"{each.sequence[:_MAX_SHOWN_BASES]}…" if each.sequence else each.feature,
            "weight": each.weight,
            "% of sample": 100 * each.sample_abundance,
            "% of top label": 100 * each.label_abundance,
            "% of runner-up": 100 * each.runner_up_abundance,
        }
        for each in (*supporting, *opposing)
    ]


def _print_prior(answer: Answer) -> None:
    if answer.unknown_probability is not None:
        prior = 100 * answer.options["unknown_prior"]
        print_text(f"The prior on an unknown source is {prior:g}% (--unknown-prior).")


def print_answer(answer: Answer) -> None:
    print_text(f"{answer.sample}: {answer.summary}", "bold")
    cleaning = describe_cleaning(answer.cleaning)
    lines = [
        answer.reason and f"{answer.reason} [{answer.reason_code}]",
        answer.latitude is not None and _describe_location(answer),
        answer.fragments is not None and _describe_fragments(answer),
        cleaning and f"Cleaning: {cleaning}",
        answer.protocol and f"Protocol: {describe_protocol(answer.protocol)}",
        answer.diagnostics and f"Diagnostics: {format_value(_make_diagnostics_row(answer))}",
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
    print_records(
        _make_explanation_rows(answer),
        f"Features for (+) and against (−) {answer.ranking[0].label}; --format json has all, in full",
    )
    neighbours = [
        {"reference": each.sample, "label": each.label, "similarity": each.similarity}
        for each in answer.neighbours
    ]
    print_records(neighbours, "Nearest references")


def _make_summary_row(answer: Answer) -> Row:
    top, *others = answer.ranking
    return {
        "call": answer.summary,
        "top label": top.label,
        "score": top.score if top.probability is None else None,
        "probability": _round_probability(top.probability),
        "unknown": _round_probability(answer.unknown_probability),
        "log10 LR": _round(top.log10_lr, 2),
        "then": [each.label for each in others],
        "reason": answer.reason_code,
    }


def _make_detail_row(answer: Answer) -> Row:
    return {
        "nearest reference": answer.neighbours[0].sample if answer.neighbours else None,
        **_make_diagnostics_row(answer),
        "location": None if answer.latitude is None else f"{answer.latitude:g}, {answer.longitude:g}",
        "radius, km": _round(answer.radius_km, 1),
    }


def print_batch(answers: Sequence[Answer]) -> None:
    print_records([{"sample": answer.sample, **_make_summary_row(answer)} for answer in answers])
    _print_prior(answers[0])
    samples_by_remark = defaultdict(list)
    for answer in answers:
        for remark in filter(
            None, (answer.reason, answer.salvaged and f"salvaged: {answer.salvaged}", answer.note)
        ):
            samples_by_remark[remark].append(answer.sample)
    for remark, samples in samples_by_remark.items():
        print_text(f"{format_truncated_list(samples)}: {remark}")
    for title, make_rows in (
        ("Details", lambda answer: [_make_detail_row(answer)]),
        ("Hierarchy", _make_level_rows),
        ("Sources", _make_source_rows),
        ("Features for (+) and against (−) the top label", _make_explanation_rows),
    ):
        print_records(
            [{"sample": answer.sample, **row} for answer in answers for row in make_rows(answer)], title
        )
