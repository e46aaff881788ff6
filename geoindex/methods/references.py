"""The labelled samples that a method is fitted to. Labels are integer codes: no name reaches a score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geoindex.encode.sample import Encoded
from geoindex.encode.tables import EncodedTable
from geoindex.runtime.arrays import Floats, Ints
from geoindex.settings import Resources, Settings


def factorize(values: Sequence[Any] | NDArray[Any]) -> Ints:
    """Number values in order of first appearance, so that their spelling has no effect."""
    numbers: dict[Any, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], np.int64)


def join_groups(first: Ints, second: Ints) -> Ints:
    """Return group codes in which references that share a code in either array share a group."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    offset = int(first.max()) + 1
    node_count = offset + int(second.max()) + 1
    edges = coo_array((np.ones(len(first)), (first, offset + second)), shape=(node_count, node_count))
    return factorize(connected_components(edges, directed=False)[1][first].tolist())


@dataclass(frozen=True)
class References:
    """Labelled samples in digest order. Labels and groups are numbered by `factorize`."""

    samples: Sequence[Encoded]
    labels: Ints
    groups: Ints
    """References that share a number are related, and are held out together."""
    controls: Sequence[Encoded]
    settings: Settings
    resources: Resources
    coordinates: Floats | None = None
    """(n_references, 2): latitude and longitude in degrees, NaN where unknown."""
    hierarchy: Sequence[Ints] = ()
    """For each coarser level, finest first, the code of each reference's value."""
    batches: Mapping[str, Ints] = field(default_factory=dict)
    """For each sheet column that may name batches, such as `study`, the code of each reference's value."""

    @property
    def label_count(self) -> int:
        return int(self.labels.max()) + 1

    def select_references(self, indices: Ints) -> References:
        """Return the references that a build of only these would have."""
        return replace(
            self,
            samples=select_samples(self.samples, indices),
            labels=factorize(self.labels[indices]),
            groups=factorize(self.groups[indices]),
            coordinates=None if self.coordinates is None else self.coordinates[indices],
            hierarchy=[factorize(level[indices]) for level in self.hierarchy],
            batches={column: factorize(codes[indices]) for column, codes in self.batches.items()},
        )


def select_samples(samples: Sequence[Encoded], indices: Ints) -> Sequence[Encoded]:
    """Return the `samples` at `indices`. Those of a table stay one matrix."""
    return (
        samples.select_samples(indices)
        if isinstance(samples, EncodedTable)
        else [samples[i] for i in indices]
    )
