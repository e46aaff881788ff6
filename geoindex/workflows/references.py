"""Converting the samples of a catalog to `References`, which have integer codes in place of names."""

import re
from collections.abc import Sequence

import numpy as np

from geoindex.encode.sample import Encoded
from geoindex.encode.tables import EncodedTable
from geoindex.methods.combined.decision import HierarchyLevel, LabelSpace
from geoindex.methods.references import References, factorize
from geoindex.runtime.arrays import Ints
from geoindex.samples.sample import Sample
from geoindex.samples.sheets import normalize_column_name
from geoindex.settings import Resources
from geoindex.store.build import Build
from geoindex.store.catalog import Catalog, check_column, get_column_values

_BATCH_COLUMN = re.compile(
    r"(^|_)(study|(bio)?project|campaign|cruise|batch|run|flow_?cell|lane|plate|year|season|month|date|visit"
    r"|subject|patient|participant|individual|donor|animal|mouse|household|group)(_?id|_?name)?($|_)"
)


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


def _get_batch_codes(catalog: Catalog) -> dict[str, Ints]:
    """Return the codes of each metadata column whose name says that it may group samples."""
    samples = catalog.references
    columns = {column for sample in samples for column in sample.metadata if _BATCH_COLUMN.search(column)}
    columns -= {
        normalize_column_name(name or "")
        for name in (catalog.label_column, catalog.group_by, *catalog.hierarchy)
    }
    return {column: _factorize_groups(get_column_values(samples, column)) for column in sorted(columns)}


def make_label_space(catalog: Catalog) -> LabelSpace:
    levels = []
    for column, values, reference_values in zip(
        catalog.hierarchy, catalog.level_values, catalog.reference_levels, strict=True
    ):
        value_by_label = dict(
            zip((sample.label for sample in catalog.references), reference_values, strict=True)
        )
        levels.append(HierarchyLevel(column, values, factorize(list(value_by_label.values()))))
    return LabelSpace(catalog.labels, levels, catalog.label_column)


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
        batches=_get_batch_codes(catalog),
    )


def load_references(build: Build, resources: Resources) -> References:
    """Each array of a sample file is verified when it is first read."""
    stored = [build.open_sample(position) for position in range(len(build.catalog.entries))]
    return make_references(build.catalog, stored, resources)
