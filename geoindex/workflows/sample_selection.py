"""The samples that a call names: one sample's files, abundance tables, or a sheet."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from geoindex.errors import BatchFailed, GeoindexError, UsageError
from geoindex.samples.filenames.arguments import make_samples_from_paths
from geoindex.samples.sample import Axis, Sample
from geoindex.samples.sheets import SheetSource, get_sheet_path, orient_sheet, read_sheet


@dataclass(frozen=True)
class SampleSelection:
    """Either `paths` or a `frame` of abundances, with an optional `name`, or else `sheet`."""

    paths: Sequence[Path] = ()
    sheet: SheetSource | None = None
    name: str | None = None
    samples_in: Axis | None = None
    frame: Any = None

    def __post_init__(self) -> None:
        if (bool(self.paths) or self.frame is not None) == (self.sheet is not None):
            raise UsageError("Give either one sample's reads or a sheet.")

    @classmethod
    def from_arguments(
        cls,
        reads: Any,
        sheet: SheetSource | None = None,
        name: str | None = None,
        samples_in: Axis | None = None,
    ) -> SampleSelection:
        """`reads` is a path, a sequence of paths, or a data frame of abundances."""
        sheet = orient_sheet(sheet, samples_in)
        if hasattr(reads, "to_records"):
            return cls((), sheet, name, samples_in, reads)
        paths = [reads] if isinstance(reads, str | PathLike) else reads
        return cls([Path(path) for path in paths], sheet, name, samples_in)

    def read_samples(self, label_column: str | None = None, features: Collection[str] = ()) -> list[Sample]:
        """`features` are the index's feature names, which decide a table's orientation if it is unclear."""
        if self.sheet is not None:
            return read_sheet(self.sheet, labelled=False, label_column=label_column)
        if self.frame is None:
            return make_samples_from_paths(self.paths, self.name, lambda: set(features), self.samples_in)
        from geoindex.samples.tables.loading import list_frame_samples

        samples = list_frame_samples(self.frame, self.samples_in)
        return [replace(samples[0], name=self.name)] if self.name else samples

    def list_input_paths(self, samples: Sequence[Sample]) -> list[Path]:
        """Return the sheet's path, if it is a file, and the paths of `samples`."""
        return [
            *filter(None, [get_sheet_path(self.sheet)]),
            *(path for sample in samples for path in sample.paths),
        ]

    def raise_failures(self, failures: Mapping[str, str], results: Sequence[object]) -> None:
        """Raise if `failures` has any entry. For several samples, the error has the others' `results`."""
        if failures and (self.sheet is not None or len(failures) + len(results) > 1):
            raise BatchFailed(failures, results)
        if failures:
            raise GeoindexError(*failures.values())
