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


def _factorize_groups(values: Sequence[object]) -> Ints:
    """A sample whose value is None is in a group of its own."""
    return factorize([(index,) if value is None else value for index, value in enumerate(values)])


def get_group_codes(samples: Sequence[Sample], column: str | None) -> Ints:
    """Return a code for each sample, which those with the same value in `column` share."""
    check_column(samples, column, "--group-by")
    return _factorize_groups(get_column_values(samples, column) if column else [None] * len(samples))


def get_catalog_groups(catalog: Catalog) -> Ints:
    """Return the `--group-by` code of each reference.

    In an export, only samples that were added or updated since have that column. The others have an anonymous
    group, which joins the named group of any of its members.
    """
    references, column = catalog.references, catalog.group_by or catalog.anonymous_group_by
    values = get_column_values(references, column) if column else [None] * len(references)
    pairs = list(zip((entry.anonymous_group for entry in catalog.entries), values, strict=False))
    value_by_code: dict[int | None, str] = {
        code: value for code, value in pairs if code is not None and value
    }
    return _factorize_groups([value or value_by_code.get(code, code) for code, value in pairs])


def make_references(catalog: Catalog, stored: Sequence[Encoded], resources: Resources) -> References:
    """`stored` has the sample of each entry of `catalog`."""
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


def load_references(build: Build, resources: Resources) -> References:
    """Each array of a sample file is verified when it is first read."""
    stored = [build.open_sample(position) for position in range(len(build.catalog.entries))]
    return make_references(build.catalog, stored, resources)
