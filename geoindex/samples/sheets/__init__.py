"""Sample sheets and metadata tables."""

from geoindex.samples.sheets.columns import normalize_column_name
from geoindex.samples.sheets.reading import read_sheet
from geoindex.samples.sheets.rows import SheetSource, get_sheet_name, get_sheet_path, orient_sheet

__all__ = [
    "SheetSource",
    "get_sheet_name",
    "get_sheet_path",
    "normalize_column_name",
    "orient_sheet",
    "read_sheet",
]
