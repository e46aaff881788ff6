"""An HNSW graph over the centroids of one level, stored as links alone.

hnswlib's own file would hold a second copy of every vector, and keeps deleted ones. So the links are taken
from hnswlib's pickle state, and are joined with the vectors again when the graph is loaded.

Centroids of many reads lie near the overall mean and are everyone's nearest neighbour. HNSW's pruning then
leaves a tenth of the others without an incoming link, which caps the recall near 0.92. So links are chosen
by direction from the mean, and free slots are filled with nearest neighbours. Searches use true distances.
"""

from dataclasses import dataclass
from math import isqrt
from typing import Any

import numpy as np

from geoindex.encode.signatures import normalize_rows
from geoindex.methods.interface import Arrays
from geoindex.runtime.arrays import Floats32, Ints, Ints32
from geoindex.runtime.jit import inlined, kernel

_HNSW_M = 24
_HNSW_EF_CONSTRUCTION = 100
_FILL_COUNT, _FILL_EF = 13, 64
_BATCH_ROWS = 4096
_MAX_REMOVED_FRACTION = 0.1
"""A removal is repaired only with short links, so the graph is built again after this many."""
_DATASETS = {
    "base_links": "graph_base_links{}",
    "upper_links": "graph_upper_links{}",
    "node_heights": "graph_node_heights{}",
    "removed_count": "graph_removed_count{}",
}
"""The stored name of each field of `GraphLinks`, to be formatted with the tree level."""


@dataclass(frozen=True)
class GraphLinks:
    """Nodes are rows of the centroids. A row of links is padded with -1."""

    base_links: Ints32
    """(n_nodes, 2 * M): the bottom layer."""
    upper_links: Ints32
    """(node_heights.sum(), M): the other layers, by node and then by layer."""
    node_heights: Ints32
    removed_count: Ints
    """A scalar: the nodes removed since the graph was last built whole."""

    @classmethod
    def from_arrays(cls, arrays: Arrays, level: int) -> GraphLinks | None:
        """Return None if the `level` has no graph."""
        if _DATASETS["base_links"].format(level) not in arrays:
            return None
        return cls(**{field: arrays[name.format(level)] for field, name in _DATASETS.items()})

    def to_arrays(self, level: int) -> Arrays:
        return {name.format(level): getattr(self, field) for field, name in _DATASETS.items()}

    def reindex(self, new_rows: Ints) -> GraphLinks:
        """Move node i to `new_rows[i]`, or remove it where that is -1."""
        order = np.argsort(new_rows)[np.count_nonzero(new_rows < 0) :]
        upper_rows = np.repeat(new_rows, self.node_heights)
        upper_order = np.argsort(upper_rows, kind="stable")[np.count_nonzero(upper_rows < 0) :]
        lookup = np.append(new_rows, -1).astype(np.int32)
        return GraphLinks(
            lookup[self.base_links[order]],
            lookup[self.upper_links[upper_order]],
            self.node_heights[order],
            np.array(self.removed_count + len(new_rows) - len(order)),
        )


def _pack_links(links: Ints32) -> Ints32:
    """Convert to hnswlib's lists: a count, then that many links."""
    is_padding = links < 0
    compacted = np.take_along_axis(links, np.argsort(is_padding, axis=1, kind="stable"), axis=1)
    return np.column_stack([(~is_padding).sum(axis=1, dtype=np.int32), compacted.clip(0)])


def _unpack_links(lists: Ints32) -> Ints32:
    return np.where(np.arange(lists.shape[1] - 1) < lists[:, :1], lists[:, 1:], -1)


def _get_node_dtype(dimensions: int) -> np.dtype[Any]:
    """Return the layout of an element of hnswlib's bottom layer."""
    return np.dtype([("links", "i4", 2 * _HNSW_M + 1), ("vector", "f4", dimensions), ("label", "u8")])


def _create_index(dimensions: int, capacity: int) -> Any:
    import hnswlib

    index = hnswlib.Index("l2", dimensions)
    index.init_index(capacity, M=_HNSW_M, ef_construction=_HNSW_EF_CONSTRUCTION, random_seed=1)
    return index


def _restore_index(links: GraphLinks, vectors: Floats32, rows: Ints) -> Any:
    """Return an hnswlib index with room for all `vectors`, in which node i of `links` is row `rows[i]`."""
    nodes = np.empty(len(rows), _get_node_dtype(vectors.shape[1]))
    nodes["links"], nodes["label"] = _pack_links(links.base_links), rows
    for start in range(0, len(rows), _BATCH_ROWS):
        nodes["vector"][start : start + _BATCH_ROWS] = vectors[rows[start : start + _BATCH_ROWS]]
    empty_index = _create_index(vectors.shape[1], 1)
    (state,) = empty_index.__getstate__()
    state |= {
        "seed": len(rows),  # or every update would draw the same node heights
        "max_elements": len(vectors),
        "cur_element_count": len(rows),
        "ep_added": True,
        "max_level": int(links.node_heights.max()),
        "enterpoint_node": int(links.node_heights.argmax()),
        "label_lookup_external": rows.astype(np.uint64),
        "label_lookup_internal": np.arange(len(rows), dtype=np.uint32),
        "element_levels": np.pad(links.node_heights, (0, len(vectors) - len(rows))),
        "data_level0": nodes.view(np.int8),
        "link_lists": _pack_links(links.upper_links).ravel().view(np.int8),
    }
    return type(empty_index)(state)


