"""Evaluating methods on an index: by holding references out, or on a sheet of test samples."""

import json
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from geoindex.errors import GeoindexError, SamplesFailed, UsageError
from geoindex.evaluation.folds import (
    describe_fold_limitations,
    get_indices_by_group,
    join_groups,
    make_label_folds,
    make_stratified_folds,
)
from geoindex.evaluation.metrics import Evaluation, compute_metrics
from geoindex.evaluation.predictions import PredictionEvaluator
from geoindex.methods.interface import DowndatableMethod, Model
from geoindex.methods.registry import METHODS, Options, get_method
from geoindex.methods.scores import NoCallReason
from geoindex.runtime.arrays import Ints
from geoindex.runtime.formatting import format_count, format_truncated_list
from geoindex.runtime.table import Row
from geoindex.runtime.threads import limit_blas_threads
from geoindex.runtime.version import VERSION
from geoindex.samples.sample import Sample
from geoindex.samples.sheets import SheetSource, get_sheet_name, get_sheet_path, read_sheet
from geoindex.settings import Resources, check_choice
from geoindex.store.build import Build, BuildCache
from geoindex.store.database import Tables, get_utc_now
from geoindex.store.results import record_results
from geoindex.workflows.answers import find_identical_references
from geoindex.workflows.holdout import score_folds
from geoindex.workflows.jobs import run_jobs
from geoindex.workflows.labelling import Labelling
from geoindex.workflows.references import get_group_codes
from geoindex.workflows.scoring import OptionGridByMethod, SampleScorer

DEFAULT_FOLD_COUNT = 5
"""For a method that refits: this many folds of references, and at most this many of whole labels."""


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


@dataclass(frozen=True)
class _CrossValidation:
    labelling: Labelling
    config: EvaluationConfig

    @cached_property
    def _groups(self) -> Ints:
        """The build's groups of related references, joined with those of `config.group_by`."""
        groups, column = self.labelling.related_groups, self.config.group_by
        if column:
            groups = join_groups(groups, get_group_codes(self.labelling.samples, column))
        if np.ptp(groups) == 0:
            content = "one reference" if len(groups) == 1 else "one group of related references"
            raise GeoindexError(
                f"{self.labelling.build.layout.root} has {content}: nothing would be left to compare it with."
            )
        return groups

    def predict(self, method: str, grid: Sequence[Options]) -> MethodPredictions:
        is_downdatable = isinstance(get_method(method), DowndatableMethod)
        model = self.labelling.load_model(method, grid)
        references, groups = self.labelling.references, get_indices_by_group(self._groups)
        related = [group for group in groups if len(group) > 1]
        fold_count = self.config.folds or (len(groups) if is_downdatable else DEFAULT_FOLD_COUNT)
        if fold_count >= len(groups):
            folds, protocol = groups, "leave-one-group-out" if related else "leave-one-out"
        else:
            folds = make_stratified_folds(references.labels, self._groups, fold_count)
            protocol = f"{len(folds)} stratified folds"
        label_folds = []
        if references.label_count > 1 and (self.config.unknown or not is_downdatable):
            label_fold_count = references.label_count if self.config.unknown else DEFAULT_FOLD_COUNT
            label_folds = make_label_folds(references.labels, references.hierarchy, label_fold_count)

        rows = list(self._score_folds(method, model, grid, folds, label_folds))
        notes = describe_fold_limitations(references.labels, folds, self.labelling.space.labels)
        if skipped_count := len(references.samples) - sum(each[0]["known"] for each in rows):
            notes.append(f"{format_count(skipped_count, 'reference')} without reads could not be scored.")
        if count := sum(each[0]["reason_code"] == NoCallReason.UNCALIBRATED.value for each in rows):
            notes.append(
                f"For {count:,} of {len(rows):,} predictions, too few references were left to calibrate. "
                "Those could get no call, so the calls, wrong ones included, are undercounted."
            )
        if related:
            notes.append(
                f"Related references were held out together: {sum(map(len, related)):,} "
                f"in {format_count(len(related), 'group')}."
            )
        return MethodPredictions(method, protocol, notes, rows)

    def _score_folds(
        self,
        method: str,
        model: Model,
        grid: Sequence[Options],
        folds: Sequence[Ints],
        label_folds: Sequence[Ints],
    ) -> Iterator[list[Row]]:
        """Score both kinds of fold in one call, which lets the method share work between them."""
        references, samples = self.labelling.references, self.labelling.samples
        evaluator = PredictionEvaluator(samples, self.labelling.space)
        fold_numbers = {
            (index, is_known): number
            for is_known, partition in ((True, folds), (False, label_folds))
            for number, fold in enumerate(partition, start=1)
            for index in fold.tolist()
        }
        scored = score_folds(
            self.labelling.build, get_method(method), references, model, [*folds, *label_folds], grid
        )
        seen: set[int] = set()
        for done, (index, scores) in enumerate(scored, start=1):
            references.resources.progress(f"Evaluating {method}", done, len(fold_numbers))
            is_known = index not in seen  # results come in fold order
            seen.add(index)
            counts = references.samples[index].fragment_counts
            yield [
                evaluator.make_row(samples[index], counts, *each)
                | {"fold": fold_numbers[index, is_known], "known": is_known}
                for each in zip(scores, grid, strict=True)
            ]


def _predict_test_samples(
    labelling: Labelling, grids: OptionGridByMethod, sheet: SheetSource
) -> Iterator[MethodPredictions]:
    build, space = labelling.build, labelling.space
    samples = [each for each in read_sheet(sheet, labelled=True, label_column=space.column) if each.label]
    scorer = SampleScorer(labelling, grids)
    evaluator, indexed_names = PredictionEvaluator(labelling.samples, space), list[str]()

    def predict_sample(sample: Sample, resources: Resources) -> dict[str, list[Row]]:
        encoded, scores = scorer.score_sample(sample, resources)
        if find_identical_references(build.catalog, encoded):
            indexed_names.append(sample.name)
        return {
            name: [
                evaluator.make_row(sample, encoded.fragment_counts, *each)
                | {"known": sample.label in space.labels}
                for each in zip(scores[name], grid, strict=True)
            ]
            for name, grid in grids.items()
        }

    results, failures = run_jobs(predict_sample, samples, labelling.resources, "Testing")
    if failures:
        raise SamplesFailed(failures, "Nothing was evaluated.")
    notes = []
    if new_labels := sorted({str(sample.label) for sample in samples} - set(space.labels)):
        notes.append(f"Labels new to the index are scored as unknown: {format_truncated_list(new_labels)}.")
    if indexed_names:
        names = format_truncated_list(sorted(indexed_names))
        notes.append(f"These are references too, so the accuracy is overestimated: {names}.")
    sheet_name = path.name if (path := get_sheet_path(sheet)) else get_sheet_name(sheet)
    for name in grids:
        yield MethodPredictions(
            name, f"test on {sheet_name}", notes, [rows[name] for rows in results.values()]
        )


def _run_evaluation(
    build: Build, grids: OptionGridByMethod, config: EvaluationConfig, resources: Resources
) -> Tables:
    """Return the rows of the tables evaluations and evaluation_predictions."""
    labelling = Labelling(build, resources, config.label_column)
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
        validation = _CrossValidation(labelling, config)
        results = [validation.predict(name, grid) for name, grid in grids.items()]
    else:
        results = list(_predict_test_samples(labelling, grids, config.test))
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
