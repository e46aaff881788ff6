"""Numbers, options and protocol profiles as text."""

from collections.abc import Iterable, Mapping
from typing import Any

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
_TEXT_FOR_NONE = {"level": "deepest"}


def format_percent(fraction: float | None) -> str:
    """Never round to 0% or 100%."""
    if fraction is None:
        return "–"
    return "<1%" if 0 < fraction < 0.01 else ">99%" if 0.99 < round(fraction, 9) < 1 else f"{fraction:.0%}"


def format_probability(value: float) -> str:
    """A probability of exactly 0 or 1 is a floating-point artefact, and is shown as <1% or >99%."""
    return format_percent(min(max(value, 0.001), 0.999))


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
