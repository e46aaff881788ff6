"""An HNSW graph over the centroids of one level.

Centroids of many reads lie near the overall mean and are everyone's nearest neighbour. HNSW's pruning then
leaves others without an incoming link, which caps the recall. So the graph holds directions from the mean,
and the nodes that a search finds are ranked by their true distance.

hnswlib reads and writes only whole files. Its file is stored as a dataset of the level's model file, whose
checksum then covers it, and passes through a temporary file.
"""

from dataclasses import dataclass
from math import isqrt
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np

from geoindex.encode.signatures import normalize_rows
from geoindex.runtime.arrays import Bytes, Floats32, Ints

_HNSW_M, _HNSW_EF_CONSTRUCTION = 64, 200
"""With 24 and 100, the recall at 365,000 centroids is 0.97, and a larger search ef barely raises it."""
_BATCH_ROWS = 4096
_MAX_REMOVED_FRACTION = 0.1
"""Removed nodes still take time and space, so the graph is built again after this many."""


@dataclass(frozen=True)
class GraphLinks:
    """A graph as it is stored. Nodes are numbered in the order of their insertion."""

    index_file: Bytes
    """What hnswlib's `save_index` wrote."""
    origin: Floats32
    """(dimensions,): the mean centroid when the graph was last built whole."""
    rows: Ints
    """(n_nodes,): each node's row of the centroids, or -1 if it was removed."""
    radii: Floats32
    """(n_centroids,): each row's distance from `origin`."""


def _create_index(dimensions: int) -> Any:
    import hnswlib

    return hnswlib.Index("l2", dimensions)


def _load_index(links: GraphLinks, capacity: int) -> Any:
    index = _create_index(len(links.origin))
    with NamedTemporaryFile(prefix="geoindex-") as file:
        file.write(links.index_file.data)
        file.flush()
        index.load_index(file.name, max_elements=capacity)
    return index


def _save_index(index: Any, origin: Floats32, rows: Ints, vectors: Floats32) -> GraphLinks:
    with NamedTemporaryFile(prefix="geoindex-") as file:
        index.save_index(file.name)
        index_file = np.memmap(file, np.uint8, "r")
    if len(index_file) != index.index_file_size():  # hnswlib ignores write errors
        raise OSError(f"The HNSW graph could not be written to {file.name}. Set TMPDIR to a larger disk.")
    blocks = (vectors[start : start + _BATCH_ROWS] for start in range(0, len(vectors), _BATCH_ROWS))
    radii = np.concatenate([np.linalg.norm(block - origin, axis=1) for block in blocks])
    return GraphLinks(np.asarray(index_file), origin, rows, radii)


def _set_nodes(index: Any, nodes: Ints, rows: Ints, vectors: Floats32, origin: Floats32) -> None:
    """Insert or overwrite `nodes` with the `rows` of `vectors`. Only one thread is deterministic."""
    for start in range(0, len(nodes), _BATCH_ROWS):
        batch = slice(start, start + _BATCH_ROWS)
        index.add_items(normalize_rows(vectors[rows[batch]] - origin), nodes[batch], num_threads=1)


def build_graph(vectors: Floats32) -> GraphLinks:
    origin, rows = vectors.mean(axis=0, dtype=np.float64).astype(np.float32), np.arange(len(vectors))
    index = _create_index(len(origin))
    index.init_index(len(rows), M=_HNSW_M, ef_construction=_HNSW_EF_CONSTRUCTION, random_seed=1)
    _set_nodes(index, rows, rows, vectors, origin)
    return _save_index(index, origin, rows, vectors)


def update_graph(old_links: GraphLinks, new_rows: Ints, vectors: Floats32) -> GraphLinks:
    """Return the graph of `vectors`. Old row i is row `new_rows[i]` of them, or -1 if it was removed."""
    rows, origin = np.append(new_rows, -1)[old_links.rows], old_links.origin
    kept_rows = rows[rows >= 0]
    if len(rows) - len(kept_rows) > _MAX_REMOVED_FRACTION * len(kept_rows):
        return build_graph(vectors)
    added_rows = np.setdiff1d(np.arange(len(vectors)), kept_rows)
    index = _load_index(old_links, len(rows) + len(added_rows))
    # hnswlib keeps the vector of a deleted node, so that is first overwritten with one that stays.
    removed_nodes = np.flatnonzero((rows < 0) & (old_links.rows >= 0))
    _set_nodes(index, removed_nodes, kept_rows[removed_nodes % len(kept_rows)], vectors, origin)
    for node in removed_nodes.tolist():
        index.mark_deleted(node)
    _set_nodes(index, len(rows) + np.arange(len(added_rows)), added_rows, vectors, origin)
    return _save_index(index, origin, np.concatenate([rows, added_rows]), vectors)


class Graph:
    """A graph that is ready to search."""

    def __init__(self, links: GraphLinks) -> None:
        self._links, self._index = links, _load_index(links, len(links.rows))
        # Centroids have a high intrinsic dimension: a recall of 0.99 needs a large ef that grows with them.
        self._index.set_ef(max(1000, 10 * isqrt(len(links.radii))))

    def search(self, points: Floats32, count: int) -> tuple[Ints, Floats32] | None:
        """Return the rows and squared distances of approximate nearest neighbours, each (n_points, count).

        Return None if too few nodes are reachable from the entry node.
        """
        links, offsets = self._links, points - self._links.origin
        candidate_count = max(count, min(self._index.ef, len(links.radii) // 2))
        try:
            nodes, squared_chords = self._index.knn_query(
                normalize_rows(offsets), candidate_count, num_threads=1
            )
        except RuntimeError:
            return None
        rows = links.rows[nodes]
        radii, point_radii = links.radii[rows], np.linalg.norm(offsets, axis=1, keepdims=True)
        squared_distances = (radii - point_radii) ** 2 + radii * point_radii * squared_chords
        nearest = np.arange(len(points))[:, None], np.argsort(squared_distances, axis=1)[:, :count]
        return rows[nearest], squared_distances[nearest]
