"""Select the features of a table: one taxonomic rank, without totals and unclassified reads."""

import re
from collections.abc import Sequence

import numpy as np

from geoindex.runtime.arrays import Bools, Floats
from geoindex.samples.sheets.columns import is_sheet_column

RANK_NAMES = ("domain", "superkingdom", "kingdom", "phylum", "class", "order", "family", "genus", "species")

_RANK_PREFIX = re.compile(r"(sk|[dkpcofgst])__|D_\d+__")
_SPECIES_LINEAGE = re.compile(r"[|;] *s__[^|;]+$")
_UNCLASSIFIED = re.compile(
    r"([a-z]__)?(unclassified|unassigned|unknown|unmapped|unintegrated|no[ _]blast[ _]hit)"
    r"([|;] *([a-z]?__|other|\2)?)*",
    re.IGNORECASE,
)
_TOTAL = re.compile(r"(grand |row |column )?(totals?|sum)([ _](reads|counts?))?", re.IGNORECASE)
_FEATURE_ID = re.compile(r"(z?otu|asv|sv|feature|taxon)[ _.-]?\d+|[0-9a-f]{32}|[acgt]{30,}", re.IGNORECASE)
_MAX_EXCESS_FRACTION = 0.02
"""By how much rounding may let the children of cumulative rows exceed their parents."""


def is_lineage(name: str) -> bool:
    """Return True if `name` starts with a rank prefix such as `k__`, or lists several ranks."""
    return bool(_RANK_PREFIX.match(name)) or name.count(";") + name.count("|") > 1


def is_feature_name(name: str) -> bool:
    """Return True for a lineage, an OTU or ASV id, or a sequence."""
    return is_lineage(name) or _FEATURE_ID.fullmatch(name) is not None


def find_metadata_columns(names: Sequence[str]) -> Bools:
    """Return a mask of the columns that describe the samples, supposing that the samples are rows.

    These are the columns that a sheet has, such as `latitude`, and those around a block of evident features.
    """
    mask = np.array([is_sheet_column(name) for name in names], bool)
    indices = np.flatnonzero(
        [is_feature_name(name) or _UNCLASSIFIED.fullmatch(name) is not None for name in names]
    )
    if len(indices) >= max(2, 0.1 * len(names)) and len(indices) >= 0.9 * (indices[-1] - indices[0] + 1):
        mask[: indices[0]] = mask[indices[-1] + 1 :] = True
    return mask


def is_total(name: str) -> bool:
    """Return True for the name of a row or a column that a spreadsheet adds to sum the others."""
    return _TOTAL.fullmatch(name) is not None


def select_features(names: Sequence[str], totals: Floats) -> tuple[Bools, Bools]:
    """Return a mask of the features to keep, and a mask of those that sum to the whole sample.

    `totals`, of shape (n_features,), is each feature's sum over the samples. If the rows of higher
    ranks include their descendants, only species are kept, or the leaves if no row is a species.
    """
    is_part = np.array([bool(name) and not is_total(name) for name in names], bool)
    is_classified = is_part & np.array([not _UNCLASSIFIED.fullmatch(name) for name in names], bool)
    index_by_name = {name: index for index, name in enumerate(names)}
    parents = np.array([_find_ancestor(name, index_by_name) for name in names], np.int64)
    is_child = parents >= 0
    is_leaf = np.bincount(parents[is_child], minlength=len(names)) == 0
    child_totals = np.bincount(parents[is_child], totals[is_child], len(names))
    is_nested = 2 * (is_child & is_leaf).sum() > (is_classified & is_leaf).sum()
    is_cumulative = np.maximum(child_totals - totals, 0).sum() <= _MAX_EXCESS_FRACTION * child_totals.sum()
    if not (is_nested and is_cumulative):
        return is_classified, is_part
    is_species = np.array([bool(_SPECIES_LINEAGE.search(name)) for name in names])
    return is_classified & (is_species if is_species.any() else is_leaf), is_part & ~is_child


def _find_ancestor(name: str, index_by_name: dict[str, int]) -> int:
    """Return the index of the longest lineage that is a proper prefix of `name`, or -1."""
    while (end := max(name.rfind("|"), name.rfind(";"))) > 0:
        name = name[:end].rstrip()
        if name in index_by_name:
            return index_by_name[name]
    return -1
