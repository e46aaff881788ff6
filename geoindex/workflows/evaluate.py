"""Evaluating methods on an index: by holding references out, or on a sheet of test samples."""

import json
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geoindex.encode.sample import Encoded
from geoindex.encode.scan import EncodingContext
from geoindex.errors import GeoindexError, SamplesFailed, UsageError
from geoindex.evaluation.folds import (
    describe_fold_limitations,
    get_indices_by_group,
    make_label_folds,
    make_stratified_folds,
)
from geoindex.evaluation.metrics import Evaluation, compute_metrics
from geoindex.evaluation.predictions import PredictionEvaluator
from geoindex.methods.combined.groups import Groups
from geoindex.methods.interface import DowndatableMethod, Method
from geoindex.methods.references import References, join_groups, select_samples
from geoindex.methods.registry import METHODS, Options
from geoindex.methods.scores import Scores
from geoindex.runtime.arrays import Ints
from geoindex.runtime.formatting import format_count, format_truncated_list
from geoindex.runtime.table import Row
from geoindex.runtime.threads import limit_blas_threads, map_ordered
from geoindex.runtime.version import VERSION
from geoindex.samples.sample import Sample
from geoindex.samples.sheets import (
    SheetSource,
    get_sheet_name,
    get_sheet_path,
    normalize_column_name,
    read_sheet,
)
from geoindex.settings import GIB, Resources, check_choice
from geoindex.store.build import Build, BuildCache
from geoindex.store.catalog import Catalog, check_column, get_column_values
from geoindex.store.database import Tables, get_utc_now
from geoindex.store.results import record_results
from geoindex.workflows.encode import load_table_samples
from geoindex.workflows.jobs import run_jobs
from geoindex.workflows.query import RefitCache, Scorer, encode_for_scorers, group_by_content, rescan_reads
from geoindex.workflows.references import get_group_codes, load_references, make_label_space, make_references

type OptionGridByMethod = Mapping[str, Sequence[Options]]

_REFERENCES_PER_GIB = 8_000
"""Bounds how many fits run at once within the memory budget."""
DEFAULT_FOLD_COUNT = 5
"""Unless a method is downdatable: this many folds of references, and at most this many of whole labels."""


@dataclass(frozen=True)
class EvaluationConfig:
    folds: int | None = None
    group_by: str | None = None
    test: SheetSource | None = None
    unknown: bool = False
    label_column: str | None = None

    def __post_init__(self) -> None:
        if self.folds is not None and self.folds < 2:
            raise UsageError(f"--folds must be at least 2, not {self.folds}.")
        if self.test is not None and (self.folds or self.group_by or self.unknown):
            raise UsageError(
                "--test holds no reference out, so it takes no --folds, --group-by or --unknown."
            )


@dataclass(frozen=True)
class MethodPredictions:
    """One method's predictions: for each sample, a row per set of options."""

    method: str
    protocol: str
    notes: Sequence[str]
    rows: Sequence[Sequence[Row]]


def _make_option_grids(methods: Sequence[str], grid: Sequence[Options]) -> OptionGridByMethod:
    """Give each method the entries of `grid` that differ in the options that it reads."""
    for name in methods:
        check_choice("method", name, METHODS)
    grid = [replace(options, sources=False, explain=False) for options in grid]
    return {
        name: list({str(options.to_dict(name)): options for options in grid}.values()) for name in methods
    }


def _relabel_catalog(catalog: Catalog, column: str) -> Catalog:
    """Return `catalog`'s references with `column` as their labels, and only the levels above that column."""
    if normalize_column_name(column) in ("label", normalize_column_name(catalog.label_column or "label")):
        return catalog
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


class _Fold(NamedTuple):
    """`is_known` is False for a fold of whole labels."""

    number: int
    is_known: bool
    indices: Ints


