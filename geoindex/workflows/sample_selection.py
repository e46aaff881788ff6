"""The samples that a call names: one sample's files, an abundance table, or a sheet."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from geoindex.errors import BatchFailed, GeoindexError, UsageError
from geoindex.samples.filenames.arguments import make_samples_from_paths
from geoindex.samples.sample import Sample
from geoindex.samples.sheets import SheetSource, get_sheet_path, read_sheet


@dataclass(frozen=True)
class SampleSelection:
    """Either `paths` with an optional `name`, or `sheet`."""

    paths: Sequence[Path] = ()
    sheet: SheetSource | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if bool(self.paths) == (self.sheet is not None):
            raise UsageError("Give either one sample's reads or a sheet.")

    def read_samples(self, label_column: str | None = None, features: Collection[str] = ()) -> list[Sample]:
        """`features` are the index's feature names, which decide a table's orientation if it is unclear."""
        if self.sheet is None:
            return make_samples_from_paths(self.paths, self.name, lambda: set(features))
        return read_sheet(self.sheet, labelled=False, label_column=label_column)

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
