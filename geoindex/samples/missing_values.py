"""The terms that sheets and metadata tables use for a missing value."""

import re

# The INSDC terms may be followed by a reason: "missing: control sample".
_INSDC_TERM = re.compile(
    r"(missing|not[ _](applicable|available|collected|determined|provided|recorded)|restricted[ _]access)"
    r"( ?:.*)?",
    re.IGNORECASE,
)
_OTHER_TERM = re.compile(r"-*|\?|#?n/?a|n\.a\.?|<na>|nan|none|null|unknown|unspecified", re.IGNORECASE)


def is_insdc_missing_value(text: str) -> bool:
    """Return True for `missing`, `not collected` and the other terms that can have no other meaning."""
    return _INSDC_TERM.fullmatch(" ".join(text.split())) is not None


def is_missing_value(text: str) -> bool:
    """Return True if `text` is blank, an INSDC term, or a term such as `NA` or `unknown`."""
    return _OTHER_TERM.fullmatch(text.strip()) is not None or is_insdc_missing_value(text)
