"""Build, add, remove and upgrade are one operation: encode what is missing, write a build, switch to it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from geoindex.encode.host import HostFilter
from geoindex.encode.pipeline import ENCODER_VERSION
from geoindex.encode.sourmash import check_k, detect_k
from geoindex.errors import GeoindexError, SamplesFailed, warn
from geoindex.runtime.formatting import format_truncated_list
from geoindex.runtime.threads import limit_blas_threads
from geoindex.samples.file_kinds import FileKind
from geoindex.samples.sample import Sample
from geoindex.samples.sheets import SheetSource, get_sheet_name, read_sheet
from geoindex.settings import Resources, Settings
from geoindex.store.build import Build
from geoindex.store.catalog import Catalog, Entry, check_column, resolve_hierarchy
from geoindex.store.files import CorruptFileError, WriteError, is_regular_file, path_exists
from geoindex.store.filters import FILTER_SUFFIX, keep_previous_filters, make_filters
from geoindex.store.layout import (
    TABLE_FILE,
    IndexDirectory,
    delete_other_builds,
    has_interrupted_cleanup,
    open_current_build,
    record_written_filters,
)
from geoindex.store.samples import IndexedSample
from geoindex.workflows.build import conflicts
from geoindex.workflows.build.commit import commit_build, delete_unused_files, lock_for_writing
from geoindex.workflows.build.sample_cache import (
    IndexedFile,
    SampleCache,
    describe_lost_file,
    encode_rows,
    has_content,
    has_input_files,
)
from geoindex.workflows.jobs import run_jobs

type StoredSamples = dict[str, IndexedSample]
"""By sample name."""


@dataclass(frozen=True)
class IndexConfig:
    """The choices for a new index. Those that are not given are taken from an index that is still empty."""

    settings: Settings | None = None
    exclude: Sequence[Path] = ()
    label_column: str | None = None
    group_by: str | None = None
    hierarchy: tuple[str, ...] = ()
    force: bool = False
    drop_filters: bool = False


def _get_entries_by_name(build: Build | None) -> dict[str, Entry]:
    return {entry.sample.name: entry for entry in build.catalog.entries} if build else {}


def _list_input_paths(samples: Sequence[Sample]) -> list[Path]:
    return list(dict.fromkeys(path for sample in samples for path in sample.paths))


def _detect_kinds(samples: Sequence[Sample]) -> dict[str, FileKind]:
    """Return the kind of each sample that has files, by name. A shared file is examined once."""
    samples = [sample for sample in samples if sample.lanes]
    kinds = {
        lanes: sample.file_kind for lanes, sample in {sample.lanes: sample for sample in samples}.items()
    }
    return {sample.name: kinds[sample.lanes] for sample in samples}


def _check_inputs(catalog: Catalog, new_samples: Sequence[Sample], all_samples: Sequence[Sample]) -> None:
    """Report what would fail later, once and before any reads are encoded."""
    resolve_hierarchy([sample for sample in all_samples if not sample.control], catalog.hierarchy)
    is_table = {entry.sample.name: catalog.kind == "table" for entry in catalog.entries}
    kinds = _detect_kinds(new_samples)
    conflicts.check_single_kind(
        is_table | {name: kind == "table" for name, kind in kinds.items() if kind != "encoded"}
    )
    check_k(_list_input_paths(new_samples), catalog.settings.k)


def _open_or_restore_rows(samples: Sequence[Sample], build: Build) -> StoredSamples:
    """Return `samples` from the table of `build`, or if it is corrupt, those that their files still give."""
    entries = build.catalog.entries
    positions = {entry.sample.name: position for position, entry in enumerate(entries)}
    samples = [sample for sample in samples if sample.name in positions]
    with suppress(GeoindexError):
        return {sample.name: build.open_sample(positions[sample.name]) for sample in samples}
    rows, _ = encode_rows([sample for sample in samples if has_input_files(sample)])
    return {name: row for name, row in rows.items() if has_content(row, entries[positions[name]].digest)}


@dataclass(frozen=True)
class IndexWriter:
    layout: IndexDirectory
    resources: Resources
    salvage: bool = False
    skip_bad: bool = False
    discard_stored: bool = False
    """Allows the loss of a stored sample that cannot be encoded again."""

    def build(self, sheet: SheetSource | None, config: IndexConfig) -> None:
        """Index the samples of `sheet`. If it is None, store only the settings and the filters."""
        initial = self._read_initial_catalog(config.force)
        base = initial or Catalog(Settings())
        catalog = Catalog(
            settings=config.settings or base.settings,
            label_column=config.label_column or base.label_column,
            group_by=config.group_by or base.group_by,
            hierarchy=config.hierarchy or base.hierarchy,
            encoder_version=ENCODER_VERSION,
        )
        known = self._read_indexed_files() if config.force else {}
        samples = (
            []
            if sheet is None
            else read_sheet(sheet, labelled=True, label_column=catalog.label_column, known=known)
        )
        if catalog.settings.has_default_k:
            k = initial.settings.k if initial else detect_k(_list_input_paths(samples))
            catalog = replace(catalog, settings=replace(catalog.settings, k=k or catalog.settings.k))
        if initial and (differences := catalog.settings.describe_differences(initial.settings)):
            raise self._make_init_mismatch_error("; ".join(differences))
        check_column(samples, catalog.group_by, "--group-by")
        _check_inputs(catalog, samples, samples)
        if (config.exclude or catalog.settings.exact_kmers) and "table" in _detect_kinds(samples).values():
            warn("--exclude and --exact-kmers need reads, and have no effect on abundance tables.")
        for genome in config.exclude:
            if not path_exists(genome):
                raise GeoindexError(f"--exclude: {genome} does not exist.")
        self.layout.create()
        with lock_for_writing(self.layout):
            if self._read_initial_catalog(config.force) != initial:
                raise GeoindexError(f"Another process has just changed {self.layout.root}.")
            old = self._open_replaced_build()
            filters = self._select_filters(config, old, is_initialised=bool(initial))
            catalog = replace(catalog, filters=list(filters))
            cache = self._make_cache(catalog, list(filters.values()), old)
            cache.min_encoder_version = ENCODER_VERSION
            stored = self._keep_archived_samples(
                cache, [sample for sample in samples if not sample.lanes], old
            )
            encoded, skipped_names = self._encode_samples(
                cache, [sample for sample in samples if sample.lanes], old
            )
            stored |= encoded
            samples = [
                sample if sample.lanes else replace(sample, lanes=known[sample.name].lanes)
                for sample in samples
            ]
            if old and not self.discard_stored:
                stored |= self._keep_stored_samples(cache, skipped_names, old)
                self._make_replaced_build(old).check_no_sample_lost(stored, skipped_names)
            conflicts.check_files_not_shared(samples, stored)
            self._commit(catalog, samples, stored, cache, old, is_update=False)

    def add(self, sheet: SheetSource) -> None:
        with self.lock_current_build() as old:
            catalog, old_entries = old.catalog, _get_entries_by_name(old)
            known = {name: entry.sample for name, entry in old_entries.items()}
            rows = read_sheet(sheet, labelled=True, label_column=catalog.label_column, known=known)
            samples = known | {
                row.name: replace(row, lanes=row.lanes or known[row.name].lanes) for row in rows
            }
            listed = {row.name: row for row in rows if row.lanes}
            _check_inputs(catalog, list(listed.values()), list(samples.values()))
            cache = self._make_cache(catalog, old.filters, old)
            stored, skipped_names = self._encode_samples(cache, list(listed.values()), old)
            samples |= {name: known[name] for name in skipped_names if name in known}
            stored |= self._open_samples(cache, [samples[name] for name in known if name not in stored], old)
            conflicts.check_files_not_shared(samples.values(), stored)
            conflicts.check_changed_reads(get_sheet_name(sheet), old_entries, samples, stored)
            self._commit(catalog, list(samples.values()), stored, cache, old)

    def remove(self, names: Sequence[str]) -> None:
        with self.lock_current_build() as old:
            entries = _get_entries_by_name(old)
            if unknown_names := [repr(name) for name in names if name not in entries]:
                listing = format_truncated_list(unknown_names)
                raise GeoindexError(f"{self.layout.root} has no sample {listing}. Nothing was removed.")
            removed_names = set(names)
            self.rebuild_models(
                old, [entry.sample for name, entry in entries.items() if name not in removed_names]
            )

    def rebuild_models(self, old: Build, samples: Sequence[Sample]) -> None:
        """Write a build of `samples`, all of which are in `old`. The caller holds any lock."""
        cache = self._make_cache(old.catalog, old.open_filters(), old)
        self._commit(old.catalog, samples, self._open_samples(cache, samples, old), cache, old)

    @contextmanager
    def lock_current_build(self) -> Iterator[Build]:
        """Yield the current build under the write lock, after any interrupted cleanup."""
        self.layout.read_manifest()
        with lock_for_writing(self.layout):
            build = Build(self.layout, self.layout.read_manifest())
            _ = build.catalog  # nothing is deleted unless the current build can be read
            if has_interrupted_cleanup(self.layout, build.build_id):
                delete_unused_files(build, None)
            delete_other_builds(self.layout, build.build_id)
            yield build

    def _read_initial_catalog(self, force: bool) -> Catalog | None:
        """Return the catalog that --init left, if any. Raise for an index with samples, unless `force`."""
        if force or not is_regular_file(self.layout.manifest_path):
            return None
        catalog = open_current_build(self.layout, lambda manifest: Build(self.layout, manifest).catalog)
        if catalog.entries:
            with suppress(GeoindexError), self.lock_current_build():
                pass  # the same command may have been killed just after its build became current
            raise GeoindexError(
                f"{self.layout.root} is an index already. add-samples extends it; --force replaces it."
            )
        return catalog

    def _read_indexed_files(self) -> dict[str, Sample]:
        """Return the current build's samples, with only their names and files."""
        with suppress(GeoindexError):
            entries = open_current_build(
                self.layout, lambda manifest: Build(self.layout, manifest).catalog
            ).entries
            return {entry.sample.name: Sample(entry.sample.name, entry.sample.lanes) for entry in entries}
        return {}

    def _make_replaced_build(self, old: Build) -> conflicts.ReplacedBuild:
        cache = SampleCache(self.layout.samples, old.catalog.settings, old.filter_paths)
        return conflicts.ReplacedBuild(old, cache)

    def _make_init_mismatch_error(self, differences: str) -> GeoindexError:
        return GeoindexError(
            f"{self.layout.root} has other settings from --init: {differences}. --force replaces it."
        )

    def _open_replaced_build(self) -> Build | None:
        """Return the current build, or None if there is none or its catalog cannot be read."""
        if is_regular_file(self.layout.manifest_path):
            with suppress(CorruptFileError):
                build = Build(self.layout, self.layout.read_manifest())
                record_written_filters(self.layout, build.catalog.filters)
                return build
        return None

    def _select_filters(
        self, config: IndexConfig, old: Build | None, is_initialised: bool
    ) -> dict[str, HostFilter]:
        """Return the filters of the new build, by their names in filters/."""
        requested = make_filters(config.exclude, self.layout, self.resources)
        if old and is_initialised:
            checksums = [host.checksum for host in requested.values()]
            if requested and checksums != [host.checksum for host in old.filters]:
                raise self._make_init_mismatch_error("--exclude names other genomes")
            return dict(zip(old.catalog.filters, old.filters, strict=True))
        if config.drop_filters or not (old or is_regular_file(self.layout.manifest_path)):
            return requested
        # Without a readable catalog, any filter in the directory may have been in use.
        names = (
            old.catalog.filters
            if old
            else sorted(path.name for path in self.layout.filters.glob(f"*{FILTER_SUFFIX}"))
        )
        return keep_previous_filters(requested, names, self.layout)

    def _make_cache(self, catalog: Catalog, filters: Sequence[HostFilter], old: Build | None) -> SampleCache:
        indexed = {
            name: IndexedFile(entry.digest, list(map(len, entry.sample.lanes)))
            for name, entry in _get_entries_by_name(old).items()
        }
        paths = [self.layout.filters / name for name in catalog.filters]
        verified_time_ns = old.layout.get_switch_time_ns() if old else 0
        cache = SampleCache(
            self.layout.samples, catalog.settings, paths, self.salvage, indexed, verified_time_ns
        )
        cache.filters = list(filters)
        return cache

    def _open_samples(self, cache: SampleCache, samples: Sequence[Sample], old: Build) -> StoredSamples:
        """Open `samples`, which `old` has. Threads would only contend for the GIL."""
        stored: StoredSamples = {}
        failures = {}
        if old.has_table:
            stored = _open_or_restore_rows(samples, old)
            message = describe_lost_file(old.directory / TABLE_FILE)
            failures = {sample.name: message for sample in samples if sample.name not in stored}
        with limit_blas_threads():
            for sample in () if old.has_table else samples:
                try:
                    stored[sample.name] = cache.open_or_restore(sample, self.resources)
                except WriteError:
                    raise
                except GeoindexError as error:
                    failures[sample.name] = str(error)
        for sample in samples:
            if sample.name in stored and not sample.control and not stored[sample.name].hash_count:
                failures[sample.name] = "It has no features: only a control may be empty."
        if failures:
            raise SamplesFailed(failures, "The index was not changed.")
        return stored

    def _encode_samples(
        self, cache: SampleCache, samples: Sequence[Sample], old: Build | None
    ) -> tuple[StoredSamples, list[str]]:
        """Return the encoding of each of `samples`, and the names of those that failed and were skipped."""
        kinds = _detect_kinds(samples)
        rows, failures = encode_rows([sample for sample in samples if kinds[sample.name] == "table"])
        stored: StoredSamples = dict(rows)
        if others := [sample for sample in samples if kinds[sample.name] != "table"]:
            with limit_blas_threads():
                files, file_failures = run_jobs(cache, others, self.resources, "Encoding")
            stored, failures = {**stored, **files}, failures | file_failures
        if old and not self.discard_stored:
            failures |= self._make_replaced_build(old).find_lossy_replacements(samples, stored)
        stored = {name: file for name, file in stored.items() if name not in failures}
        if failures and not (self.skip_bad and (stored or cache.indexed)):
            advice = (
                "Fix these samples and rerun the command (encoded samples are reused), or pass --skip-bad."
            )
            raise SamplesFailed(failures, f"The index was not changed. {advice}")
        if failures:
            warn(str(SamplesFailed(failures, "They were skipped.")))
        for name, file in stored.items():
            if file.provenance.salvaged and not cache.is_indexed(name, file.digest):
                warn(f"{name} was salvaged: {file.provenance.salvaged}")
        return stored, list(failures)

    def _keep_stored_samples(self, cache: SampleCache, names: Sequence[str], old: Build) -> StoredSamples:
        """Return the samples of `old` among `names` that the new build can use as they were stored."""
        stored: StoredSamples
        if old.has_table:
            stored = _open_or_restore_rows([Sample(name, ()) for name in names], old)
        else:
            stored = {name: file for name in names if (file := cache.open_compatible(name, self.resources))}
        if stored:
            warn(f"These samples keep what was stored of their reads: {format_truncated_list(list(stored))}.")
        return stored

    def _keep_archived_samples(
        self, cache: SampleCache, samples: Sequence[Sample], old: Build | None
    ) -> StoredSamples:
        """Return the stored copy of each of `samples`, whose files no longer exist."""
        names = [sample.name for sample in samples]
        stored = self._keep_stored_samples(cache, names, old) if old else {}
        message = "Its files do not exist, and the index has no copy with these settings and host filters."
        if failures := {name: message for name in names if name not in stored}:
            raise SamplesFailed(failures, "The index was not changed.")
        return stored

    def _commit(
        self,
        catalog: Catalog,
        samples: Sequence[Sample],
        stored: Mapping[str, IndexedSample],
        cache: SampleCache,
        old: Build | None,
        is_update: bool = True,
    ) -> None:
        """Make those of `samples` that are in `stored` the current build. An update keeps the settings."""
        conflicts.check_single_kind({name: file.kind == "table" for name, file in stored.items()})
        groups = {
            name: entry.anonymous_group for name, entry in _get_entries_by_name(old).items() if is_update
        }
        files = [(sample, stored[sample.name]) for sample in samples if sample.name in stored]
        entries = [
            (Entry(sample, file.digest, anonymous_group=groups.get(sample.name)), file)
            for sample, file in files
        ]
        try:
            commit_build(self.layout, catalog, entries, cache.filters, self.resources, old, is_update)
        except CorruptFileError:
            if not (old and cache.verified_time_ns):
                raise
            # The fit has read a corrupt array of a file that was opened lazily. Verify and restore them all.
            cache.verified_time_ns = 0
            indexed_samples = [sample for sample, file in files if cache.is_indexed(sample.name, file.digest)]
            self._commit(
                catalog,
                samples,
                {**stored, **self._open_samples(cache, indexed_samples, old)},
                cache,
                old,
                is_update,
            )
