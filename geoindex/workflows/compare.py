"""Comparing samples with each other, grouping them, and answering for each group."""

from __future__ import annotations  # `inspect.signature` must not evaluate the typing-only imports

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np

from geoindex.encode.sample import Encoded
from geoindex.encode.scan import EncodingContext
from geoindex.errors import GeoindexError, SamplesFailed
from geoindex.evaluation.clustering import group_samples
from geoindex.evaluation.similarity import (
    compare_signatures,
    compare_sketches,
    fit_sample_tables,
    scale_rows_to_maximum,
)
from geoindex.methods.combined.decision import Decision, LabelSpace, make_decision, rank_labels
from geoindex.methods.kmers.cometa import Matcher
from geoindex.methods.references import References, select_samples
from geoindex.methods.registry import Options
from geoindex.methods.scores import Checks, Ranked, Scores
from geoindex.results import LabelScore, LevelCall
from geoindex.runtime.arrays import Floats
from geoindex.runtime.formatting import format_truncated_list
from geoindex.runtime.table import Table
from geoindex.runtime.threads import limit_blas_threads, map_ordered
from geoindex.samples.sample import Sample
from geoindex.samples.sheets import SheetSource, read_sheet
from geoindex.settings import SIMILARITIES, Resources, check_choice, check_range
from geoindex.store.build import Build, BuildCache
from geoindex.workflows.build.sample_cache import SampleCache
from geoindex.workflows.encode import load_table_samples
from geoindex.workflows.jobs import run_jobs
from geoindex.workflows.query import Scorer, rescan_reads
from geoindex.workflows.references import load_references, make_label_space

if TYPE_CHECKING:
    import pandas

_POOLED_RANK_COUNT = 5
_TABLE_MISMATCH = (
    "It is an abundance table, but the index holds reads or sketches. The two cannot be compared."
)


@dataclass(frozen=True)
class Group:
    """Samples that seem to share an origin. A group of unknown samples has one pooled answer."""

    number: int
    samples: Sequence[str]
    call: str | None = None
    reason: str | None = None
    ranking: Sequence[LabelScore] = ()
    reason_code: str | None = None
    unknown_probability: float | None = None
    levels: Sequence[LevelCall] = ()
    summary: str | None = None


@dataclass(frozen=True)
class Comparison:
    """Similar samples are adjacent, in `samples` and in the rows and columns of `similarity`."""

    samples: Sequence[Sample]
    similarity: Floats
    groups: Sequence[Group]
    own_answers: Mapping[str, Group] = field(default_factory=dict)
    """By name, the answer of each sample of a sheet, as a group of one."""

    def table(self) -> Table:
        """Return a row per sample: its own answer, its `similarity` to each sample, and its group's call."""
        names = [sample.name for sample in self.samples]
        group_by_name = {name: group for group in self.groups for name in group.samples}
        return Table(
            {
                "sample": sample.name,
                "label": sample.label,
                "group": (group := group_by_name[sample.name]).number,
                "call": (answer := self.own_answers.get(sample.name, group)).call,
                "reason": answer.reason,
                "reason_code": answer.reason_code,
                "summary": answer.summary,
                "unknown_probability": answer.unknown_probability,
                "ranking": [entry.to_dict() for entry in answer.ranking],
                "levels": [level.to_dict() for level in answer.levels],
                "similarity": dict(zip(names, row, strict=True)),
                "group_call": group.call,
                "group_summary": group.summary,
            }
            for sample, row in zip(self.samples, self.similarity.tolist(), strict=True)
        )

    def to_pandas(self) -> pandas.DataFrame:
        """Return the similarity matrix, with sample names as index and columns."""
        import pandas

        names = [sample.name for sample in self.samples]
        return pandas.DataFrame(self.similarity, index=names, columns=names)


@dataclass(frozen=True)
class ComparisonConfig:
    by: str
    options: Options
    normalise: bool
    group_count: int | None

    def __post_init__(self) -> None:
        check_choice("by", self.by, SIMILARITIES)
        check_range("groups", self.group_count, 1)


