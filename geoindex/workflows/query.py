"""Answering samples from the current build: encode, score, decide and record."""

import json
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import LRUCache

from geoindex.encode.sample import Encoded, EncodedSample
from geoindex.encode.scan import EncodingContext, FragmentConsumer, scan_reads
from geoindex.encode.tables import EncodedTable
from geoindex.errors import GeoindexError, SamplesFailed, UsageError, warn
from geoindex.methods.combined import decision as decisions
from geoindex.methods.interface import Method, Refit
from geoindex.methods.references import References, select_samples
from geoindex.methods.registry import Options, get_method
from geoindex.methods.scores import FeatureContribution, Scores, SourceFractions
from geoindex.results import Answer, Answers, FeatureWeight, Neighbour, SourceFraction
from geoindex.runtime.formatting import format_truncated_list
from geoindex.runtime.threads import limit_blas_threads, map_ordered
from geoindex.runtime.version import VERSION
from geoindex.samples.missing_values import is_missing_value
from geoindex.samples.sample import Sample
from geoindex.settings import Resources
from geoindex.store.build import Build, BuildCache
from geoindex.store.catalog import CONTENT_DIGEST_LENGTH, Catalog
from geoindex.store.database import get_utc_now
from geoindex.store.files import check_output, is_regular_file
from geoindex.store.layout import IndexDirectory
from geoindex.store.results import record_results
from geoindex.workflows.encode import load_or_encode_sample, load_table_samples, summarize_fragment_counts
from geoindex.workflows.evidence import (
    EVIDENCE_SIGNATURE,
    EvidenceRecord,
    format_evidence,
    select_supporting_sequences,
    write_evidence,
)
from geoindex.workflows.jobs import run_jobs
from geoindex.workflows.references import load_references, make_label_space
from geoindex.workflows.sample_selection import SampleSelection

NEIGHBOUR_COUNT = 10
_BATCH_CELL_COUNT = 1 << 19
"""Samples times references in one batch. Its arrays take about 100 bytes a cell."""
_MAX_REFITTED_MODELS = 4


class RefitCache:
    """The models that were fitted for other protocols. Concurrent callers share one fit."""

    def __init__(self) -> None:
        self._models: LRUCache[Hashable, Any] = LRUCache(_MAX_REFITTED_MODELS)
        self._lock = threading.Lock()

    def get_model(self, refit: Refit, get_references: Callable[[], References]) -> Any:
        with self._lock:
            if refit.key not in self._models:
                self._models[refit.key] = refit.fit(get_references())
            return self._models[refit.key]


_refits_by_build: WeakKeyDictionary[Build, RefitCache] = WeakKeyDictionary()


