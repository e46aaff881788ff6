"""Select the features of a table: one taxonomic rank, without metadata, totals and unclassified reads."""

import re
from collections.abc import Collection, Sequence

import numpy as np
from scipy.sparse import csr_array

from geoindex.runtime.arrays import Bools, Floats
from geoindex.samples.sheets.columns import is_sheet_column, normalize_column_name
from geoindex.samples.tables.names import (
    TAXID_HEADERS,
    compact_header,
    is_feature_name,
    is_humann_header,
    is_total_name,
    is_unclassified,
)

_SPECIES_LINEAGE = re.compile(r" *s__?[^_]")
_STRATUM = re.compile(r"(?![a-z]{1,2}__?[A-Z])[^|]+\|((g__[^|]*\.)?s__[^|]*|unclassified)")
"""A HUMAnN feature, followed by the species that contributes to it."""
_DOTTED_RANK = re.compile(r"\.(?=[pcofgst]__)")
_METADATA_KEY = re.compile(
    r"((host|sample|subject|patient|mean|total|raw|n|num)_)?"
    r"(age|sex|gender|bmi|weight|height|ph|temp|temperature|salinity|humidity|rainfall|precipitation|elevation"
    r"|altitude|depth|population|density|year|month|week|day|date|time|timepoint|visit|batch|plate|replicate"
    r"|subject|patient|cohort|group|shannon|richness|chao1|library_?size|(sequencing|read|seq)_?depth|reads?"
    r"|read_?counts?)(_(at|in|of)_\w+|_[a-z]{1,6}|_\d{4})?|\w+_(status|number|id|score|population|density)"
    r"|(city|site|patient|subject|population)_\w+"
)
_TAXON_WORD = re.compile(
    r"^(un|candidat|other|[a-z]{1,2}__?[A-Z])|\d|bacteri|archae|vir[aiu]|phage|phyt|myc|metagenome|symbiont"
    r"|organism|sp\.|clade|cluster|group"
)
"""Occurs in the names of taxa that start in lower case, such as `gut metagenome`."""
_MAX_METADATA_NAME_LENGTH = 80
_MAX_RANK_COUNT = 64
_MAX_EXCESS_FRACTION = 0.02
"""By how much rounding may let the children of cumulative rows exceed their parents."""


def restore_lineage(name: str) -> str:
    """Undo R's replacement of `|` by `.` in a MetaPhlAn lineage."""
    is_dotted = name.startswith(("k__", "d__")) and "|" not in name and ";" not in name
    return _DOTTED_RANK.sub("|", name) if is_dotted else name


def find_named_metadata(names: Sequence[str], metadata_keys: Collection[str], is_column: bool) -> Bools:
    """Return a mask of the `names` that are a sheet's columns or usual metadata, such as `age`.

    Rows of metadata precede the features, so unless `is_column`, only leading names count as usual.
    """
    mask, is_leading = np.zeros(len(names), bool), True
    for index, name in enumerate(names):
        if len(name) <= _MAX_METADATA_NAME_LENGTH and not is_feature_name(name):
            key = normalize_column_name(name)
            is_usual = (is_column or is_leading) and bool(
                _METADATA_KEY.fullmatch(key) or is_sheet_column(name)
            )
            mask[index] = is_usual or key in metadata_keys
        is_leading = is_leading and bool(mask[index])
    return mask


