"""The interface of a method: fit a model, load it from a build, and score a batch of samples with it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from geoindex.encode.sample import Encoded, SampleKind
from geoindex.encode.scan import FragmentConsumer
from geoindex.errors import GeoindexError
from geoindex.methods.previous_build import PreviousBuild
from geoindex.methods.references import References
from geoindex.methods.scores import Scores
from geoindex.methods.serialization import ModelFile, read_model_file
from geoindex.runtime.arrays import Bools
from geoindex.settings import Settings
from geoindex.store.build import Build


@dataclass(frozen=True)
class Refit[Model]:
    """A fit of the references to another protocol, which replaces the stored model for its samples."""

    key: Hashable
    """Samples with equal keys share the fit."""
    description: str
    """A sentence for the answer."""
    fit: Callable[[References], Model]


class Method[Model, MethodOptions](ABC):
    """A classifier. `grid` lists the options to score under, so that a parameter sweep shares its work."""

    name: str
    """The method's key in the registry, and the stem of its model file."""
    model_class: type[Model]
    needs: frozenset[str] = frozenset({"sketch"})
    """The inputs that a query must have, of "sketch", "tree" and "reads"."""
    reference_kinds: frozenset[SampleKind] = frozenset({"reads", "sketch", "table"})
    """A build holds the method if it has a reference of one of these kinds."""

    @abstractmethod
    def fit(self, references: References, previous: PreviousBuild | None = None) -> Model:
        """Return the model of `references`, reusing what has not changed since the `previous` build."""

    def split_into_files(self, model: Model) -> list[ModelFile]:
        """Return the files that a build stores of `model`, and that `load` reads."""
        return [ModelFile(self.name, model, is_compressed=True)]

    def load(self, build: Build, grid: Sequence[MethodOptions]) -> Model:
        """Return the model of `build`, with all that scoring under `grid` needs. Each file is read once.

        Raises:
            GeoindexError: `build` has no references or does not hold the method, or a file is corrupt.
        """
        build.check_has_references()
        if self.name not in build.catalog.methods:
            raise GeoindexError(f"The {self.name} method needs reads, and no reference in the index has any.")
        return read_model_file(build, self.name, self.model_class)

    @abstractmethod
    def score_batch(
        self,
        model: Model,
        samples: Sequence[Encoded],
        grid: Sequence[MethodOptions],
        consumers: Sequence[Any],
    ) -> list[Sequence[Scores]]:
        """Return each sample's scores under each element of `grid`. This must be thread-safe.

        `consumers` has, for each sample, the result of `make_consumer` after it has consumed the reads.
        """

    def lacks_input(self, sample: Encoded) -> bool:
        """Return True if the method needs reads and `sample` is a sourmash sketch or a table's sample."""
        return sample.fragment_counts is None and bool(self.needs - {"sketch"})

    def get_tree_levels(self, settings: Settings, grid: Sequence[MethodOptions]) -> set[int]:
        """Return the levels of the query's TSVQ tree that `score_batch` reads."""
        return set()

    def make_consumer(self, model: Model, grid: Sequence[MethodOptions]) -> FragmentConsumer | None:
        """Return the consumer that must be given the query's reads as they are encoded, if any."""
        return None

    def plan_refit(self, model: Model, sample: Encoded) -> Refit[Model] | None:
        """Return the fit for the protocol of `sample`, or None if `model` applies to it."""
        return None


class DowndatableMethod[Model, MethodOptions](Method[Model, MethodOptions]):
    """A method that can remove references from a model exactly, so that a fold needs no fit of its own."""

    @abstractmethod
    def downdate(
        self, references: References, model: Model, holdout_mask: Bools, grid: Sequence[MethodOptions]
    ) -> Model:
        """Return a model that scores under `grid` as if the references in `holdout_mask` were absent.

        References and labels keep their indices. The caller masks the scores of the absent ones.
        """
