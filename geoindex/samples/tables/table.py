"""An abundance table before and after its orientation is known."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from geoindex.samples.text_decoding import strip_padding

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from geoindex.runtime.arrays import Bools

type Axis = Literal["columns", "rows"]


def normalize_name(text: str) -> str:
    """Strip the padding of a sample's or a feature's name, and compose its accents."""
    return unicodedata.normalize("NFC", strip_padding(text).replace("\xa0", " "))


@dataclass(frozen=True)
class RawTable:
    """The numeric cells of a file as it lays them out. `values` has shape (n_rows, n_columns)."""

    row_names: Sequence[str]
    column_names: Sequence[str]
    values: csr_array
    sample_axis: Axis | None = None
    """Set if the format defines where the samples are."""
    corner: str = ""
    """The header of the column of row names."""
    text_columns: Mapping[str, str] = field(default_factory=dict)
    """The columns that were skipped as text, each with a description of its first cell."""
    cell_errors: Mapping[Axis, Mapping[int, str]] = field(default_factory=dict)
    """For each row and each column that has an invalid cell, the first one's position and cause."""

    def get_names(self, axis: Axis) -> Sequence[str]:
        return self.column_names if axis == "columns" else self.row_names


@dataclass(frozen=True, eq=False)
class AbundanceTable:
    """`values` has shape (n_samples, n_features). Feature names are distinct and sorted."""

    sample_indices: Mapping[str, int]
    feature_names: Sequence[str]
    values: csr_array
    is_relative: Bools
    """Of shape (n_samples,). True where the values are not read counts, but proportions."""
    has_metadata_columns: bool
    """True if columns that describe samples, such as `city`, were skipped."""
    sample_errors: Mapping[str, str]
    """Why a sample cannot be used, as the continuation of a sentence that starts with the file's path."""
