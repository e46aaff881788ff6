"""The interface of a method. Labels are integer codes here, so no name can reach a score."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from geoindex.encode.sample import Encoded
from geoindex.encode.scan import FragmentConsumer
from geoindex.errors import GeoindexError
from geoindex.methods.previous_build import PreviousBuild
from geoindex.methods.references import References
from geoindex.methods.registry import Options
from geoindex.methods.scores import Scores
from geoindex.runtime.arrays import Bools
from geoindex.runtime.disk_arrays import TempFileArray, make_readonly_view
from geoindex.settings import Settings
from geoindex.store.arrays import write_arrays
from geoindex.store.build import Build, get_model_filename

_COMPRESSED_SIZES = range(16 << 10, 48 << 20)
"""In bytes. The largest takes about 0.2 s to decompress."""

type Arrays = Mapping[str, NDArray[Any]]
type ModelArrays = Mapping[str, NDArray[Any] | TempFileArray]
"""The result of a fit, by dataset name. An array that may exceed the memory budget is a temporary file."""
type CatalogRows = tuple[str, Mapping[str, NDArray[Any]]]
"""The name of a catalog table, and a batch of rows as an array per SQL column."""


@dataclass(frozen=True)
class Model:
    """A method's read-only arrays, and the settings of the references that it was fitted to."""

    arrays: Arrays
    settings: Settings

    @classmethod
    def from_fit(cls, fitted: ModelArrays, settings: Settings) -> Self:
        """Return a model that is not stored, with the array types that a stored one has."""
        arrays = {
            name: array.map_into_memory() if isinstance(array, TempFileArray) else np.asarray(array)
            for name, array in fitted.items()
        }
        return cls({name: make_readonly_view(array) for name, array in arrays.items()}, settings)


@dataclass(frozen=True)
class Query:
    """An encoded sample, and the result of `Method.make_consumer` after it has consumed the reads."""

    sample: Encoded
    consumer: Any = None


@dataclass(frozen=True)
class Refit:
    """A fit to the stored references that some queries need in place of the stored model."""

    key: Hashable
    """Queries with equal keys share the fit."""
    description: str
    """A sentence for the answer."""
    fit: Callable[[References], Any]


def _get_size(array: NDArray[Any] | TempFileArray) -> int:
    return len(array) * array.dtype.itemsize if isinstance(array, TempFileArray) else array.nbytes


def write_model_file(directory: Path, stem: str, arrays: ModelArrays, compress: bool = False) -> None:
    """Write `arrays` into the build `directory`, where `Build.load_arrays(stem)` will find them.

    `compress` deflates the arrays of moderate size. Larger ones stay as they are, to be memory-mapped.
    """
    compressed = {
        name: array[:] for name, array in arrays.items() if compress and _get_size(array) in _COMPRESSED_SIZES
    }
    write_arrays(directory / get_model_filename(stem), {}, {**arrays, **compressed}, compressed)


class Method(ABC):
    """A classifier. `grid` lists the options to score under, so that a parameter sweep shares its work."""

    needs: frozenset[str]
    """The inputs that a query must have, of "sketch", "tree" and "reads"."""
    compresses_model = False
    """True trades a slower first query for a smaller index."""

    @property
    def name(self) -> str:
        """The name of the method's package, which is also its key in the registry."""
        return type(self).__module__.split(".")[-2]

    @abstractmethod
    def fit(self, references: References) -> ModelArrays:
        """Fit the model to `references`."""

    def fit_in_memory(self, references: References) -> Any:
        """Return a model of `references` that is not stored."""
        return Model.from_fit(self.fit(references), references.settings)

    def score(self, model: Model, query: Query, grid: Sequence[Options]) -> list[Scores]:
        """Score one sample under each element of `grid`."""
        raise NotImplementedError

    def score_batch(
        self, model: Any, samples: Sequence[Encoded], grid: Sequence[Options], consumers: Sequence[Any]
    ) -> list[Sequence[Scores]]:
        """Return each sample's scores under each element of `grid`. This must be thread-safe."""
        return [self.score(model, Query(*query), grid) for query in zip(samples, consumers, strict=True)]

    def supports_references(self, references: References) -> bool:
        """Return False if a build of `references` cannot hold this method, for lack of reads."""
        return True

    def refit(self, references: References, previous: PreviousBuild | None) -> ModelArrays:
        """Return the result of `fit`. An override reuses what has not changed since the `previous` build."""
        return self.fit(references)

    def write(self, references: References, directory: Path, previous: PreviousBuild | None) -> ModelArrays:
        """Fit, write the method's files into the build `directory`, and return the fitted arrays."""
        arrays = self.refit(references, previous)
        write_model_file(directory, self.name, arrays, self.compresses_model)
        return arrays

    def iterate_catalog_rows(
        self, references: References, arrays: ModelArrays, previous: PreviousBuild | None
    ) -> Iterator[CatalogRows]:
        """Yield the rows of the catalog tables that this method fills. `write` returned `arrays`."""
        return iter(())

    def describe_exclusions(self, references: References, arrays: ModelArrays) -> dict[int, str]:
        """Return, by index, the reason for each reference that the fit left out, for a warning."""
        return {}

    def load(self, build: Build, grid: Sequence[Options]) -> Model:
        """Open all that `score` needs of `build` under `grid`. A repeated call reads no file."""
        build.check_has_references()
        if self.name not in build.catalog.methods:
            raise GeoindexError(f"The {self.name} method needs reads, and no reference in the index has any.")
        return Model(build.load_arrays(self.name), build.catalog.settings)

    def get_tree_levels(self, settings: Settings, grid: Sequence[Options]) -> set[int]:
        """Return the levels of the query's TSVQ tree that `score` reads."""
        return set()

    def lacks_input(self, sample: Encoded) -> bool:
        """Return True if the method needs reads and `sample` is a sourmash sketch or a table's sample."""
        return sample.fragment_counts is None and bool(self.needs - {"sketch"})

    def plan_refit(self, model: Model, sample: Encoded) -> Refit | None:
        """Return the fit to score `sample` with, or None if `model` serves."""
        return None

    def make_consumer(self, model: Model, grid: Sequence[Options]) -> FragmentConsumer | None:
        """Return the consumer that must be given the query's reads as they are encoded, if any."""
        return None


class DowndatableMethod(Method):
    """A method that can remove references from a model exactly, so that evaluation needs no refit."""

    @abstractmethod
    def downdate(
        self, references: References, model: Model, holdout_mask: Bools, grid: Sequence[Options]
    ) -> Model:
        """Return a model that scores under `grid` as if the references in `holdout_mask` were absent.

        References and labels keep their indices. The caller masks the scores of the absent ones.
        """
