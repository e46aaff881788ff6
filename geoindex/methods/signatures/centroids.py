"""The centroids of all references at one tree level. A build stores them once, for every method."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from geoindex.encode.sample import Encoded
from geoindex.methods.interface import Arrays, Method, Model, ModelArrays, write_model_file
from geoindex.methods.previous_build import PreviousBuild
from geoindex.methods.references import References
from geoindex.methods.registry import Options
from geoindex.runtime.arrays import Floats32, Ints
from geoindex.runtime.disk_arrays import TempFileArray, make_readonly_view
from geoindex.settings import Settings
from geoindex.store.build import Build

_DATASETS = {"vectors": "centroids{}", "half_squared_norms": "halves{}", "reference_indices": "owners{}"}
"""The stored name of each field of `Centroids`, to be formatted with the level."""


def get_centroid_file_stem(level: int) -> str:
    return f"centroids-{level}"


def _name_datasets[Array](level: int, **fields: Array) -> dict[str, Array]:
    return {_DATASETS[field].format(level): array for field, array in fields.items()}


def _compute_half_squared_norms(vectors: Floats32) -> Floats32:
    return np.einsum("ij,ij->i", vectors, vectors) / 2


@dataclass(frozen=True)
class Centroids:
    """Rows are in reference order. A reference without reads has none."""

    vectors: Floats32
    """(n_centroids, n_dimensions)"""
    half_squared_norms: Floats32
    reference_indices: Ints

    @classmethod
    def from_model(cls, model: Model, level: int) -> Centroids:
        arrays = {
            field: make_readonly_view(model.arrays[name.format(level)]) for field, name in _DATASETS.items()
        }
        return cls(**{**arrays, "vectors": arrays["vectors"].reshape(-1, model.settings.dimensions)})

    def get_rows(self, reference_index: int) -> slice:
        start, stop = self.reference_indices.searchsorted([reference_index, reference_index + 1])
        return slice(start, stop)


def _iterate_vectors(
    samples: Sequence[Encoded], levels: Sequence[int], settings: Settings, previous: PreviousBuild | None
) -> Iterator[list[Floats32]]:
    """Yield each sample's centroids at each of `levels`, from the `previous` build if it has them."""
    old_models = [read_previous_level(previous, level, settings) for level in levels]
    old_levels = [
        Centroids.from_model(model, level) for model, level in zip(old_models, levels, strict=True) if model
    ]
    empty = np.empty((0, settings.dimensions), np.float32)
    for index, sample in enumerate(samples):
        if previous and len(old_levels) == len(levels) and (old_index := previous.old_indices[index]) >= 0:
            yield [centroids.vectors[centroids.get_rows(old_index)] for centroids in old_levels]
        else:
            tree = sample.tree
            yield [tree[level - 1].centroids.copy() if tree else empty for level in levels]


def read_previous_level(previous: PreviousBuild | None, level: int, settings: Settings) -> Model | None:
    """Return the datasets of one `level` of the `previous` build, or None if they are unreadable."""
    arrays = previous and previous.read_arrays(get_centroid_file_stem(level))
    return Model(arrays, settings) if arrays else None


def collect_level_arrays(
    samples: Sequence[Encoded], level: int, settings: Settings, previous: PreviousBuild | None = None
) -> Arrays:
    """Return the datasets of `Centroids` for one `level` of the `samples`, in memory."""
    blocks = [vectors for (vectors,) in _iterate_vectors(samples, [level], settings, previous)]
    vectors = np.concatenate([np.empty((0, settings.dimensions), np.float32), *blocks])
    return _name_datasets(
        level,
        vectors=vectors.ravel(),
        half_squared_norms=_compute_half_squared_norms(vectors),
        reference_indices=np.repeat(np.arange(len(blocks)), [len(block) for block in blocks]),
    )


def collect_all_levels(references: References, previous: PreviousBuild | None) -> list[ModelArrays]:
    """Return the datasets of each level, root first. The vectors are in temporary files."""
    depth = references.settings.depth
    vector_files = [TempFileArray(np.float32, references.resources.scratch) for _ in range(depth)]
    norms: list[list[Floats32]] = [[np.empty(0, np.float32)] for _ in range(depth)]
    row_counts = np.zeros((depth, len(references.samples)), np.int64)
    trees = _iterate_vectors(references.samples, range(1, depth + 1), references.settings, previous)
    for index, tree in enumerate(trees):
        for offset, vectors in enumerate(tree):
            vector_files[offset].append(vectors.ravel())
            norms[offset].append(_compute_half_squared_norms(vectors))
            row_counts[offset, index] = len(vectors)
    return [
        _name_datasets(
            offset + 1,
            vectors=vector_files[offset],
            half_squared_norms=np.concatenate(norms[offset]),
            reference_indices=np.repeat(np.arange(len(references.samples)), row_counts[offset]),
        )
        for offset in range(depth)
    ]


class CentroidMethod(Method):
    """A method whose `fit` returns, among its arrays, `collect_level_arrays` for its tree levels.

    Those arrays are not stored with the model: `load` takes them from the files of `signatures`.
    """

    def write(self, references: References, directory: Path, previous: PreviousBuild | None) -> ModelArrays:
        arrays, levels = (
            self.refit(references, previous),
            self.get_tree_levels(references.settings, [Options()]),
        )
        shared_names = {name.format(level) for level in levels for name in _DATASETS.values()}
        own_arrays = {name: array for name, array in arrays.items() if name not in shared_names}
        write_model_file(directory, self.name, own_arrays, self.compresses_model)
        return own_arrays

    def load(self, build: Build, grid: Sequence[Options]) -> Model:
        model = super().load(build, grid)
        arrays = dict(model.arrays)
        for level in self.get_tree_levels(model.settings, grid):
            if "signatures" in build.catalog.methods:
                arrays |= build.load_arrays(get_centroid_file_stem(level))
            else:
                arrays |= collect_level_arrays([], level, model.settings)
        return replace(model, arrays=arrays)
