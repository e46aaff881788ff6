"""The method of Chappell et al.: a query's TSVQ centroids vote for their nearest references."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from geoindex.encode.sample import Encoded, Tree
from geoindex.errors import UsageError
from geoindex.methods.interface import DowndatableMethod
from geoindex.methods.previous_build import PreviousBuild
from geoindex.methods.references import References
from geoindex.methods.scores import Checks, Scores
from geoindex.methods.serialization import ModelFile, read_model_file
from geoindex.methods.signatures.centroids import (
    Centroids,
    collect_all_levels,
    get_centroid_file_stem,
    read_previous_centroids,
)
from geoindex.methods.signatures.graph import GraphLinks, build_graph, update_graph
from geoindex.methods.signatures.options import SignatureOptions
from geoindex.methods.signatures.votes import Neighbours, cast_votes, search_exactly, search_graph
from geoindex.runtime.arrays import Bools, Floats32, Ints
from geoindex.runtime.formatting import format_count
from geoindex.settings import Settings
from geoindex.store.build import Build

_MIN_COMPRESSED_LEVEL = 3
"""Levels 1 and 2 are small, and every query of the default method reads one of them."""


@dataclass(frozen=True)
class SignatureModel:
    labels: Ints
    """(n_references,)"""
    unused_count: int
    """The number of references without reads, which have no centroids."""
    levels: tuple[Centroids | None, ...]
    """Root first. Each is stored in a file of its own, and is None unless `load` was asked for it."""
    holdout_mask: Bools | None = None
    """(n_references,): the references that an evaluation has removed."""

    def find_neighbours(self, level: int, points: Floats32, count: int, exact: bool) -> Neighbours:
        """Return the `count` nearest centroids of `level` for each point. `exact` ignores the graph."""
        centroids, holdout_mask = self.levels[level - 1], self.holdout_mask
        assert centroids
        if holdout_mask is None:
            graph, holdout_mask = None if exact else centroids.graph, np.zeros(len(self.labels), bool)
            if graph and (neighbours := search_graph(centroids, graph, points, count)):
                return neighbours
        return search_exactly(centroids, points, count, [(slice(None), holdout_mask)])[0]


def select_level(level: int | None, default: int, settings: Settings) -> int:
    """Return `level`, or `default` if it is None.

    Raises:
        UsageError: `level` exceeds `settings.depth`.
    """
    if level and level > settings.depth:
        raise UsageError(f"--level is {level}, but this index's trees have depth {settings.depth}.")
    return level or min(default, settings.depth)


def _link_centroids(centroids: Centroids, level: int, previous: PreviousBuild | None) -> GraphLinks:
    """Return the graph of the `previous` build updated to `centroids`, or else a new one."""
    old_centroids = read_previous_centroids(previous, level)
    if not (previous and old_centroids and old_centroids.links):
        return build_graph(centroids.vectors)
    old_indices = old_centroids.reference_indices
    new_indices = previous.new_indices[old_indices]
    offsets = np.arange(len(old_indices)) - old_indices.searchsorted(old_indices)
    new_rows = np.where(new_indices >= 0, centroids.reference_indices.searchsorted(new_indices) + offsets, -1)
    return update_graph(old_centroids.links, new_rows, centroids.vectors)


def _score_tree(model: SignatureModel, tree: Tree, grid: Sequence[SignatureOptions]) -> list[Scores]:
    levels = [options.level or len(model.levels) for options in grid]
    max_count = max(options.neighbours for options in grid)
    exact = any(options.exact_search for options in grid)
    neighbours_by_level = {
        level: model.find_neighbours(level, tree[level - 1].centroids, max_count, exact)
        for level in set(levels)
    }
    note = f"{format_count(model.unused_count, 'reference')} without reads took no part."
    scores = []
    for level, options in zip(levels, grid, strict=True):
        neighbours = neighbours_by_level[level].truncate(options.neighbours)
        scores.append(
            Scores(
                cast_votes(neighbours, model.labels),
                cast_votes(neighbours, np.arange(len(model.labels))),
                Checks(matches_nothing=not neighbours.distances.size),
                note=note if model.unused_count else None,
            )
        )
    return scores


class Signatures(DowndatableMethod[SignatureModel, SignatureOptions]):
    name, model_class = "signatures", SignatureModel
    needs, reference_kinds = frozenset({"tree"}), frozenset({"reads"})

    def fit(self, references: References, previous: PreviousBuild | None = None) -> SignatureModel:
        levels = [
            replace(centroids, links=_link_centroids(centroids, level, previous))
            if len(centroids.vectors) >= references.settings.hnsw_min_centroids
            else centroids
            for level, centroids in enumerate(collect_all_levels(references, previous), start=1)
        ]
        unused_count = len(references.labels) - len(np.unique(levels[0].reference_indices))
        return SignatureModel(references.labels, unused_count, tuple(levels))

    def split_into_files(self, model: SignatureModel) -> list[ModelFile]:
        return [
            ModelFile(self.name, replace(model, levels=(None,) * len(model.levels))),
            *(
                ModelFile(get_centroid_file_stem(level), centroids, level >= _MIN_COMPRESSED_LEVEL)
                for level, centroids in enumerate(model.levels, start=1)
            ),
        ]

    def load(self, build: Build, grid: Sequence[SignatureOptions]) -> SignatureModel:
        model = super().load(build, grid)
        levels = list(model.levels)
        for level in self.get_tree_levels(build.catalog.settings, grid):
            levels[level - 1] = centroids = read_model_file(build, get_centroid_file_stem(level), Centroids)
            if not any(options.exact_search for options in grid):
                _ = centroids.graph  # loaded here, so that the scoring threads do not each load it
        return replace(model, levels=tuple(levels))

    def get_tree_levels(self, settings: Settings, grid: Sequence[SignatureOptions]) -> set[int]:
        return {select_level(options.level, settings.depth, settings) for options in grid}

    def downdate(
        self,
        references: References,
        model: SignatureModel,
        holdout_mask: Bools,
        grid: Sequence[SignatureOptions],
    ) -> SignatureModel:
        return replace(model, holdout_mask=holdout_mask)

    def score_batch(
        self,
        model: SignatureModel,
        samples: Sequence[Encoded],
        grid: Sequence[SignatureOptions],
        consumers: Sequence[None],
    ) -> list[Sequence[Scores]]:
        return [_score_tree(model, sample.tree, grid) for sample in samples]