def find_atypical_columns(names: Sequence[str], values: csr_array) -> Bools:
    """Return a mask of the columns whose names or values are unlike those of the features beside them.

    `values` has shape (n_columns, n_samples).
    """
    mask = np.zeros(len(names), bool)
    is_special = np.array([is_unclassified(name) or is_total_name(name) for name in names], bool)
    indices = [index for index, name in enumerate(names) if is_feature_name(name)]
    span = slice(indices[0], indices[-1] + 1) if indices else slice(0)
    if len(indices) >= max(2, 0.1 * len(names)) and len(indices) >= 0.9 * (~is_special[span]).sum():
        # Only lineages and ids are in the block. A taxon without a lineage, such as `Bacteria`, is a prefix.
        roots = {re.split(r"[|;]", names[index], maxsplit=1)[0] for index in indices}
        mask[:] = [name not in roots for name in names]
        mask[span] = False
    elif 2 * sum(name[:1].isupper() for name in names) > len(names):
        mask[:] = [name[:1].islower() and not _TAXON_WORD.search(name) for name in names]
        feature_indices = np.flatnonzero(~mask & ~is_special)
        mask[feature_indices[0] : feature_indices[-1]] = False

    fraction_counts = (values != values.rint()).sum(axis=1)
    if 5 * np.count_nonzero(fraction_counts) <= len(names):  # measurements beside read counts
        mask |= (fraction_counts > 1) & (2 * fraction_counts > values.shape[1])
    elif values.nnz:
        maxima = values.max(axis=1).toarray()
        for whole in (1, 100):  # values beyond the whole beside proportions
            is_part = (maxima <= 1.001 * whole) & ~mask & ~is_special
            totals = is_part @ values
            if (
                2 * is_part.sum() > len(names)
                and np.median(totals) >= whole / 2
                and totals.max() <= 1.02 * whole
            ):
                mask |= maxima > 1.001 * whole
                break
    return mask & ~is_special


def select_features(names: Sequence[str], totals: Floats, id_header: str) -> tuple[Bools, Bools]:
    """Return a mask of the features to keep, and a mask of those that sum to the whole sample.

    `totals`, of shape (n_features,), is each feature's sum over the samples. If the rows of higher
    ranks include their descendants, only species are kept, or the leaves if no row is a species.
    """
    has_taxids, has_strata = compact_header(id_header) in TAXID_HEADERS, is_humann_header(id_header)
    index_by_name = {name: index for index, name in enumerate(names)}
    is_part = np.array(
        [
            not (
                "|" in name
                and name.partition("|")[0] in index_by_name
                and (has_strata or _STRATUM.fullmatch(name))
            )
            for name in names
        ],
        bool,
    )
    is_classified = is_part & np.array(
        [not (is_unclassified(name) or (has_taxids and name in ("0", "-2"))) for name in names], bool
    )
    parents = np.array([_find_ancestor(name, index_by_name) for name in names], np.int64)
    is_child = (parents >= 0) & is_part
    if not is_child.any():
        return is_classified, is_part
    is_leaf = np.bincount(parents[is_child], minlength=len(names)) == 0
    child_totals = np.bincount(parents[is_child], totals[is_child], len(names))
    is_nested = 2 * (is_child & is_leaf).sum() > (is_classified & is_leaf).sum()
    is_cumulative = np.maximum(child_totals - totals, 0).sum() <= _MAX_EXCESS_FRACTION * child_totals.sum()
    # MGnify counts a read only at its lowest rank, and omits the ranks without reads of their own.
    has_gaps = any(
        name.startswith("sk__") or name.rpartition(";")[0].rstrip() not in index_by_name
        for name in names
        if ";" in name and "|" not in name
    )
    if not is_nested or not is_cumulative or has_gaps:
        return is_classified, is_part
    is_species = np.array(
        [bool(_SPECIES_LINEAGE.match(name, _find_last_separator(name) + 1)) for name in names]
    )
    return is_classified & (is_species if is_species.any() else is_leaf), is_part & ~is_child


def _find_last_separator(name: str) -> int:
    return max(name.rfind("|"), name.rfind(";"))


def _find_ancestor(name: str, index_by_name: dict[str, int]) -> int:
    """Return the index of the longest lineage that is a proper prefix of `name`, or -1."""
    for _ in range(_MAX_RANK_COUNT):
        if (end := _find_last_separator(name)) <= 0:
            break
        if (name := name[:end].rstrip()) in index_by_name:
            return index_by_name[name]
    return -1
