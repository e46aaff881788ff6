"""Grouping samples by origin from their similarities alone."""

import numpy as np

from geoindex.methods.references import factorize
from geoindex.runtime.arrays import Floats, Ints

_MAX_GROUP_COUNT = 100
_MIN_SILHOUETTE = 0.15
"""A best silhouette below this means one group."""


def _compute_profile_distances(similarity: Floats) -> Floats:
    """Return 1 minus the correlation of the rows of `similarity`, which cancels depth and richness."""
    profiles = (similarity + similarity.T) / 2
    np.fill_diagonal(profiles, 0)
    np.fill_diagonal(profiles, profiles.max(axis=1))
    profiles -= profiles.mean(axis=1, keepdims=True)
    profiles /= np.maximum(np.linalg.norm(profiles, axis=1, keepdims=True), 1e-12)
    distances = np.maximum(1 - profiles @ profiles.T, 0)
    np.fill_diagonal(distances, 0)
    return distances


def compute_silhouette(distances: Floats, groups: Ints) -> float:
    rows, sizes = np.arange(len(groups)), np.bincount(groups)
    sums = distances @ np.eye(len(sizes))[groups]
    within = sums[rows, groups] / np.maximum(sizes[groups] - 1, 1)
    sums[rows, groups] = np.inf
    nearest = (sums / sizes).min(axis=1)
    widths = (nearest - within) / np.maximum(np.maximum(within, nearest), 1e-12)
    return float(np.where(sizes[groups] > 1, widths, 0).mean())


def group_samples(similarity: Floats, count: int | None = None) -> tuple[Ints, Ints]:
    """Return each sample's group, and an order in which similar samples are adjacent.

    `similarity` has shape (n_samples, n_samples). Ward's linkage is cut into `count` groups, or by default
    where the mean silhouette is highest.
    """
    from scipy.cluster.hierarchy import fcluster, leaves_list, linkage
    from scipy.spatial.distance import squareform

    size = len(similarity)
    if size < 3:
        return np.arange(size) % (count or size), np.arange(size)
    distances = _compute_profile_distances(similarity)
    tree = linkage(np.sqrt(squareform(distances, checks=False)), "ward")
    group_counts = [count] if count else range(2, min(size - 1, _MAX_GROUP_COUNT) + 1)
    cuts = [factorize(fcluster(tree, group_count, "maxclust")) for group_count in group_counts]
    widths = [compute_silhouette(distances, cut) if cut.any() else 0.0 for cut in cuts]
    best = (
        cuts[int(np.argmax(widths))] if count or max(widths) >= _MIN_SILHOUETTE else np.zeros(size, np.int64)
    )
    order = leaves_list(tree)
    best[order] = factorize(best[order])
    return best, order
