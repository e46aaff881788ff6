"""The references of an index as a samples-by-features matrix, for users' own models."""

from __future__ import annotations  # `inspect.signature` must not evaluate the typing-only imports

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_array

from geoindex.encode.tables import EncodedTable, make_csr
from geoindex.runtime.arrays import Hashes
from geoindex.settings import Resources
from geoindex.store.build import Build
from geoindex.workflows.references import load_references

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class FeatureMatrix:
    samples: list[str]
    """The name of each row."""
    labels: list[str]
    """The label of each row."""
    features: list[str] | Hashes
    """For each column, the feature's name in an index of tables, and otherwise the hash of its k-mer."""
    values: csr_array
    """(n_samples, n_features): counts. Fractions and percentages are in parts per million."""

    def to_pandas(self) -> pandas.DataFrame:
        """Return a data frame with a row per sample and sparse columns."""
        import pandas

        return pandas.DataFrame.sparse.from_spmatrix(self.values, index=self.samples, columns=self.features)


def read_feature_matrix(build: Build) -> FeatureMatrix:
    """Sketches are cut at the lowest threshold among them, so that 0 means absent in every row."""
    build.check_has_references()
    references, samples = build.catalog.references, load_references(build, Resources(1)).samples
    names, labels = [sample.name for sample in references], [str(sample.label) for sample in references]
    if isinstance(samples, EncodedTable):
        return FeatureMatrix(names, labels, list(samples.feature_names), samples.counts.astype(np.int64))
    max_hash = min(sample.threshold for sample in samples)
    sketches = [sample.sketch.filter_by_max_hash(max_hash) for sample in samples]
    hashes, columns = np.unique(np.concatenate([sketch.hashes for sketch in sketches]), return_inverse=True)
    row_offsets = np.cumsum([0, *(len(sketch.hashes) for sketch in sketches)])
    counts = np.concatenate([sketch.counts for sketch in sketches], dtype=np.int64)
    return FeatureMatrix(names, labels, hashes, make_csr(counts, columns, row_offsets, len(hashes)))
