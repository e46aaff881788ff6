"""The labelled samples that a method is fitted to. Labels are integer codes: no name reaches a score."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geoindex.encode.sample import Encoded
from geoindex.encode.tables import EncodedTable
from geoindex.runtime.arrays import Bools, Floats, Ints
from geoindex.settings import Resources, Settings


def factorize(values: Sequence[Any] | NDArray[Any]) -> Ints:
    """Number values in order of first appearance, so that their spelling has no effect."""
    numbers: dict[Any, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], np.int64)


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

    @property
    def label_count(self) -> int:
        return int(self.labels.max()) + 1

    def mask(self, chosen: Ints) -> Bools:
        return np.isin(np.arange(len(self.samples)), chosen)

    def subset(self, chosen: Ints) -> References:
        """The references that a build of only these would have."""
        return replace(
            self,
            samples=self.samples.select_samples(chosen)
            if isinstance(self.samples, EncodedTable)
            else [self.samples[i] for i in chosen],
            labels=factorize(self.labels[chosen]),
            groups=factorize(self.groups[chosen]),
            coordinates=None if self.coordinates is None else self.coordinates[chosen],
            hierarchy=[factorize(level[chosen]) for level in self.hierarchy],
        )
