"""An abundance table before and after its orientation is known."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import coo_array, csr_array

from geoindex.runtime.arrays import Bools
from geoindex.samples.sample import Axis

MAX_INVALID_CELLS = 1_000_000

type InvalidCell = tuple[int, int, str]
"""A row index, a column index, and the cell's position and cause as the end of a message."""


@dataclass(frozen=True)
class RawTable:
    """The numeric cells of a file as it lays them out. `values` has shape (n_rows, n_columns)."""

    row_names: Sequence[str]
    column_names: Sequence[str]
    values: csr_array
    invalid_cells: Sequence[InvalidCell] = ()
    sample_axis: Axis | None = None
    """Set if the format defines the axes. Such a table holds no metadata."""
    is_relative: bool | None = None
    """Set if the format defines whether the values are read counts."""
    id_header: str = ""
    """The header of the column of row names."""
    text_columns: Mapping[str, str] = field(default_factory=dict)
    """The columns that were skipped as text, each with its first cell."""
    text_rows: Sequence[int] = ()
    """The indices of the leading rows that hold text only."""
    detached_columns: Sequence[int] = ()
    """The indices of the columns that a column of text separates from the largest block of numbers."""


@dataclass(frozen=True, eq=False)
class AbundanceTable:
    """`values` has shape (n_samples, n_features), sorted indices and no stored zeros."""

    sample_indices: Mapping[str, int]
    feature_names: Sequence[str]
    """Distinct and sorted."""
    values: csr_array
    is_relative: Bools
    """Of shape (n_samples,). True where the values are not read counts, but proportions."""
    sample_errors: Mapping[str, str] = field(default_factory=dict)
    """Why a sample cannot be used, as the continuation of a sentence that starts with the file's path."""
    sample_names: Sequence[str] = ()
    """The keys of `sample_indices`, except totals and statistics, which only an explicit name selects."""
    metadata_names: Sequence[str] = ()
    """The rows or columns that describe the samples, and were left out of the features."""


def remove_invalid_values(
    cells: coo_array, row_names: Sequence[str], column_names: Sequence[str], nouns: tuple[str, str]
) -> tuple[csr_array, list[InvalidCell]]:
    """Return `cells` with 0 for each negative or non-finite value, and those cells. `nouns` name the axes."""
    invalid_cells = []
    indices = np.flatnonzero(~(np.isfinite(cells.data) & (cells.data >= 0)))
    if len(indices) > MAX_INVALID_CELLS:  # the first of each row and each column
        firsts = [np.unique(coordinates[indices], return_index=True)[1] for coordinates in cells.coords]
        reported_indices = indices[np.union1d(*firsts)]
    else:
        reported_indices = indices
    for index in reported_indices:
        value, row, column = cells.data[index], int(cells.row[index]), int(cells.col[index])
        position = f"{nouns[0]} {row_names[row]!r}, {nouns[1]} {column_names[column]!r}"
        cause = f"{value:g} is {'negative' if value < 0 else 'not a number'}"
        invalid_cells.append((row, column, f", {position}: {cause}."))
    cells.data[indices] = 0
    return csr_array(cells, dtype=np.float64), invalid_cells