@dataclass(frozen=True)
class _Evaluator:
    """`catalog` is that of `build`, or the same references under other labels."""

    build: Build
    catalog: Catalog
    config: EvaluationConfig
    resources: Resources

    @cached_property
    def _references(self) -> References:
        """Opened once for all folds and methods."""
        references = load_references(self.build, self.resources)
        if self.catalog is self.build.catalog:
            return references
        return replace(
            make_references(self.catalog, references.samples, self.resources), controls=references.controls
        )

    @cached_property
    def _stored_groups(self) -> Groups:
        return self._make_scorer("combined", [Options()]).model.groups

    @cached_property
    def _related(self) -> Ints:
        """The build's groups of related references, joined with those of `config.group_by`."""
        groups, column = self._stored_groups.related, self.config.group_by
        if column:
            groups = join_groups(groups, get_group_codes(self.catalog.references, column))
        if np.ptp(groups) == 0:
            content = "one reference" if len(groups) == 1 else "one group of related references"
            raise GeoindexError(
                f"{self.build.layout.root} has {content}: nothing would be left to compare it with."
            )
        return groups

    def _make_scorer(self, name: str, grid: Sequence[Options]) -> Scorer:
        """Return the build's model, or for other labels a new fit. Raise if the build lacks the method."""
        scorer = Scorer.from_build(self.build, name, grid, self.resources)
        return (
            scorer
            if self.catalog is self.build.catalog
            else _fit_scorer(scorer.method, self._references, grid)
        )

    def cross_validate(self, name: str, grid: Sequence[Options]) -> MethodPredictions:
        scorer, references, related = self._make_scorer(name, grid), self._references, self._related
        is_downdatable = isinstance(scorer.method, DowndatableMethod)
        # Joining the batches that share a replicate could join them all. `_score_fold` hides replicates.
        batches = self._stored_groups.batches if self._stored_groups.batch_column else related
        codes = join_groups(batches, related) if self.config.group_by else batches
        codes = codes if np.ptp(codes) else related
        groups = get_indices_by_group(codes)
        joined = [group for group in groups if len(group) > 1]
        fold_count = self.config.folds or (len(groups) if is_downdatable else DEFAULT_FOLD_COUNT)
        if fold_count >= len(groups):
            partition, protocol = groups, "leave-one-group-out" if joined else "leave-one-out"
        else:
            partition = make_stratified_folds(references.labels, codes, fold_count)
            protocol = f"{len(partition)} stratified folds"
        folds = [_Fold(number, True, indices) for number, indices in enumerate(partition, start=1)]
        if references.label_count > 1 and (self.config.unknown or not is_downdatable):
            label_fold_count = references.label_count if self.config.unknown else DEFAULT_FOLD_COUNT
            label_folds = make_label_folds(references.labels, references.hierarchy, label_fold_count)
            folds += [_Fold(number, False, indices) for number, indices in enumerate(label_folds, start=1)]

        max_job_count = self.resources.memory_budget // GIB // (len(related) // _REFERENCES_PER_GIB + 1)
        job_count = min(
            len(folds), self.resources.threads, len(folds) if is_downdatable else max(max_job_count, 1)
        )
        score_fold = partial(self._score_fold, scorer, self.resources.divide_among(job_count))
        rows, total = list[Sequence[Row]](), sum(len(fold.indices) for fold in folds)
        for fold_rows in map_ordered(score_fold, folds, job_count):
            rows += fold_rows
            self.resources.progress(f"Evaluating {name}", len(rows), total)

        notes = describe_fold_limitations(references.labels, partition, self.catalog.labels)
        if skipped_count := sum(map(scorer.method.lacks_input, references.samples)):
            notes.append(f"{format_count(skipped_count, 'reference')} without reads could not be scored.")
        if count := sum(grid_rows[0]["reason_code"] == "uncalibrated" for grid_rows in rows):
            notes.append(
                f"For {count:,} of {len(rows):,} predictions, too few references were left to calibrate. "
                "Those could get no call, so the calls, wrong ones included, are undercounted."
            )
        if related_sizes := [size for size in np.bincount(related).tolist() if size > 1]:
            notes.append(
                f"Related references were held out together: {sum(related_sizes):,} "
                f"in {format_count(len(related_sizes), 'group')}."
            )
        notes += self._stored_groups.describe_batches() + self._stored_groups.describe_confounding()
        return MethodPredictions(name, protocol, notes, rows)

    def _score_fold(self, scorer: Scorer, resources: Resources, fold: _Fold) -> list[Sequence[Row]]:
        """Score the references of `fold` as queries of an index without them and their related references."""
        references, catalog, method = (
            replace(self._references, resources=resources),
            self.catalog,
            scorer.method,
        )
        holdout_mask = np.isin(self._related, self._related[fold.indices])
        indices = fold.indices[[not method.lacks_input(references.samples[index]) for index in fold.indices]]
        if holdout_mask.all():
            return []
        samples, encoded = (
            [catalog.references[index] for index in indices],
            select_samples(references.samples, indices),
        )
        if isinstance(method, DowndatableMethod):
            scorer = replace(
                scorer, model=method.downdate(references, scorer.model, holdout_mask, scorer.grid)
            )
            context = EncodingContext(references.settings, self.build.filters, resources)
            results: Iterable[Sequence[Scores]] = (
                [
                    scores.mask_references(holdout_mask, references.labels)
                    for scores in _score_again(scorer, *pair, context)
                ]
                for pair in zip(samples, encoded, strict=True)
            )
            evaluator = self._evaluator
        else:
            training_indices = np.flatnonzero(~holdout_mask)
            scorer = _fit_scorer(method, references.select_references(training_indices), scorer.grid)
            results = scorer.score_samples(encoded, resources.threads)
            catalog = replace(
                catalog, entries=[catalog.entries[index] for index in training_indices.tolist()]
            )
            evaluator = PredictionEvaluator(catalog.references, make_label_space(catalog))
        columns = {"fold": fold.number, "known": fold.is_known}
        return [
            [
                evaluator.make_row(sample, counts.fragment_counts, *pair) | columns
                for pair in zip(scores, scorer.grid, strict=True)
            ]
            for sample, counts, scores in zip(samples, encoded, results, strict=True)
        ]

    @cached_property
    def _evaluator(self) -> PredictionEvaluator:
        return PredictionEvaluator(self.catalog.references, make_label_space(self.catalog))

    def predict_test_samples(
        self, grids: OptionGridByMethod, sheet: SheetSource
    ) -> Iterator[MethodPredictions]:
        catalog, find_identical, indexed_names = (
            self.catalog,
            group_by_content(self.build.catalog),
            list[str](),
        )
        samples = [
            sample
            for sample in read_sheet(sheet, labelled=True, label_column=catalog.label_column)
            if sample.label
        ]
        scorers = [self._make_scorer(name, grid) for name, grid in grids.items()]

        def make_rows(sample: Sample, encoded: Encoded, *results: Sequence[Scores]) -> list[list[Row]]:
            indexed_names.extend([sample.name] if find_identical(encoded) else [])
            columns = {"known": sample.label in catalog.labels}
            return [
                [
                    self._evaluator.make_row(sample, encoded.fragment_counts, *pair) | columns
                    for pair in zip(scores, scorer.grid, strict=True)
                ]
                for scorer, scores in zip(scorers, results, strict=True)
            ]

        def predict_sample(sample: Sample, resources: Resources) -> list[list[Row]]:
            context = EncodingContext(catalog.settings, self.build.filters, resources)
            encoded, consumers = encode_for_scorers(sample, scorers, context)
            pairs = zip(scorers, consumers, strict=True)
            return make_rows(
                sample, encoded, *(x.score_reads(sample, encoded, consumer, context) for x, consumer in pairs)
            )

        if catalog.kind == "table":
            table, encoded_samples, failures = load_table_samples(samples)
            results = (scorer.score_samples(table, self.resources.threads) for scorer in scorers)
            rows = list(map(make_rows, encoded_samples, table, *results, strict=True))
        else:
            rows_by_name, failures = run_jobs(predict_sample, samples, self.resources, "Testing")
            rows = list(rows_by_name.values())
        if failures:
            raise SamplesFailed(failures, "Nothing was evaluated.")
        notes = []
        if new_labels := sorted({str(sample.label) for sample in samples} - set(catalog.labels)):
            notes.append(
                f"Labels new to the index are scored as unknown: {format_truncated_list(new_labels)}."
            )
        if indexed_names:
            names = format_truncated_list(sorted(indexed_names))
            notes.append(f"These are references too, so the accuracy is overestimated: {names}.")
        sheet_name = path.name if (path := get_sheet_path(sheet)) else get_sheet_name(sheet)
        for number, name in enumerate(grids):
            yield MethodPredictions(name, f"test on {sheet_name}", notes, [row[number] for row in rows])