def _extract_links(index: Any, removed_count: Ints) -> GraphLinks:
    (state,) = index.__getstate__()
    nodes = state["data_level0"].view(_get_node_dtype(index.dim))
    upper_lists = state["link_lists"].view(np.int32).reshape(-1, _HNSW_M + 1)
    links = GraphLinks(
        _unpack_links(nodes["links"]), _unpack_links(upper_lists), state["element_levels"], removed_count
    )
    return links.reindex(nodes["label"].astype(np.int64))


def _compute_directions(vectors: Floats32) -> Floats32:
    directions = vectors - vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
    for start in range(0, len(vectors), _BATCH_ROWS):
        directions[start : start + _BATCH_ROWS] = normalize_rows(directions[start : start + _BATCH_ROWS])
    return directions


@inlined
def _add_link(node_links: Ints32, target: int) -> None:
    """Put `target` in the first free slot, unless it is linked already or there is none."""
    for slot in range(len(node_links)):
        if node_links[slot] < 0 or node_links[slot] == target:
            node_links[slot] = target
            break


@kernel
def _add_mutual_links(base_links: Ints32, nodes: Ints, neighbours: Ints) -> None:
    for i in range(len(nodes)):
        for neighbour in neighbours[i]:
            if neighbour != nodes[i]:
                _add_link(base_links[nodes[i]], neighbour)
                _add_link(base_links[neighbour], nodes[i])


def _finish_links(index: Any, directions: Floats32, nodes: Ints, removed_count: Ints) -> GraphLinks:
    """Extract the links, and link `nodes` with their nearest neighbours: the least linked to go first."""
    links = _extract_links(index, removed_count)
    in_degrees = np.bincount(links.base_links[links.base_links >= 0], minlength=len(directions))
    nodes = nodes[np.argsort(in_degrees[nodes], kind="stable")]
    index.set_ef(_FILL_EF)
    for start in range(0, len(nodes), _BATCH_ROWS):
        batch = nodes[start : start + _BATCH_ROWS]
        if found := _search_index(index, directions[batch], min(_FILL_COUNT, len(directions))):
            _add_mutual_links(links.base_links, batch, found[0])
    return links


def _search_index(index: Any, points: Floats32, count: int) -> tuple[Ints, Floats32] | None:
    try:
        rows, squared_distances = index.knn_query(points, count, num_threads=1)
    except RuntimeError:  # fewer than `count` nodes are reachable from some point's entry
        return None
    return rows.astype(np.int64), squared_distances


def build_graph(vectors: Floats32) -> GraphLinks:
    """Link the rows of `vectors` on one thread, as hnswlib is deterministic only then."""
    directions = _compute_directions(vectors)
    index = _create_index(vectors.shape[1], len(vectors))
    index.add_items(directions, num_threads=1)
    return _finish_links(index, directions, np.arange(len(vectors)), np.array(0))


def update_graph(old_links: GraphLinks, new_rows: Ints, vectors: Floats32) -> GraphLinks:
    """Return the graph of `vectors`. Old node i is row `new_rows[i]` of them, or -1 if it was removed."""
    is_kept = new_rows >= 0
    links = old_links.reindex(np.where(is_kept, np.cumsum(is_kept) - 1, -1))
    if links.removed_count > _MAX_REMOVED_FRACTION * is_kept.sum():
        return build_graph(vectors)
    directions, kept_rows = _compute_directions(vectors), new_rows[is_kept]
    index = _restore_index(links, directions, kept_rows)
    if len(added_rows := np.setdiff1d(np.arange(len(vectors)), kept_rows)):
        index.add_items(directions[added_rows], added_rows, num_threads=1)
    lost_link = ((links.base_links < 0) & (old_links.base_links[is_kept] >= 0)).any(axis=1)
    return _finish_links(index, directions, np.union1d(added_rows, kept_rows[lost_link]), links.removed_count)


class Graph:
    """A graph that is ready to search."""

    def __init__(self, links: GraphLinks, vectors: Floats32) -> None:
        self._index = _restore_index(links, vectors, np.arange(len(vectors)))
        # Centroids have a high intrinsic dimension: a recall of 0.99 needs a large ef that grows with them.
        self._index.set_ef(max(1000, 10 * isqrt(len(vectors))))

    def search(self, points: Floats32, count: int) -> tuple[Ints, Floats32] | None:
        """Return the rows and squared distances of approximate nearest neighbours, each (n_points, count).

        Return None if fewer than `count` nodes are reachable.
        """
        return _search_index(self._index, points, count)
