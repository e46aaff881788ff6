"""Numbers, answers, options and protocol profiles as text, for the report and the terminal."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from geoindex.runtime.formatting import format_count
from geoindex.settings import format_flag

CLEANING_STEPS = {
    "failed_filter": "removed for failing the instrument's filter",
    "adapter_dimer": "removed as adapter dimers",
    "phix": "removed as PhiX",
    "adapter": "trimmed of adapters",
    "poly_g": "trimmed of poly-G tails",
    "low_quality": "with low-quality bases masked",
}
"""What each key of the column `cleaning` counts, in fragments."""
NON_VETO_REASONS = {
    "ambiguous": "No label has the probability that a call needs.",
    "unknown_source": "A source that the index lacks is more probable than all its labels together.",
}
"""The cause of each `reason_code` that is read from the posterior."""
_TEXT_FOR_NONE = {"level": "deepest"}
_SIGN_BY_BOUND = {"lower": "≤ ", "upper": "≥ ", None: ""}
_MAX_SHOWN_BASES = 24
_UNNAMED_RANK = re.compile(r"(\w*__)?(NA|unclassified|uncultured|unknown)?", re.IGNORECASE)


def format_percent(fraction: float | None) -> str:
    """Never round to 0% or 100%."""
    if fraction is None:
        return "–"
    return "<1%" if 0 < fraction < 0.01 else ">99%" if 0.99 < round(fraction, 9) < 1 else f"{fraction:.0%}"


def format_probability(value: float) -> str:
    """A probability of exactly 0 or 1 is a floating-point artefact, and is shown as <1% or >99%."""
    return format_percent(min(max(value, 0.001), 0.999))


def format_rate(fraction: float) -> str:
    """Return an error rate as a percentage with one decimal. Only an exact 0 is shown as 0%."""
    return "<0.1%" if 0 < fraction < 0.001 else f"{round(100 * fraction, 1):g}%"


def format_ratio(ratio: float) -> str:
    return f"{ratio:,.0f}" if ratio >= 10 else f"{float(f'{ratio:.2g}'):f}".rstrip("0").rstrip(".")


def format_likelihood_ratio(log10_lr: float, bound: str | None) -> str:
    return _SIGN_BY_BOUND[bound] + format_ratio(10**log10_lr)


def shorten_feature_name(name: str) -> str:
    """Return a sequence's first bases, a lineage's last named rank, or else `name`."""
    if len(name) > _MAX_SHOWN_BASES and re.fullmatch("[ACGTN]+", name, re.IGNORECASE):
        return f"{name[:_MAX_SHOWN_BASES]}…"
    ranks = map(str.strip, reversed(re.split("[;|]", name)))
    return next((rank for rank in ranks if not _UNNAMED_RANK.fullmatch(rank)), name)


def describe_outcomes(answers: Sequence[Mapping[str, Any]]) -> str:
    """Count `answers`, which are rows of the table `queries`, by outcome and by verdict."""
    counts = dict.fromkeys(("called", "called at a coarser level", "with candidates only", "with no call"), 0)
    for answer in answers:
        has_level = any(level["call"] is not None for level in answer["levels"])
        has_candidates = answer["candidates"] and answer["summary"] != "no call"
        conditions = answer["call"] is not None, has_level, bool(has_candidates), True
        counts[list(counts)[conditions.index(True)]] += 1
    verdicts = Counter(answer["claim"]["verdict"] for answer in answers if answer["claim"])
    tallies = {"sample": counts, "claim": {x: verdicts[x] for x in ("supported", "excluded", "inconclusive")}}
    return "\n".join(
        f"{format_count(total, noun)}: {', '.join(f'{count:,} {x}' for x, count in tally.items() if count)}."
        for noun, tally in tallies.items()
        if (total := sum(tally.values()))
    )


def format_number(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 100 else f"{value:.3g}"


def format_kilometres(distance: float | None) -> str:
    return "–" if distance is None else f"{format_number(distance)} km"


def format_range(low: int, high: int) -> str:
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def format_option_value(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, list):
        return ",".join(map(str, value))
    return _TEXT_FOR_NONE.get(name, "all") if value is None else str(value)


def format_options(options: Mapping[str, Any], names: Iterable[str] | None = None) -> str:
    """Return the options in `names`, or all that are not False, as command-line flags."""
    selected = [name for name in options if options[name] is not False] if names is None else names
    return " ".join(
        format_flag(name) + ("" if options[name] is True else f" {format_option_value(name, options[name])}")
        for name in selected
    )


def describe_cleaning(counts: Mapping[str, int]) -> str:
    """Return the nonzero counts of a value of the column `cleaning`, or an empty string."""
    return ", ".join(f"{counts[step]:,} {text}" for step, text in CLEANING_STEPS.items() if counts.get(step))


def describe_protocol(protocol: Mapping[str, Any]) -> str:
    """Return one line for a value of the SQL STRUCT `protocol`."""
    lengths = " + ".join(str(protocol[key]) for key in ("read_length", "mate_length") if protocol[key])
    primers = filter(None, (protocol[f"{key}_name"] or protocol[key] for key in ("primer", "mate_primer")))
    parts = [
        protocol["layout"],
        protocol["library"],
        f"{lengths} bases",
        *(f"primer {primer}" for primer in primers),
        protocol["max_spacer"]
        and f"spacer of {format_range(protocol['min_spacer'], protocol['max_spacer'])} bases",
        protocol["mean_quality"] and f"mean quality {protocol['mean_quality']:.0f}",
        f"{protocol['duplicate_fraction']:.0%} duplicates",
    ]
    return ", ".join(filter(None, parts))
