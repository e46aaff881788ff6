"""The public API. The commands only forward to it.

Each method imports its workflow when it is called, so that `sql` and `info` import neither numpy nor numba.
"""

from __future__ import annotations  # `inspect.signature` must not evaluate the typing-only imports

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any

from geoindex.errors import GeoindexError, SamplesFailed, UsageError, warn
from geoindex.methods.model_version import MODEL_VERSION
from geoindex.methods.registry import Options
from geoindex.runtime.table import Table
from geoindex.settings import Resources, Settings, check_choice
from geoindex.store import sql_files
from geoindex.store.database import check_database_path
from geoindex.store.files import WriteError
from geoindex.store.layout import IndexDirectory
from geoindex.store.sql import open_sql_session

if TYPE_CHECKING:
    import pandas

    from geoindex.evaluation.metrics import Evaluation
    from geoindex.results import Answers
    from geoindex.samples.sample import Axis
    from geoindex.samples.sheets import SheetSource
    from geoindex.store.build import Build, BuildCache
    from geoindex.store.samples import IndexedSample
    from geoindex.workflows.build.writer import IndexWriter
    from geoindex.workflows.compare import Comparison
    from geoindex.workflows.feature_matrix import FeatureMatrix
    from geoindex.workflows.migrate import MigratedBuild

type AnyPath = str | PathLike[str]
type Reads = AnyPath | Sequence[AnyPath]
"""One sample: a file, an R1 and an R2, several lanes, or "-"."""

_migration_lock = Lock()


def _to_paths(paths: Reads) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | PathLike) else [Path(path) for path in paths]


def _orient_sheet(sheet: SheetSource | None, samples_in: Axis | None) -> Any:
    from geoindex.samples.sheets import orient_sheet

    return orient_sheet(sheet, samples_in)


