"""The centroids of all references at one tree level. A build stores them once, for every method."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from geoindex.encode.sample import Encoded
from geoindex.methods.previous_build import PreviousBuild
from geoindex.methods.references import References
from geoindex.methods.signatures.graph import Graph, GraphLinks
from geoindex.runtime.arrays import Floats32, Ints
from geoindex.runtime.disk_arrays import TempFileArray, make_readonly_view
from geoindex.settings import Settings


@dataclass(frozen=True)
class Centroids:
    """Rows are in reference order. A reference without reads has none."""

    vectors: Floats32
    """(n_centroids, n_dimensions)"""
    half_squared_norms: Floats32
    reference_indices: Ints
    links: GraphLinks | None = None
    """None if the level is searched exactly."""

    @cached_property
    def graph(self) -> Graph | None:
        return Graph(self.links) if self.links else None

    def get_rows(self, reference_index: int) -> slice:
        start, stop = self.reference_indices.searchsorted([reference_index, reference_index + 1])
        return slice(start, stop)


def get_centroid_file_stem(level: int) -> str:
    return f"centroids-{level}"


def read_previous_centroids(previous: PreviousBuild | None, level: int) -> Centroids | None:
    """Return one `level` of the `previous` build, or None if it is unreadable."""
    return previous.read_model(get_centroid_file_stem(level), Centroids) if previous else None


def _iterate_vectors(
    samples: Sequence[Encoded], levels: Sequence[int], settings: Settings, previous: PreviousBuild | None
) -> Iterator[list[Floats32]]:
    """Yield each sample's centroids at each of `levels`, from the `previous` build if it has them."""
    old_levels = list(filter(None, (read_previous_centroids(previous, level) for level in levels)))
    empty = np.empty((0, settings.dimensions), np.float32)
    for index, sample in enumerate(samples):
        if previous and len(old_levels) == len(levels) and (old_index := previous.old_indices[index]) >= 0:
            yield [centroids.vectors[centroids.get_rows(old_index)] for centroids in old_levels]
        else:
            tree = sample.tree
            yield [tree[level - 1].centroids.copy() if tree else empty for level in levels]


def _compute_half_squared_norms(vectors: Floats32) -> Floats32:
    return np.einsum("ij,ij->i", vectors, vectors) / 2


def _make_centroids(vectors: Floats32, norms_by_reference: Sequence[Floats32]) -> Centroids:
    indices = np.repeat(np.arange(len(norms_by_reference)), list(map(len, norms_by_reference)))
    norms = np.concatenate(norms_by_reference)
    return Centroids(make_readonly_view(vectors), make_readonly_view(norms), make_readonly_view(indices))


def collect_centroids(
    samples: Sequence[Encoded], level: int, settings: Settings, previous: PreviousBuild | None = None
) -> Centroids:
    """Return one `level` of the trees of `samples`, in memory."""
    blocks = [vectors for (vectors,) in _iterate_vectors(samples, [level], settings, previous)]
    return _make_centroids(np.concatenate(blocks), list(map(_compute_half_squared_norms, blocks)))


def collect_all_levels(references: References, previous: PreviousBuild | None) -> list[Centroids]:
    """Return every level, root first, in one pass over the samples. The vectors are in temporary files."""
    settings, levels = references.settings, range(1, references.settings.depth + 1)
    files = [TempFileArray(np.float32, references.resources.scratch) for _ in levels]
    norms_by_level: list[list[Floats32]] = [[] for _ in levels]
    for tree in _iterate_vectors(references.samples, levels, settings, previous):
        for file, norms, vectors in zip(files, norms_by_level, tree, strict=True):
            file.append(vectors.ravel())
            norms.append(_compute_half_squared_norms(vectors))
    return [
        _make_centroids(file.map_into_memory().reshape(-1, settings.dimensions), norms)
        for file, norms in zip(files, norms_by_level, strict=True)
    ]