@dataclass(frozen=True)
class Scorer:
    """Scores samples with one method's `model`, under each element of `grid`. `evaluate` uses it too."""

    method: Method
    model: Any
    grid: Sequence[Options]
    reference_count: int
    get_references: Callable[[], References]
    """Called only for a refit."""
    refits: RefitCache

    @classmethod
    def from_build(cls, build: Build, name: str, grid: Sequence[Options], resources: Resources) -> Scorer:
        """Open the model, which stays readable if the build is deleted afterwards."""
        method, refits = get_method(name), _refits_by_build.setdefault(build, RefitCache())
        model, get_references = method.load(build, grid), partial(load_references, build, resources)
        return cls(method, model, grid, len(build.catalog.references), get_references, refits)

    def score_samples(self, samples: Sequence[Encoded], threads: int) -> Iterator[Sequence[Scores]]:
        """Yield the scores of each of `samples`, none of which needs its reads."""
        size = min(
            max(_BATCH_CELL_COUNT // self.reference_count, 16),
            256 if isinstance(samples, EncodedTable) else 32,
        )
        batches = (
            select_samples(samples, np.arange(x, min(x + size, len(samples))))
            for x in range(0, len(samples), size)
        )
        return chain.from_iterable(map_ordered(self._score_batch, batches, threads))

    def score_reads(
        self, sample: Sample, encoded: Encoded, consumer: FragmentConsumer | None, context: EncodingContext
    ) -> Sequence[Scores]:
        """Score one sample. `consumer` is the method's, after it has consumed the reads."""
        name, needs = self.method.name, self.method.needs
        if self.method.lacks_input(encoded) or ("reads" in needs and not sample.has_reads):
            raise GeoindexError(f"The {name} method needs reads, and {sample.paths[0]} holds none.")
        if "tree" in needs and not encoded.tree:
            raise GeoindexError(f"No usable reads in {sample.paths[0]}.")
        if refit := self.method.plan_refit(self.model, encoded):
            # The consumer belongs to the stored model, and a stream cannot be read again.
            can_rescan = consumer is not None and all(map(is_regular_file, sample.paths))
            model = self.refits.get_model(refit, self.get_references)
            if consumer := self.method.make_consumer(model, self.grid) if can_rescan else None:
                rescan_reads(sample, encoded, context, consumer)
        return self._score_with(refit, [encoded], [consumer])[0]

    def _score_batch(self, samples: Sequence[Encoded]) -> list[Sequence[Scores]]:
        if isinstance(samples, EncodedTable):
            return self._score_with(None, samples, [None] * len(samples))
        refits = [self.method.plan_refit(self.model, sample) for sample in samples]
        rows_by_key, results = defaultdict(list), dict[int, Sequence[Scores]]()
        for row, refit in enumerate(refits):
            rows_by_key[refit and refit.key].append(row)
        for rows in rows_by_key.values():
            scores = self._score_with(refits[rows[0]], [samples[row] for row in rows], [None] * len(rows))
            results.update(zip(rows, scores, strict=True))
        return [results[row] for row in range(len(samples))]

    def _score_with(
        self, refit: Refit | None, samples: Sequence[Encoded], consumers: Sequence[FragmentConsumer | None]
    ) -> list[Sequence[Scores]]:
        if refit is None:
            return self.method.score_batch(self.model, samples, self.grid, consumers)
        results = self.method.score_batch(
            self.refits.get_model(refit, self.get_references), samples, self.grid, consumers
        )
        return [
            [replace(scores, refit=refit.description) for scores in grid_scores] for grid_scores in results
        ]


def encode_for_scorers(
    sample: Sample,
    scorers: Sequence[Scorer],
    context: EncodingContext,
    extra_consumers: Sequence[FragmentConsumer] = (),
) -> tuple[Encoded, list[FragmentConsumer | None]]:
    """Encode `sample` in one pass that also serves each scorer's consumer. The index is not one of tables."""
    consumers = [x.method.make_consumer(x.model, x.grid) if sample.has_reads else None for x in scorers]
    depth = max(
        [0, *(level for x in scorers for level in x.method.get_tree_levels(context.settings, x.grid))]
    )
    encoded = load_or_encode_sample(sample, context, [*filter(None, consumers), *extra_consumers], depth)
    if encoded.kind == "table":
        raise GeoindexError(
            f"{sample.paths[0]} is an abundance table, but the index holds reads or sketches. "
            "The two cannot be compared."
        )
    return encoded, consumers


def rescan_reads(
    sample: Sample, encoded: Encoded, context: EncodingContext, consumer: FragmentConsumer
) -> None:
    """Give `consumer` the reads of `sample`. Raise GeoindexError unless they are those behind `encoded`."""
    prefix = f"The kmers method needs the reads of {sample.name} again, but"
    if not sample.lanes:
        raise GeoindexError(f"{prefix} an exported index has no paths to them.")
    if not sample.has_reads:
        raise GeoindexError(f"{prefix} it was given as {sample.paths[0]}.")
    for path in sample.paths:
        if not is_regular_file(path):
            raise GeoindexError(f"{prefix} {path} does not exist. If it has moved, list it to add-samples.")
    _, provenance = scan_reads(
        sample, replace(context, salvage=bool(encoded.provenance.salvaged)), [consumer]
    )
    if provenance.content_digest != encoded.provenance.content_digest:
        files = format_truncated_list([str(path) for path in sample.paths])
        raise GeoindexError(f"{prefix} they have changed since they were encoded: {files}.")


def group_by_content(catalog: Catalog) -> Callable[[Encoded], list[Sample]]:
    """Return a function that lists the references whose content is that of a sample."""
    references = defaultdict(list)
    for entry in catalog.entries[: len(catalog.references)]:
        references[entry.digest[:CONTENT_DIGEST_LENGTH]].append(entry.sample)
    return lambda encoded: references.get(encoded.provenance.content_digest[:CONTENT_DIGEST_LENGTH], [])


@dataclass(frozen=True)
class QueryParameters:
    method: str
    options: Options
    evidence: Path | None = None
    salvage: bool = False
    skip_bad: bool = False
    claim: str | None = None


type QueryResult = tuple[Answer, str]
"""An answer, and its evidence as FASTA text, which is empty unless it was requested."""


class QueryJob:
    """Answers samples. The constructor opens every file of `build` that a query needs.

    The evidence of a method that explains its answers is that explanation. The others use the class tables.
    """

    def __init__(self, build: Build, parameters: QueryParameters, resources: Resources) -> None:
        self.build, self._parameters, self._filters = build, parameters, build.filters
        method, options = parameters.method, parameters.options
        self._recorded_options, self._class_tables = options.to_dict(method), None
        if parameters.evidence and "explain" in self._recorded_options:
            options = replace(options, explain=True)
        elif parameters.evidence:
            self._class_tables = get_method("kmers").load(build, [options]).tables
        self._scorer = Scorer.from_build(build, method, [options], resources)
        self._space, self._find_identical = make_label_space(build.catalog), group_by_content(build.catalog)

    def find_claim(self, sample: Sample) -> decisions.Claim | None:
        """Return the claim of the sample's sheet row, or else that of the query."""
        value = sample.metadata.get("claim", "")
        if is_missing_value(value) and value not in self._space.labels:
            value = self._parameters.claim or ""
        return self._space.parse_claim(value) if value and self._parameters.method == "combined" else None

    def answer_tables(
        self, samples: Sequence[Sample], resources: Resources
    ) -> tuple[dict[str, QueryResult], dict[str, str]]:
        """Return results and failure messages by sample name, for an index of abundance tables."""
        table, samples, failures = load_table_samples(samples)
        results = {}
        for sample, encoded, (scores,) in zip(
            samples, table, self._scorer.score_samples(table, resources.threads), strict=True
        ):
            results[sample.name] = self._make_answer(sample, encoded, scores), ""
            if len(samples) > 1:
                resources.progress("Querying", len(results), len(samples))
        return results, failures

    def answer_sample(
        self, sample: Sample, resources: Resources, may_refit: bool = True
    ) -> QueryResult | Encoded:
        """Encode and answer `sample`. If it needs a refit and `may_refit` is False, return its encoding."""
        collectors = []
        if self._class_tables:
            from geoindex.methods.kmers.cometa import EvidenceCollector

            collectors.append(EvidenceCollector(self._class_tables))
        context = self._make_context(resources)
        encoded, (consumer,) = encode_for_scorers(sample, [self._scorer], context, collectors)
        if not may_refit and self._scorer.method.plan_refit(self._scorer.model, encoded):
            return replace(encoded, exact=None) if isinstance(encoded, EncodedSample) else encoded
        (scores,) = self._scorer.score_reads(sample, encoded, consumer, context)
        if not collectors:
            return self._make_result(sample, encoded, scores)
        fragments = collectors[0].get_fragments(int(scores.labels.order(1)[0]))
        records = [
            EvidenceRecord(fragment.ordinal + 1, fragment.margin, fragment.sequence) for fragment in fragments
        ]
        return self._make_result(sample, encoded, scores, records)

    def answer_encoded(self, sample: Sample, encoded: Encoded, resources: Resources) -> QueryResult:
        """Answer a sample for which `answer_sample` returned the encoding."""
        consumer = (
            self._scorer.method.make_consumer(self._scorer.model, self._scorer.grid)
            if sample.has_reads
            else None
        )
        (scores,) = self._scorer.score_reads(sample, encoded, consumer, self._make_context(resources))
        return self._make_result(sample, encoded, scores)

    def _make_context(self, resources: Resources) -> EncodingContext:
        return EncodingContext(
            self.build.catalog.settings, self._filters, resources, self._parameters.salvage
        )

    def _make_result(
        self, sample: Sample, encoded: Encoded, scores: Scores, records: Sequence[EvidenceRecord] = ()
    ) -> QueryResult:
        answer = self._make_answer(sample, encoded, scores)
        if self._parameters.evidence and not records:
            records = select_supporting_sequences(scores.explanation or ())
        return answer, format_evidence(sample.name, answer.ranking[0].label, records)

    @cached_property
    def _claim_error_rates(self) -> list[tuple[float, float]]:
        model, options = self._scorer.model, self._parameters.options
        if not (trials := model.known_trials):
            return []
        posterior = model.compute_trial_posterior(trials, options.unknown_prior)
        return decisions.measure_claim_errors(
            posterior, model.learners.labels[trials.references], self._space, options
        )

    def _make_answer(self, sample: Sample, encoded: Encoded, scores: Scores) -> Answer:
        options, space, references = self._parameters.options, self._space, self.build.catalog.references
        decision, claim = decisions.make_decision(scores, space, options), self.find_claim(sample)
        latitude, longitude, radius_km = decisions.get_location(scores, decision, references)
        notes = [scores.note, decision.note]
        if identical := self._find_identical(encoded):
            names = format_truncated_list(
                [f"{reference.name} ({reference.label})" for reference in identical]
            )
            notes.append(
                f"This sample is itself a reference in the index, identical to {names}, "
                "so its answer is no test of the index. Use evaluate for that."
            )
        nearest = scores.references.order(NEIGHBOUR_COUNT)
        neighbours = [
            Neighbour(references[index].name, str(references[index].label), similarity)
            for index, similarity in zip(
                nearest.tolist(), scores.references.values[nearest].tolist(), strict=True
            )
            if similarity > 0
        ]
        explanation = scores.explanation if options.explain else None
        return Answer(
            sample=sample.name,
            method=self._parameters.method,
            call=decision.call,
            reason=decision.reason,
            reason_code=decision.reason_code,
            summary=decision.summary,
            candidates=decision.candidates,
            claim=claim
            and decisions.judge_claim(claim, scores, decision, space, options, self._claim_error_rates),
            unknown_probability=scores.unknown_probability,
            ranking=decisions.rank_labels(scores, space.labels),
            levels=decision.levels,
            neighbours=neighbours,
            diagnostics=scores.diagnostics,
            latitude=latitude,
            longitude=longitude,
            radius_km=radius_km,
            sources=_list_sources(scores.sources, space.labels) if scores.sources else None,
            explanation=None if explanation is None else _list_features(explanation, encoded),
            note=" ".join(filter(None, notes)) or None,
            refit=scores.refit,
            true_label=sample.label,
            options=self._recorded_options,
            query_id=uuid.uuid4().hex[:16],
            time=get_utc_now(),
            build_id=self.build.build_id,
            version=VERSION,
            **summarize_fragment_counts(encoded, self._filters),
        )


def _list_sources(sources: SourceFractions, labels: Sequence[str]) -> list[SourceFraction]:
    """Return the labels by descending fraction, then the unknown source."""
    names = [*labels, None]
    order = [*np.argsort(-sources.fractions[:-1], kind="stable"), len(labels)]
    columns = sources.fractions, sources.low, sources.high
    return [SourceFraction(names[code], *(float(column[code]) for column in columns)) for code in order]


def _list_features(contributions: Sequence[FeatureContribution], encoded: Encoded) -> list[FeatureWeight]:
    names = encoded.feature_names
    name_by_hash = {} if names is None else dict(zip(encoded.sketch.hashes.tolist(), names, strict=True))
    return [
        FeatureWeight(
            name_by_hash.get(feature.hash, str(feature.hash)),
            feature.sequences[0].decode() if feature.sequences else None,
            feature.weight,
            feature.sample_abundance,
            feature.label_abundance,
            feature.runner_up_abundance,
        )
        for feature in contributions
    ]


def _record_answers(path: Path, answers: Sequence[Answer]) -> None:
    """Append to the tables queries, predictions and neighbours of the results database at `path`."""
    queries, predictions, neighbours = [], [], []
    for answer in answers:
        row, key = answer.to_dict(), {"query_id": answer.query_id, "sample": answer.sample}
        predictions += [
            {**key, "method": answer.method, "rank": rank, **entry}
            for rank, entry in enumerate(row.pop("ranking"), start=1)
        ]
        neighbours += [
            {**entry, **key, "rank": rank, "reference": entry["sample"]}
            for rank, entry in enumerate(row.pop("neighbours"), start=1)
        ]
        queries.append({**row, "options": json.dumps(answer.options)})
    record_results(path, {"queries": queries, "predictions": predictions, "neighbours": neighbours})


_get_worker_builds = lru_cache(maxsize=1)(BuildCache)


def _answer_on_worker(
    layout: IndexDirectory, parameters: QueryParameters, sample: Sample, resources: Resources
) -> QueryResult | Encoded:
    """A Dask worker keeps a build open between samples. The client makes the refits, each once."""
    job = _get_worker_builds(layout).open(lambda build: QueryJob(build, parameters, resources))
    return job.answer_sample(sample, resources, may_refit=False)


def _answer_files(
    job: QueryJob, samples: Sequence[Sample], parameters: QueryParameters, resources: Resources
) -> tuple[Mapping[str, QueryResult], dict[str, str]]:
    answer = (
        partial(_answer_on_worker, job.build.layout, parameters) if resources.scheduler else job.answer_sample
    )
    results: dict[str, Any]
    results, failures = run_jobs(answer, samples, resources, "Querying")
    if deferred := [sample for sample in samples if not isinstance(results.get(sample.name, ()), tuple)]:
        answered, more_failures = run_jobs(
            lambda sample, job_resources: job.answer_encoded(sample, results[sample.name], job_resources),
            deferred,
            replace(resources, scheduler=None),
            "Querying",
        )
        results = {name: result for name, result in (results | answered).items() if name not in more_failures}
        failures |= more_failures
    return results, failures


def query_samples(
    builds: BuildCache,
    selection: SampleSelection,
    parameters: QueryParameters,
    resources: Resources,
    results_path: Path,
) -> Answers:
    """Answer each sample, record the answers in `results_path`, and write the evidence file."""
    if parameters.claim is not None and parameters.method != "combined":
        raise UsageError("--claim needs the probabilities of --method combined.")
    job = builds.open(lambda build: QueryJob(build, parameters, resources))
    layout, catalog = builds.layout, job.build.catalog
    samples = selection.read_samples(catalog.label_column, catalog.features.values())
    for sample in samples:
        try:
            job.find_claim(sample)
        except GeoindexError as error:
            raise GeoindexError(f"{sample.name}: {error}") from None
    failures = {}
    if parameters.evidence:
        inputs = [results_path, layout.results, *selection.list_input_paths(samples)]
        check_output(parameters.evidence, inputs, layout.root, EVIDENCE_SIGNATURE)
        failures = {
            sample.name: f"--evidence needs reads, and {sample.paths[0]} holds none. "
            "--explain lists its features."
            for sample in samples
            if not sample.has_reads
        }
    results: Mapping[str, QueryResult] = {}
    if samples := [sample for sample in samples if sample.name not in failures]:
        with limit_blas_threads():
            is_table = catalog.kind == "table"
            results, more_failures = (
                job.answer_tables(samples, resources)
                if is_table
                else _answer_files(job, samples, parameters, resources)
            )
        failures |= more_failures
    answers = Answers(answer for answer, _ in results.values())
    if answers:
        _record_answers(results_path, answers)
    if parameters.evidence and answers:
        write_evidence(parameters.evidence, "".join(fasta for _, fasta in results.values()))
    if failures and parameters.skip_bad and answers:
        warn(str(SamplesFailed(failures, "They were skipped.")))
    else:
        selection.raise_failures(failures, answers)
    return answers