def _to_names(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def make_sheet(
    folder: AnyPath,
    label_regex: str | None = None,
    relative_to: AnyPath | None = None,
    metadata: SheetSource | None = None,
    label_column: str | None = None,
    *,
    id_column: str | None = None,
    samples_in: Axis | None = None,
) -> Table:
    """Draft a sample sheet, with a row for each lane of each sample.

    Args:
        folder: A directory of reads, sketches or profiles, or an abundance table.
        label_regex: Its first group, in a sample's name or path, is the label.
        relative_to: The directory that paths are relative to. By default they are absolute.
        metadata: A table to join by sample name.
        label_column: The column of `metadata` that holds the labels.
        id_column: The column of `metadata` that holds the sample names.
        samples_in: "rows" or "columns", for an abundance table that does not declare it.

    Raises:
        GeoindexError: `folder` holds no sample, or the orientation or the join is ambiguous.
    """
    from geoindex.workflows import make_sheet as workflow

    return workflow.make_sheet(
        folder, label_regex, relative_to, metadata, label_column, id_column, samples_in
    )


def check_reads(
    reads: Reads = (),
    *,
    sheet: SheetSource | None = None,
    salvage: bool = False,
    resources: Resources | None = None,
) -> Table:
    """Count each sample's reads and bases.

    Args:
        reads: One sample's files.
        sheet: A sample sheet, in place of `reads`.
        salvage: Use the whole records before the damage in a read file.
        resources: Threads, memory and a progress callback.

    Raises:
        GeoindexError: A file is damaged. For a sheet it is `BatchFailed`, with the other counts as `done`.
    """
    from geoindex.workflows.check_reads import count_reads
    from geoindex.workflows.jobs import run_jobs
    from geoindex.workflows.sample_selection import SampleSelection

    selection = SampleSelection.from_arguments(reads, sheet)
    counts, failures = run_jobs(
        lambda sample, job_resources: vars(count_reads(sample, salvage, job_resources.threads)),
        selection.read_samples(),
        replace(resources or Resources(), scheduler=None),
        "Checking",
    )
    selection.raise_failures(failures, Table(counts.values()))
    return Table(counts.values())


class Index:
    """An index on disk. Every call sees the build that is current when it starts.

    An index of an older version is upgraded by the first call that uses it.
    """

    def __init__(
        self, path: AnyPath, results: AnyPath | None = None, resources: Resources | None = None
    ) -> None:
        self._layout = IndexDirectory(Path(path).absolute())
        self.results = self._layout.results if results is None else Path(results).absolute()
        self.resources = resources or Resources()
        self._builds: BuildCache | None = None
        self._migrated: MigratedBuild | None = None
        check_database_path(self.path)
        if results is not None:
            from geoindex.store.files import check_output_location

            check_database_path(self.results)
            check_output_location(self.results, [], self.path)

    @property
    def path(self) -> Path:
        return self._layout.root

    @classmethod
    def open(
        cls, path: AnyPath, *, results: AnyPath | None = None, resources: Resources | None = None
    ) -> Index:
        """Open an existing index.

        Args:
            path: Its directory.
            results: A file outside the index, in which to record queries and evaluations.
            resources: Threads, memory and a progress callback.

        Raises:
            GeoindexError: `path` is not an index, or is of a newer format.
        """
        index = cls(path, results, resources)
        index._layout.read_manifest()
        return index

    @classmethod
    def build(
        cls,
        path: AnyPath,
        sheet: SheetSource | None = None,
        *,
        settings: Settings | None = None,
        exclude: Reads = (),
        samples_in: Axis | None = None,
        label_column: str | None = None,
        group_by: str | None = None,
        hierarchy: str | Iterable[str] = (),
        force: bool = False,
        drop_filters: bool = False,
        discard_stored: bool = False,
        salvage: bool = False,
        skip_bad: bool = False,
        resources: Resources | None = None,
    ) -> Index:
        """Index the samples of `sheet`. Without one, store only the settings and filters, as --init does.

        Args:
            path: The directory to create.
            sheet: A path, a table or a data frame with a row for each reference.
            settings: How reads are encoded.
            exclude: Host genomes or filter files, whose reads are dropped.
            samples_in: "rows" or "columns", for an abundance table that does not declare it.
            label_column: The sheet's column of labels.
            group_by: A column whose equal values mark related references.
            hierarchy: Columns of coarser labels, finest first.
            force: Replace an existing index.
            drop_filters: With `force`, keep only the filters of `exclude`.
            discard_stored: Allow the loss of a stored sample that cannot be encoded again.
            salvage: Use the whole records before the damage in a read file.
            skip_bad: Leave out, with a warning, the samples that cannot be used.
            resources: Threads, memory and a progress callback.

        Raises:
            SamplesFailed: Some samples cannot be used. The index is not changed.
            GeoindexError: The sheet is invalid, or `path` is in use.
        """
        from geoindex.workflows.build.writer import IndexConfig

        index = cls(path, resources=resources)
        config = IndexConfig(
            settings, _to_paths(exclude), label_column, group_by, _to_names(hierarchy), force, drop_filters
        )
        index._make_writer(salvage, skip_bad, discard_stored).build(_orient_sheet(sheet, samples_in), config)
        return index

    def add(
        self,
        sheet: SheetSource,
        *,
        samples_in: Axis | None = None,
        salvage: bool = False,
        skip_bad: bool = False,
        discard_stored: bool = False,
    ) -> None:
        """Add the new samples of `sheet`, and update the labels and metadata of those that the index has.

        Args:
            sheet: As for `build`. A sample that the index has needs no files.
            samples_in: "rows" or "columns", for an abundance table that does not declare it.
            salvage: Use the whole records before the damage in a read file.
            skip_bad: Leave out, with a warning, the samples that cannot be used.
            discard_stored: Allow the loss of a stored sample that cannot be encoded again.

        Raises:
            SamplesFailed: Some samples cannot be used. The index is not changed.
            GeoindexError: The sheet is invalid, or gives an indexed name other data.
        """
        self._make_writer(salvage, skip_bad, discard_stored).add(_orient_sheet(sheet, samples_in))

    def remove(self, samples: str | Iterable[str]) -> None:
        """Remove references, and fit the models again.

        Args:
            samples: Their names.

        Raises:
            GeoindexError: The index lacks one of them. Nothing is removed.
        """
        self._make_writer().remove(_to_names(samples))

    def query(
        self,
        reads: Reads | pandas.DataFrame = (),
        *,
        sheet: SheetSource | None = None,
        name: str | None = None,
        samples_in: Axis | None = None,
        method: str = "combined",
        options: Options | None = None,
        claim: str | None = None,
        evidence: AnyPath | None = None,
        salvage: bool = False,
        skip_bad: bool = False,
    ) -> Answers:
        """Answer one sample, or each of a sheet or a table, and record the answers.

        Args:
            reads: One sample's files, an abundance table, or a data frame of abundances.
            sheet: A sample sheet, in place of `reads`. It may have a column `claim`.
            name: The sample's name, or the one sample of a table to answer.
            samples_in: "rows" or "columns", for an abundance table that does not declare it.
            method: One of `combined`, `signatures`, `sketch` and `kmers`.
            options: The method's options, such as `confidence` and `coverage`.
            claim: A label, or a value of the hierarchy, to test for each sample that has no claim of its own.
            evidence: A FASTA file for the reads that support the top label.
            salvage: Use the whole records before the damage in a read file.
            skip_bad: Leave out, with a warning, the samples that cannot be used.

        Raises:
            BatchFailed: Some of several samples cannot be used. The other answers are its `done`.
            GeoindexError: The only sample cannot be used, or the index lacks a claimed value.
        """
        builds = self._get_builds()
        builds.open(lambda build: build.prefetch_files(method))
        from geoindex.workflows.query import QueryParameters, query_samples
        from geoindex.workflows.sample_selection import SampleSelection

        evidence_path = Path(evidence) if evidence else None
        parameters = QueryParameters(method, options or Options(), evidence_path, salvage, skip_bad, claim)
        # Other hosts cannot read a build in this one's temporary directory.
        resources = replace(self.resources, scheduler=None) if builds.layout.build_root else self.resources
        selection = SampleSelection.from_arguments(reads, sheet, name, samples_in)
        return query_samples(builds, selection, parameters, resources, self.results)

    def evaluate(
        self,
        methods: str | Sequence[str] = "combined",
        *,
        options: Options | Sequence[Options] | None = None,
        folds: int | None = None,
        group_by: str | None = None,
        test: SheetSource | None = None,
        samples_in: Axis | None = None,
        unknown: bool = False,
        label_column: str | None = None,
    ) -> Evaluation:
        """Measure accuracy on held-out references or on test samples, and record the predictions.

        Args:
            methods: Names of methods, or "all".
            options: The methods' options. A list is swept.
            folds: The number of folds.
            group_by: A column whose equal values are also held out together.
            test: A sheet of labelled samples to score, with nothing held out.
            samples_in: "rows" or "columns", for an abundance table that does not declare it.
            unknown: Hide the labels one at a time, with every method.
            label_column: A column to take as the labels.

        Raises:
            UsageError: `test` is given with `folds`, `group_by` or `unknown`.
            GeoindexError: A column is missing, or nothing can be held out.
        """
        from geoindex.workflows.evaluate import EvaluationConfig, evaluate_methods

        grid = [options] if isinstance(options, Options) else list(options or [Options()])
        config = EvaluationConfig(folds, group_by, _orient_sheet(test, samples_in), unknown, label_column)
        return evaluate_methods(
            self._get_builds(), _to_names(methods), grid, config, self.resources, self.results
        )

    def compare(
        self,
        sheet: SheetSource | None = None,
        *,
        samples_in: Axis | None = None,
        by: str = "sketch",
        options: Options | None = None,
        normalise: bool = False,
        groups: int | None = None,
    ) -> Comparison:
        """Compare and group the references, or a sheet of unknown samples.

        Args:
            sheet: The samples, if not the references.
            samples_in: "rows" or "columns", for an abundance table that does not declare it.
            by: One of `sketch`, `signature` and `cometa`.
            options: The options of that similarity, and those of the answers.
            normalise: Divide each row by its largest value off the diagonal.
            groups: The number of groups, if it is known.

        Raises:
            GeoindexError: A sample cannot be used, or lacks the reads that `by` needs.
        """
        from geoindex.workflows.compare import ComparisonConfig, compare_samples

        config = ComparisonConfig(by, options or Options(), normalise, groups)
        return compare_samples(self._get_builds(), _orient_sheet(sheet, samples_in), config, self.resources)

    def encode(
        self,
        reads: Reads,
        output: AnyPath,
        *,
        name: str | None = None,
        samples_in: Axis | None = None,
        scaled: int | None = None,
        control: bool = False,
        salvage: bool = False,
    ) -> None:
        """Encode a sample as this index would.

        Args:
            reads: The sample's files.
            output: An .h5 file, or a sourmash .sig or .sig.gz.
            name: The signature's name, or the one sample of a table to encode.
            samples_in: "rows" or "columns", for an abundance table that does not declare it.
            scaled: For a signature, keep one hash in this many.
            control: The sample is a negative control, and may be empty.
            salvage: Use the whole records before the damage in a read file.

        Raises:
            GeoindexError: The sample cannot be used, or `output` is a file that geoindex did not write.
        """
        from geoindex.workflows.encode import EncodeParameters, encode_to_file
        from geoindex.workflows.sample_selection import SampleSelection

        parameters = EncodeParameters(Path(output), scaled, control, salvage)
        encode_to_file(
            self._get_builds(),
            SampleSelection.from_arguments(reads, None, name, samples_in),
            parameters,
            self.resources,
        )

    def export(self, output: AnyPath, *, keep_metadata: str | Iterable[str] = ()) -> Index:
        """Write a copy to share into the directory `output`, with only the columns `keep_metadata`.

        `contents` in the copy's `info()` lists what it holds. A GeoindexWarning names the sensitive parts.

        Args:
            output: A new or empty directory.
            keep_metadata: Names of sheet columns.

        Raises:
            GeoindexError: `output` is in use, or the index has no such column.
        """
        from geoindex.workflows.export import export_build

        columns = _to_names(keep_metadata)
        self._get_builds().open(
            lambda build: export_build(build, Path(output).absolute(), columns, self.resources)
        )
        return Index.open(output, resources=self.resources)

    def sample(self, name: str) -> IndexedSample:
        """Return a sample's `signatures`, `tree` and `sketch`, as numpy arrays.

        Args:
            name: That of a reference or a control.

        Raises:
            GeoindexError: The index lacks the sample, or its file is damaged.
        """

        def open_sample(build: Build) -> IndexedSample:
            for position, entry in enumerate(build.catalog.entries):
                if entry.sample.name == name:
                    return build.open_sample(position, lazy=False)
            raise GeoindexError(f"{self.path} has no sample {name!r}.")

        return self._get_builds().open(open_sample)

    def feature_matrix(self) -> FeatureMatrix:
        """Return the references' counts as a sparse samples-by-features matrix, with names and labels.

        Raises:
            GeoindexError: The index has no references.
        """
        from geoindex.workflows.feature_matrix import read_feature_matrix

        return self._get_builds().open(read_feature_matrix)

    def sql(
        self, query: str | None = None, parameters: Iterable[Any] = (), *, report: str | None = None
    ) -> Table:
        """Run a query or a named report.

        Args:
            query: A SELECT statement.
            parameters: A value for each `?` in it.
            report: The name of a report, in place of `query`.

        Raises:
            UsageError: Both or neither of `query` and `report` are given.
            GeoindexError: The query is invalid.
        """
        if (query is None) == (report is None):
            raise UsageError("Give either a query or the name of a report.")
        if report is not None:
            check_choice("report", report, sql_files.list_reports())
        with self.sql_session() as run_query:
            return run_query(
                sql_files.read_script(f"reports/{report}") if query is None else query, parameters
            )

    def sql_session(self, *, index_evaluations: bool = False) -> AbstractContextManager[Callable[..., Table]]:
        """Yield a function that runs queries, all on one state of the index.

        Args:
            index_evaluations: If results are recorded in another file, also show the index's evaluations.
        """
        return open_sql_session(self._get_described_layout(), self.results, index_evaluations)

    def info(self, verify: bool = False) -> Table:
        """Return one row: the build, its settings, the fragment counts, and any suspect references.

        Args:
            verify: Also check every file against its checksum.

        Raises:
            GeoindexError: A file is damaged.
        """
        layout, verification = self._get_described_layout(), {}
        if verify:
            from geoindex.workflows.verify import verify_index

            verification["files_verified"] = verify_index(layout, self.resources)
        with open_sql_session(layout, None) as run_query:
            (row,) = run_query(sql_files.read_script("info"))
        return Table([{**row, "settings": json.loads(row["settings"]), **verification}])

    def _get_layout(self) -> IndexDirectory:
        """Return a layout whose current build has this version's format and models."""
        if self._layout.read_manifest().is_up_to_date(MODEL_VERSION):
            return self._layout
        from geoindex.workflows.migrate import migrate_index

        with _migration_lock:
            if not self._migrated or self._migrated.source != self._layout.read_manifest():
                self._migrated = migrate_index(self._layout, self.resources)
            return self._migrated.layout

    def _get_described_layout(self) -> IndexDirectory:
        """Return the layout for `sql` and `info`, which can also describe an index that is not upgraded."""
        try:
            return self._get_layout()
        except (SamplesFailed, WriteError) as error:
            warn(f"The index is shown as it is stored, since it cannot be upgraded. {error}")
            return self._layout

    def _get_builds(self) -> BuildCache:
        from geoindex.store.build import BuildCache

        layout = self._get_layout()
        if not self._builds or self._builds.layout != layout:
            self._builds = BuildCache(layout)
        return self._builds

    def _make_writer(
        self, salvage: bool = False, skip_bad: bool = False, discard_stored: bool = False
    ) -> IndexWriter:
        from geoindex.workflows.build.writer import IndexWriter

        resources = replace(self.resources, scratch=self.resources.scratch or self._layout.samples)
        return IndexWriter(self._layout, resources, salvage, skip_bad, discard_stored)
