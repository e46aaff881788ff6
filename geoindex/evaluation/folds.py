"""Which references are held out together."""

from collections.abc import Sequence

import numpy as np

from geoindex.methods.references import factorize
from geoindex.runtime.arrays import Ints
from geoindex.runtime.formatting import format_count, format_truncated_list


def get_indices_by_group(codes: Ints) -> list[Ints]:
    """Return, for each distinct value of `codes` in ascending order, the indices that have it."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)


def make_stratified_folds(labels: Ints, groups: Ints, fold_count: int) -> list[Ints]:
    """Assign whole groups, largest first, each to the fold that has the fewest references of its labels."""
    label_counts = np.zeros((fold_count, labels.max() + 1), np.int64)
    folds = np.empty(len(labels), np.int64)
    for group in sorted(get_indices_by_group(groups), key=lambda group: (-len(group), labels[group[0]])):
        group_counts = np.bincount(labels[group], minlength=label_counts.shape[1])
        folds[group] = fold = np.lexsort((label_counts.sum(axis=1), label_counts @ group_counts))[0]
        label_counts[fold] += group_counts
    return get_indices_by_group(folds)


def make_label_folds(labels: Ints, hierarchy: Sequence[Ints], fold_count: int) -> list[Ints]:
    """Assign whole labels to at most `fold_count` folds, the labels of one region to different folds.

    `labels` and each level of `hierarchy`, finest first, have shape (n_references,).
    """
    order = np.lexsort((labels, *hierarchy))
    folds = np.empty(len(labels), np.int64)
    folds[order] = factorize(labels[order]) % fold_count
    return get_indices_by_group(folds)


def describe_fold_limitations(labels: Ints, folds: Sequence[Ints], names: Sequence[str]) -> list[str]:
    """Return a note for each kind of label whose accuracy these folds cannot measure."""
    sizes, notes = np.bincount(labels), []
    if len(sizes) == 1:
        notes.append("The index has one label, so no sample can be given a wrong one.")
    in_one_fold = np.any([np.bincount(labels[fold], minlength=len(sizes)) == sizes for fold in folds], axis=0)
    for mask, cause in (
        (sizes == 1, "with one sample"),
        (in_one_fold & (sizes > 1), "held whole by one group"),
    ):
        if affected := [names[label] for label in np.flatnonzero(mask).tolist()]:
            notes.append(
                f"{format_count(len(affected), 'label')} {cause} ({format_truncated_list(affected)}): "
                "no reference is left to match when it is held out, so its samples count as wrong."
            )
    return notes