def pool_scores(members: Sequence[Scores]) -> Scores:
    """Average the members' probabilities. A product would treat samples of one origin as independent.

    A check holds for the result if it does for at least half of the members.
    """
    columns = zip(*(astuple(scores.checks) for scores in members), strict=True)
    checks = Checks(*(sorted(column, key=bool)[len(members) // 2] for column in columns))
    posteriors = [scores.posterior for scores in members if scores.posterior]
    if not posteriors:
        values = np.array([scores.labels.values for scores in members], float).mean(axis=0)
        return Scores(Ranked(values), members[0].references, checks)
    posterior = replace(
        posteriors[0],
        levels=[
            np.mean(level, axis=0) for level in zip(*(member.levels for member in posteriors), strict=True)
        ],
        unknown=np.mean([member.unknown for member in posteriors], axis=0),
        candidate_thresholds=np.array([member.candidate_thresholds for member in posteriors]).min(axis=0),
    )
    return Scores(Ranked(posterior.levels[0]), members[0].references, checks, posterior=posterior)


def _compare_kmers(build: Build, samples: Sequence[Sample], encoded: References, options: Options) -> Floats:
    """Return the fraction of the row's fragments that match the column's k-mers."""
    tables = fit_sample_tables(encoded)
    context = EncodingContext(encoded.settings, build.filters, encoded.resources.divide_among(len(samples)))

    def compute_row(index: int) -> Floats:
        matcher = Matcher(tables, [replace(options, sum="simple")])
        rescan_reads(samples[index], encoded.samples[index], context, matcher)
        return matcher.compute_scores()[0]

    return np.array(list(map_ordered(compute_row, range(len(samples)), encoded.resources.threads)))


def _compute_similarity(
    build: Build, by: str, samples: Sequence[Sample], encoded: References, options: Options
) -> Floats:
    """Return the (n_samples, n_samples) matrix by "sketch", "signature" or "cometa"."""
    if by == "sketch":
        return compare_sketches(encoded, options)
    pairs = zip(samples, encoded.samples, strict=True)
    if names := [sample.name for sample, file in pairs if not file.fragment_counts]:
        raise GeoindexError(
            f"Comparing by {by} needs reads, which these lack: {format_truncated_list(names)}."
        )
    if by == "signature":
        return compare_signatures(encoded, options)
    return _compare_kmers(build, samples, encoded, options)


@dataclass(frozen=True)
class ComparisonJob:
    build: Build
    config: ComparisonConfig
    resources: Resources

    @cached_property
    def _space(self) -> LabelSpace:
        return make_label_space(self.build.catalog)

    def compare_references(self) -> Comparison:
        self.build.check_has_references()
        return self._compare(self.build.catalog.references, load_references(self.build, self.resources), ())

    def compare_sheet(self, sheet: SheetSource) -> Comparison:
        catalog = self.build.catalog
        scorer = Scorer.from_build(self.build, "combined", [self.config.options], self.resources)
        samples = read_sheet(sheet, labelled=False, label_column=catalog.label_column)
        samples = [sample for sample in samples if not sample.control]
        with TemporaryDirectory(dir=self.resources.scratch) as directory:
            if catalog.kind == "table":
                table, samples, failures = load_table_samples(samples)
                stored: Sequence[Encoded] = table
            else:
                cache = SampleCache(Path(directory), catalog.settings, self.build.filter_paths)
                files, failures = run_jobs(
                    cache, samples, replace(self.resources, scheduler=None), "Encoding"
                )
                stored = list(files.values())
                failures |= {name: _TABLE_MISMATCH for name, file in files.items() if file.kind == "table"}
            if failures or not len(stored):
                raise SamplesFailed(failures, "Nothing was compared.")
            keys = [
                (file.provenance.content_digest, sample.name)
                for file, sample in zip(stored, samples, strict=True)
            ]
            order, codes = np.array(sorted(range(len(keys)), key=keys.__getitem__)), np.arange(len(keys))
            encoded = References(
                select_samples(stored, order), codes, codes, (), catalog.settings, self.resources
            )
            scores = [scores for (scores,) in scorer.score_samples(encoded.samples, self.resources.threads)]
            return self._compare([samples[index] for index in order], encoded, scores)

    def _compare(
        self, samples: Sequence[Sample], encoded: References, scores: Sequence[Scores]
    ) -> Comparison:
        config = self.config
        matrix = _compute_similarity(self.build, config.by, samples, encoded, config.options)
        codes, order = group_samples(matrix, config.group_count)
        groups, own_answers = [], {}
        for sample, code, sample_scores in zip(samples, codes.tolist(), scores, strict=False):
            own_answers[sample.name] = self._add_pooled_answer(
                Group(code + 1, [sample.name]), [sample_scores]
            )
        for code in range(codes.max() + 1):
            members = order[codes[order] == code]
            group = Group(code + 1, [samples[i].name for i in members])
            groups.append(self._add_pooled_answer(group, [scores[i] for i in members]) if scores else group)
        matrix = scale_rows_to_maximum(matrix) if config.normalise else matrix
        return Comparison([samples[i] for i in order], matrix[np.ix_(order, order)], groups, own_answers)

    def _add_pooled_answer(self, group: Group, members: Sequence[Scores]) -> Group:
        """Return `group` with the decision on its pooled scores, or no call if the members' calls differ."""
        space, options = self._space, self.config.options
        pooled = pool_scores(members)
        decision = make_decision(pooled, space, options)
        calls = sorted(filter(None, {make_decision(scores, space, options).call for scores in members}))
        if len(calls) > 1:
            reason = f"Its samples have different calls: {format_truncated_list(calls)}. Try more --groups."
            levels = [replace(level, call=None) for level in decision.levels]
            decision = Decision(None, "ambiguous", reason, None, levels, "no call")
        return replace(
            group,
            call=decision.call,
            reason=decision.reason,
            reason_code=decision.reason_code,
            summary=decision.summary,
            levels=decision.levels,
            unknown_probability=pooled.unknown_probability,
            ranking=rank_labels(pooled, space.labels, _POOLED_RANK_COUNT),
        )


def compare_samples(
    builds: BuildCache, sheet: SheetSource | None, config: ComparisonConfig, resources: Resources
) -> Comparison:
    """Compare the samples of `sheet`, or the references if it is None."""

    def compare_in_build(build: Build) -> Comparison:
        job = ComparisonJob(build, config, resources)
        return job.compare_references() if sheet is None else job.compare_sheet(sheet)

    with limit_blas_threads():
        return builds.open(compare_in_build)
