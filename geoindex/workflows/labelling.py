"""A build's references under their own labels, or under those of another sheet column."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from geoindex.errors import GeoindexError
from geoindex.methods.calls import HierarchyLevel, LabelSpace
from geoindex.methods.interface import Model
from geoindex.methods.references import References, factorize
from geoindex.methods.registry import Options, get_method
from geoindex.runtime.arrays import Ints
from geoindex.runtime.formatting import format_truncated_list
from geoindex.samples.sample import Sample
from geoindex.samples.sheets import normalize_column_name
from geoindex.settings import Resources
from geoindex.store.build import Build
from geoindex.store.catalog import Catalog, check_column, get_column_values
from geoindex.workflows.references import load_references


def _make_label_space(catalog: Catalog) -> LabelSpace:
    levels = []
    for column, values, reference_values in zip(
        catalog.hierarchy, catalog.level_values, catalog.reference_levels, strict=True
    ):
        value_by_label = dict(
            zip((sample.label for sample in catalog.references), reference_values, strict=True)
        )
        levels.append(HierarchyLevel(column, values, factorize(list(value_by_label.values()))))
    return LabelSpace(catalog.labels, levels, catalog.label_column)


def _relabel_catalog(catalog: Catalog, column: str) -> Catalog:
    """Return `catalog`'s references with `column` as their labels, and only the levels above that column."""
    check_column(catalog.references, column, "--label-column")
    keys = list(map(normalize_column_name, catalog.hierarchy))
    if (key := normalize_column_name(column)) in keys:
        labels: Sequence[str | None] = catalog.reference_levels[keys.index(key)]
        hierarchy = catalog.hierarchy[keys.index(key) + 1 :]
    else:
        labels, hierarchy = get_column_values(catalog.references, column), ()
    if missing := [
        sample.name for sample, label in zip(catalog.references, labels, strict=True) if not label
    ]:
        raise GeoindexError(
            f"--label-column: no value for {column!r} in the references {format_truncated_list(missing)}."
        )
    entries = [
        replace(entry, sample=replace(entry.sample, label=label))
        for entry, label in zip(catalog.entries, labels, strict=False)
    ]
    return replace(catalog, entries=entries, label_column=column, hierarchy=hierarchy)


@dataclass(frozen=True)
class Labelling:
    """`column` is None for the build's own labels."""

    build: Build
    resources: Resources
    column: str | None = None

    @cached_property
    def _catalog(self) -> Catalog:
        catalog = self.build.catalog
        own_columns = {"label", normalize_column_name(catalog.label_column or "label")}
        if self.column is None or normalize_column_name(self.column) in own_columns:
            return catalog
        return _relabel_catalog(catalog, self.column)

    @property
    def samples(self) -> Sequence[Sample]:
        return self._catalog.references

    @cached_property
    def space(self) -> LabelSpace:
        return _make_label_space(self._catalog)

    @cached_property
    def references(self) -> References:
        labels = factorize([sample.label for sample in self.samples])
        hierarchy = [level.codes[labels] for level in self.space.levels]
        return replace(load_references(self.build, self.resources), labels=labels, hierarchy=hierarchy)

    @property
    def related_groups(self) -> Ints:
        """(n_references,): the groups that the build found from content or was given with --group-by."""
        return get_method("combined").load(self.build, [Options(exact_search=True)]).arrays["related_groups"]

    def load_model(self, method: str, grid: Sequence[Options]) -> Model:
        """Return the build's model, or for other labels a new fit. Raise if the build lacks `method`."""
        model = get_method(method).load(self.build, grid)
        if self._catalog is self.build.catalog:
            return model
        return Model.from_fit(get_method(method).fit(self.references), model.settings)