def _fit_scorer(method: Method, references: References, grid: Sequence[Options]) -> Scorer:
    model = method.fit(references)
    return Scorer(method, model, grid, len(references.labels), lambda: references, RefitCache())


def _score_again(
    scorer: Scorer, sample: Sample, encoded: Encoded, context: EncodingContext
) -> Sequence[Scores]:
    """Score a stored reference, reading its files if the method needs them."""
    if consumer := scorer.method.make_consumer(scorer.model, scorer.grid):
        rescan_reads(sample, encoded, context, consumer)
    return scorer.method.score_batch(scorer.model, [encoded], scorer.grid, [consumer])[0]


def _run_evaluation(
    build: Build, grids: OptionGridByMethod, config: EvaluationConfig, resources: Resources
) -> Tables:
    """Return the rows of the tables evaluations and evaluation_predictions."""
    catalog = _relabel_catalog(build.catalog, config.label_column or "label")
    evaluator = _Evaluator(build, catalog, config, resources)
    run = {
        "run_id": uuid.uuid4().hex[:12],
        "time": get_utc_now(),
        "group_by": (config.group_by or build.catalog.group_by) if config.test is None else None,
        "label_column": config.label_column,
        "settings": json.dumps(build.catalog.settings.to_stored()),
        "build_id": build.build_id,
        "version": VERSION,
    }
    if config.test is None:
        results = [evaluator.cross_validate(name, grid) for name, grid in grids.items()]
    else:
        results = list(evaluator.predict_test_samples(grids, config.test))
    evaluations, predictions = [], []
    for result in results:
        for number, options in enumerate(grids[result.method]):
            evaluation_id, method_options = uuid.uuid4().hex[:12], options.to_dict(result.method)
            evaluations.append(
                {
                    **run,
                    "evaluation_id": evaluation_id,
                    "method": result.method,
                    "options": json.dumps(method_options),
                    "unknown_prior": method_options.get("unknown_prior"),
                    "protocol": result.protocol,
                    "notes": result.notes,
                }
            )
            predictions += [{"evaluation_id": evaluation_id, **rows[number]} for rows in result.rows]
    return {"evaluations": evaluations, "evaluation_predictions": predictions}


def evaluate_methods(
    builds: BuildCache,
    methods: Sequence[str],
    grid: Sequence[Options],
    config: EvaluationConfig,
    resources: Resources,
    results_path: Path,
) -> Evaluation:
    """Evaluate each method under each entry of `grid`, and record the predictions in `results_path`.

    "all" among `methods` stands for those that the build holds.
    """

    def evaluate_build(build: Build) -> Tables:
        build.check_has_references()
        grids = _make_option_grids(build.catalog.methods if "all" in methods else methods, grid)
        return _run_evaluation(build, grids, config, replace(resources, scheduler=None))

    with limit_blas_threads():
        tables = builds.open(evaluate_build)
    record_results(results_path, tables)
    return compute_metrics(tables)
