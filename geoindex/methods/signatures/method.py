"""The method of Chappell et al.: a query's TSVQ centroids vote for their nearest references."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from geoindex.errors import UsageError
from geoindex.methods.interface import Arrays, DowndatableMethod, Model, ModelArrays, Query, write_model_file
from geoindex.methods.previous_build import PreviousBuild
from geoindex.methods.references import References
from geoindex.methods.registry import Options
from geoindex.methods.scores import Checks, Scores
from geoindex.methods.signatures.centroids import (
    CentroidMethod,
    Centroids,
    collect_all_levels,
    get_centroid_file_stem,
    read_previous_level,
)
from geoindex.methods.signatures.graph import Graph, GraphLinks, build_graph, update_graph
from geoindex.methods.signatures.search import Neighbours, search_exactly, search_graph
from geoindex.methods.signatures.votes import cast_votes
from geoindex.runtime.arrays import Bools, Floats32
from geoindex.runtime.formatting import format_count
from geoindex.settings import Settings
from geoindex.store.build import Build

_LABELS_DATASET = "labels"
_MIN_COMPRESSED_LEVEL = 3
"""The levels above are small, and the default method reads one at each start."""
_graph_cache: WeakKeyDictionary[Build, dict[int, Graph]] = WeakKeyDictionary()


@dataclass(frozen=True)
class SignatureModel(Model):
    graphs: Mapping[int, Graph] = field(default_factory=dict)
    """By tree level. A level without a graph is searched exactly."""
    holdout_mask: Bools | None = None


def select_level(level: int | None, default: int, settings: Settings) -> int:
    """Return `level`, or `default` if it is None. Raise UsageError if the trees are not that deep."""
    if level and level > settings.depth:
        raise UsageError(f"--level is {level}, but this index's trees have depth {settings.depth}.")
    return level or min(default, settings.depth)


def _link_centroids(
    centroids: Centroids, level: int, previous: PreviousBuild | None, settings: Settings
) -> Arrays:
    """Return the datasets of the level's graph: that of the `previous` build updated, or else a new one."""
    old_model = read_previous_level(previous, level, settings)
    old_links = old_model and GraphLinks.from_arrays(old_model.arrays, level)
    if not (previous and old_model and old_links):
        return build_graph(centroids.vectors).to_arrays(level)
    old_indices = Centroids.from_model(old_model, level).reference_indices
    new_indices = previous.new_indices[old_indices]
    offsets = np.arange(len(old_indices)) - old_indices.searchsorted(old_indices)
    new_rows = np.where(new_indices >= 0, centroids.reference_indices.searchsorted(new_indices) + offsets, -1)
    return update_graph(old_links, new_rows, centroids.vectors).to_arrays(level)


def find_neighbours(model: Model, level: int, points: Floats32, count: int, exact: bool) -> Neighbours:
    centroids, holdout_mask = Centroids.from_model(model, level), None
    if isinstance(model, SignatureModel):
        graph, holdout_mask = None if exact else model.graphs.get(level), model.holdout_mask
        if graph and (neighbours := search_graph(centroids, graph, points, count)):
            return neighbours
    if holdout_mask is None:
        holdout_mask = np.zeros(len(model.arrays[_LABELS_DATASET]), bool)
    return search_exactly(centroids, points, count, [(slice(None), holdout_mask)])[0]


class Signatures(CentroidMethod, DowndatableMethod):
    needs = frozenset({"tree"})

    def supports_references(self, references: References) -> bool:
        return not all(map(self.lacks_input, references.samples))

    def fit(self, references: References) -> ModelArrays:
        levels = collect_all_levels(references, None)
        arrays = {name: array for level_arrays in levels for name, array in level_arrays.items()}
        return {**arrays, _LABELS_DATASET: references.labels}

    def write(self, references: References, directory: Path, previous: PreviousBuild | None) -> ModelArrays:
        settings = references.settings
        arrays = {_LABELS_DATASET: references.labels}
        for level, level_arrays in enumerate(collect_all_levels(references, previous), start=1):
            centroids = Centroids.from_model(Model.from_fit(level_arrays, settings), level)
            has_graph = len(centroids.vectors) >= settings.hnsw_min_centroids
            links = _link_centroids(centroids, level, previous, settings) if has_graph else {}
            write_model_file(
                directory,
                get_centroid_file_stem(level),
                {**level_arrays, **links},
                level >= _MIN_COMPRESSED_LEVEL,
            )
        write_model_file(directory, self.name, arrays)
        return arrays

    def load(self, build: Build, grid: Sequence[Options]) -> Model:
        model, graphs = super().load(build, grid), _graph_cache.setdefault(build, {})
        approximate = [options for options in grid if not options.exact_search]
        for level in self.get_tree_levels(model.settings, approximate) - graphs.keys():
            if links := GraphLinks.from_arrays(model.arrays, level):
                graphs[level] = Graph(links)
        return SignatureModel(model.arrays, model.settings, graphs)

    def get_tree_levels(self, settings: Settings, grid: Sequence[Options]) -> set[int]:
        return {select_level(options.level, settings.depth, settings) for options in grid}

    def downdate(
        self, references: References, model: Model, holdout_mask: Bools, grid: Sequence[Options]
    ) -> Model:
        return SignatureModel(model.arrays, model.settings, holdout_mask=holdout_mask)

    def score(self, model: Model, query: Query, grid: Sequence[Options]) -> list[Scores]:
        tree, labels = query.sample.tree, model.arrays[_LABELS_DATASET]
        max_count = max(options.neighbours for options in grid)
        exact = any(options.exact_search for options in grid)
        neighbours_by_level = {
            level: find_neighbours(model, level, tree[level - 1].centroids, max_count, exact)
            for level in self.get_tree_levels(model.settings, grid)
        }
        owners = Centroids.from_model(model, min(neighbours_by_level)).reference_indices
        unused_count = len(labels) - np.count_nonzero(np.diff(owners, prepend=-1))
        note = f"{format_count(int(unused_count), 'reference')} without reads took no part."
        scores = []
        for options in grid:
            neighbours = neighbours_by_level[options.level or model.settings.depth].truncate(
                options.neighbours
            )
            scores.append(
                Scores(
                    cast_votes(neighbours, labels),
                    cast_votes(neighbours, np.arange(len(labels))),
                    Checks(matches_nothing=not neighbours.distances.size),
                    note=note if unused_count else None,
                )
            )
        return scores
