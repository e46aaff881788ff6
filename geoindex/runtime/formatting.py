"""Counts, lists and untrusted text as parts of messages."""

import re
from collections.abc import Sequence

MAX_LISTED = 50


def format_lines(lines: Sequence[str]) -> str:
    """Indent `lines` under a message's first line, truncated to MAX_LISTED items."""
    rest = [f"... and {len(lines) - MAX_LISTED:,} more"] if len(lines) > MAX_LISTED else []
    return "".join(f"\n  {line}" for line in [*lines[:MAX_LISTED], *rest])


_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def escape_control_characters(text: str) -> str:
    """Replace control characters other than tab and newline, which a terminal would interpret, by escapes."""
    return _CONTROL_CHARACTERS.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_truncated_list(names: Sequence[str], max_count: int = 8) -> str:
    more = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + more
