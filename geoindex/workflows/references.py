"""Converting the samples of a catalog to `References`, which have integer codes in place of names."""

from collections.abc import Sequence

import numpy as np

from geoindex.encode.sample import Encoded
from geoindex.encode.tables import EncodedTable
from geoindex.methods.references import References, factorize
from geoindex.runtime.arrays import Ints
from geoindex.samples.sample import Sample
from geoindex.settings import Resources
from geoindex.store.build import Build
from geoindex.store.catalog import Catalog, check_column, get_column_values
from geoindex.store.layout import make_missing_file_error
from geoindex.store.samples import StoredSample


def _factorize_groups(values: Sequence[object]) -> Ints:
    """A sample whose value is None is in a group of its own."""
    return factorize([(index,) if value is None else value for index, value in enumerate(values)])


def get_group_codes(samples: Sequence[Sample], column: str | None) -> Ints:
    """Return a code for each sample, which those with the same value in `column` share."""
    check_column(samples, column, "--group-by")
    return _factorize_groups(get_column_values(samples, column) if column else [None] * len(samples))


def get_catalog_groups(catalog: Catalog) -> Ints:
    """Return the `--group-by` code of each reference, also in an export, which lacks that column."""
    if catalog.group_by:
        return _factorize_groups(get_column_values(catalog.references, catalog.group_by))
    return _factorize_groups([entry.anonymous_group for entry in catalog.entries[: len(catalog.references)]])


def make_references(catalog: Catalog, stored: Sequence[Encoded], resources: Resources) -> References:
    """`stored` has the file of each entry of `catalog`."""
    samples = catalog.references
    stored = EncodedTable.from_samples(stored) if catalog.kind == "table" else stored
    coordinates = np.array([(sample.latitude, sample.longitude) for sample in samples], float).reshape(-1, 2)
    return References(
        samples=stored[: len(samples)],
        labels=factorize([sample.label for sample in samples]),
        groups=get_catalog_groups(catalog),
        controls=stored[len(samples) :],
        settings=catalog.settings,
        resources=resources,
        coordinates=None if np.isnan(coordinates).all() else coordinates,
        hierarchy=[factorize(values) for values in catalog.reference_levels],
    )


def open_sample_files(build: Build) -> list[StoredSample]:
    """Return the file of each entry of the catalog. Each array is verified when it is first read."""
    try:
        return [
            StoredSample(build.layout.get_sample_path(entry.digest), lazy=True)
            for entry in build.catalog.entries
        ]
    except FileNotFoundError as error:
        raise make_missing_file_error(build.layout, error) from error


def load_references(build: Build, resources: Resources) -> References:
    return make_references(build.catalog, open_sample_files(build), resources)
