"""Answering samples from the current build, and recording the answers."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

from geoindex.errors import GeoindexError, SamplesFailed, warn
from geoindex.methods.registry import Options, get_method
from geoindex.results import Answer, Answers
from geoindex.runtime.threads import limit_blas_threads
from geoindex.samples.sample import Sample
from geoindex.settings import Resources
from geoindex.store.build import Build, BuildCache
from geoindex.store.files import check_output
from geoindex.store.layout import IndexDirectory
from geoindex.workflows.answers import build_answer, record_answers
from geoindex.workflows.evidence import (
    EVIDENCE_SIGNATURE,
    EvidenceRecord,
    format_evidence,
    select_supporting_sequences,
    write_evidence,
)
from geoindex.workflows.jobs import run_jobs
from geoindex.workflows.labelling import Labelling
from geoindex.workflows.sample_selection import SampleSelection
from geoindex.workflows.scoring import SampleScorer


@dataclass(frozen=True)
class QueryParameters:
    method: str
    options: Options
    evidence: Path | None = None
    salvage: bool = False
    skip_bad: bool = False


class QueryJob:
    """Answers one sample per call. The constructor opens every file of `build` that the calls need.

    The evidence of a method that explains its answers is that explanation. The others use the class tables.
    """

    def __init__(self, build: Build, parameters: QueryParameters) -> None:
        self.build, self._parameters = build, parameters
        method, options = parameters.method, parameters.options
        self._labelling = Labelling(build, Resources(1))
        self._class_tables = None
        if parameters.evidence and "explain" in options.to_dict(method):
            options = replace(options, explain=True)
        elif parameters.evidence:
            self._class_tables = get_method("kmers").load(build, [options])
        self._scorer = SampleScorer(self._labelling, {method: [options]})

    def __call__(self, sample: Sample, resources: Resources) -> tuple[Answer, str]:
        """Return the answer, and its evidence as FASTA text, which is empty unless it was requested."""
        parameters, collectors = self._parameters, []
        if parameters.evidence and not sample.has_reads:
            raise GeoindexError(
                f"--evidence needs reads, and {sample.paths[0]} holds none. --explain lists its features."
            )
        if self._class_tables:
            from geoindex.methods.kmers.evidence import EvidenceCollector

            collectors.append(EvidenceCollector(self._class_tables))
        encoded, scores_by_method = self._scorer.score_sample(
            sample, resources, parameters.salvage, collectors
        )
        (scores,) = scores_by_method[parameters.method]
        answer = build_answer(self._labelling, parameters.method, parameters.options, sample, encoded, scores)
        if collectors:
            fragments = collectors[0].get_fragments(int(scores.labels.order()[0]))
            records = [EvidenceRecord(each.ordinal + 1, each.margin, each.sequence) for each in fragments]
        else:
            records = select_supporting_sequences(scores.explanation or ()) if parameters.evidence else []
        return answer, format_evidence(sample.name, answer.ranking[0].label, records)


def _open_job(builds: BuildCache, parameters: QueryParameters) -> QueryJob:
    return builds.open(lambda build: QueryJob(build, parameters))


_get_worker_builds = lru_cache(maxsize=1)(BuildCache)


def _query_on_worker(
    layout: IndexDirectory, parameters: QueryParameters, sample: Sample, resources: Resources
) -> tuple[Answer, str]:
    """A Dask worker keeps a build open between samples, and opens the next if that one is replaced."""
    return _open_job(_get_worker_builds(layout), parameters)(sample, resources)


def query_samples(
    builds: BuildCache,
    selection: SampleSelection,
    parameters: QueryParameters,
    resources: Resources,
    results_path: Path,
) -> Answers:
    """Answer each sample, record the answers in `results_path`, and write the evidence file."""
    layout, local_job = builds.layout, _open_job(builds, parameters)
    job = partial(_query_on_worker, layout, parameters) if resources.scheduler else local_job
    catalog = local_job.build.catalog
    samples = selection.read_samples(catalog.label_column, catalog.features.values())
    if parameters.evidence:
        inputs = [results_path, layout.results, *selection.list_input_paths(samples)]
        check_output(parameters.evidence, inputs, layout.root, EVIDENCE_SIGNATURE)
    with limit_blas_threads():
        results, failures = run_jobs(job, samples, resources, "Querying")
    answers = Answers(answer for answer, _ in results.values())
    if answers:
        record_answers(results_path, answers)
    if parameters.evidence and answers:
        write_evidence(parameters.evidence, "".join(fasta for _, fasta in results.values()))
    if failures and parameters.skip_bad and answers:
        warn(str(SamplesFailed(failures, "They were skipped.")))
    else:
        selection.raise_failures(failures, answers)
    return answers
