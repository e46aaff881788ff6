"""Sample-by-sample similarity matrices, (n_samples, n_samples), as in the two papers."""

from dataclasses import replace

import numpy as np

from geoindex.encode.signatures import normalize_rows
from geoindex.methods.kmers.class_tables import ClassTables, build_tables
from geoindex.methods.references import References
from geoindex.methods.registry import Options
from geoindex.methods.signatures.centroids import collect_centroids
from geoindex.methods.signatures.method import select_level
from geoindex.methods.sketch.mash import compute_jaccard_matrix, pack_sketches
from geoindex.runtime.arrays import Floats, Floats32
from geoindex.runtime.threads import map_ordered

_DEFAULT_LEVEL = 2


def compare_sketches(references: References, options: Options) -> Floats:
    """Return Mash's estimates of the Jaccard index."""
    sketches = pack_sketches(references, options.hashes)
    return compute_jaccard_matrix(sketches, options.hashes, references.resources.threads)


def compare_signatures(references: References, options: Options) -> Floats:
    """Return the mean, over the row's centroids, of the cosine with the column's nearest centroid."""
    settings = references.settings
    level = select_level(options.level, _DEFAULT_LEVEL, settings)
    centroids = collect_centroids(references.samples, level, settings)
    vectors = normalize_rows(centroids.vectors)
    starts = np.flatnonzero(np.diff(centroids.reference_indices, prepend=-1))

    def compute_row(own_vectors: Floats32) -> Floats:
        return np.maximum.reduceat(own_vectors @ vectors.T, starts, axis=1).mean(axis=0, dtype=float)

    return np.array(
        list(map_ordered(compute_row, np.split(vectors, starts[1:]), references.resources.threads))
    )


def fit_sample_tables(references: References) -> ClassTables:
    """Return class tables in which each sample is a label of its own."""
    return build_tables(replace(references, labels=np.arange(len(references.samples))))


def scale_rows_to_maximum(similarity: Floats) -> Floats:
    """Divide each row by its largest value off the diagonal, as Kawulok et al. do. The diagonal becomes 1."""
    off_diagonal = np.where(np.eye(len(similarity), dtype=bool), 0, similarity)
    scaled = off_diagonal / np.maximum(off_diagonal.max(axis=1, keepdims=True), 1e-300)
    np.fill_diagonal(scaled, 1)
    return scaled
