"""Recognise the negative controls and the sinks that a sheet or a metadata table marks."""

import re
from collections.abc import Collection
from functools import cache
from typing import Literal

from geoindex.samples.sheets.columns import normalize_column_name
from geoindex.samples.sheets.rows import SheetRow

type Role = Literal["sample", "control", "sink"]

ORDINARY_ROLES = ("", "sample", "reference", "query", "source")

_BLANK_TERM = re.compile(
    r"((extraction|pcr|field|kit|reagent|library|water|control)_)?blank(_control)?"
    r"|(neg|negative|extraction|no_template)_?control|ntc"
)
_TYPE_COLUMNS = (
    "role",
    "sampletype",
    "type",
    "env",
    "control",
    "controltype",
    "sampleorcontrol",
    "sourcesink",
)
"""Names without underscores. Plain `control` there may be a study's healthy group, and marks nothing."""
_CONTROL_TERMS = {
    "role": ("control",),
    "sampleorcontrol": ("control", "control_sample"),
    "empo1": ("control",),
    **dict.fromkeys(
        ("isblank", "blank", "isneg", "isnegativecontrol", "negativecontrol"), ("true", "yes", "1")
    ),
}


class RoleReader:
    """Reads roles from the columns `keys` of one table. A label such as `blank` marks a control too."""

    def __init__(self, keys: Collection[str], label_key: str | None) -> None:
        self._label_key = label_key
        self._keys = [
            key
            for key in keys
            if key == label_key or key.replace("_", "") in (*_TYPE_COLUMNS, *_CONTROL_TERMS)
        ]
        self.get_cell_role = cache(self._parse_cell)

    def get_role(self, row: SheetRow) -> Role:
        roles = [self.get_cell_role(key, row.cells[key]) for key in self._keys]
        return "control" if "control" in roles else "sink" if "sink" in roles else "sample"

    def _parse_cell(self, key: str, text: str) -> Role:
        name, term = key.replace("_", ""), normalize_column_name(text)
        if term == "sink" and name in ("sourcesink", "role"):  # elsewhere, it is a washbasin
            return "sink"
        is_blank = _BLANK_TERM.fullmatch(term) and not (key == self._label_key and term == "ntc")
        return "control" if is_blank or term in _CONTROL_TERMS.get(name, ()) else "sample"
