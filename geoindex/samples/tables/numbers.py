"""Parse the cells of an abundance table as numbers."""

import math
import re
from collections.abc import Collection

_NUMBER = re.compile(r"[+\-−]?(\d++[.,]?\d*+|[.,]\d++)([eE][+-]?\d++)? ?%?")
_DIGIT_GROUPS = re.compile(r"[1-9]\d{0,2}([,.' \xa0\u202f\u2019])\d{3}(\1\d{3})*")


def is_number(cell: str) -> bool:
    """Return True if `cell` is a number in any locale's notation."""
    return cell.isdecimal() or bool(_NUMBER.fullmatch(cell.strip()) or _DIGIT_GROUPS.fullmatch(cell.strip()))


def detect_decimal_mark(cells: Collection[str]) -> str | None:
    """Return the decimal mark of the numbers in `cells`, or None if their marks may separate thousands.

    `1,234` and `1.234` are ambiguous unless another cell, such as `0,5` or `1234.5`, shows the convention.
    """
    marked_cells = sorted(
        (cell for cell in cells if "," in cell or "." in cell), key=lambda cell: "," in cell
    )
    for cell in marked_cells:
        if _NUMBER.fullmatch(cell) and not _DIGIT_GROUPS.fullmatch(cell):
            return "," if "," in cell else "."
    # Fractions may all have three decimals, but then whole numbers have them too.
    integers = [cell for cell in cells if cell.isdecimal() and cell.strip("0")]
    has_dots = any("." in cell and _DIGIT_GROUPS.fullmatch(cell) for cell in marked_cells)
    return None if has_dots and integers and all(len(cell) <= 3 for cell in integers) else "."


def parse_abundance(cell: str, decimal_mark: str | None) -> float:
    """Return the value of `cell`, or raise ValueError with the cause."""
    text = cell.strip()
    is_decimal = _NUMBER.fullmatch(text) and set(text) & {",", "."} <= {decimal_mark}
    if not is_decimal:
        if groups := _DIGIT_GROUPS.fullmatch(text):
            if groups[1] not in ",." or groups[2]:
                return float(text.replace(groups[1], ""))
            raise ValueError(f"{text[:40]!r} is ambiguous; save the table without thousands separators")
        raise ValueError(f"{text[:40]!r} is not a number; write 0 for an absent feature")
    value = float(text.rstrip(" %").replace(",", ".").replace("−", "-"))
    if value < 0:
        raise ValueError(f"{text[:40]} is negative; abundances must not be log-transformed or centred")
    if math.isinf(value):
        raise ValueError(f"{text[:40]} is not a finite number")
    return value
