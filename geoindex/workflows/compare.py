"""Comparing samples with each other, grouping them, and answering for each group."""

from __future__ import annotations  # `inspect.signature` must not evaluate the typing-only imports

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np

from geoindex.encode.scan import EncodingContext
from geoindex.errors import SamplesFailed
from geoindex.evaluation.clustering import group_samples
from geoindex.evaluation.similarity import scale_rows_to_maximum
from geoindex.methods.calls import make_decision, rank_labels
from geoindex.methods.references import References
from geoindex.methods.registry import Options
from geoindex.methods.scores import Ranked, Scores
from geoindex.results import LabelScore, LevelCall
from geoindex.runtime.arrays import Floats
from geoindex.runtime.table import Table
from geoindex.runtime.threads import limit_blas_threads, map_ordered
from geoindex.samples.sample import Sample
from geoindex.samples.sheets import SheetSource, read_sheet
from geoindex.settings import SIMILARITIES, Resources, check_choice, check_range
from geoindex.store.build import Build, BuildCache
from geoindex.workflows.build.sample_cache import SampleCache
from geoindex.workflows.jobs import run_jobs
from geoindex.workflows.labelling import Labelling
from geoindex.workflows.scoring import SampleScorer
from geoindex.workflows.similarity import compute_similarity

if TYPE_CHECKING:
    import pandas

_POOLED_RANK_COUNT = 5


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

    def table(self) -> Table:
        """Return a row per sample, with its group's answer and its `similarity` to each sample by name."""
        names = [sample.name for sample in self.samples]
        group_of = {name: group for group in self.groups for name in group.samples}
        return Table(
            {
                "sample": sample.name,
                "label": sample.label,
                "group": (group := group_of[sample.name]).number,
                "call": group.call,
                "reason": group.reason,
                "reason_code": group.reason_code,
                "summary": group.summary,
                "unknown_probability": group.unknown_probability,
                "ranking": [each.to_dict() for each in group.ranking],
                "levels": [each.to_dict() for each in group.levels],
                "similarity": dict(zip(names, row, strict=True)),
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

    If at least half of the members have a `no_call_reason`, the result has the most common one.
    """
    reasons = Counter(each.no_call_reason for each in members if each.no_call_reason)
    reason = reasons.most_common(1)[0][0] if 2 * reasons.total() >= len(members) else None
    detail = next((each.no_call_detail for each in members if each.no_call_reason is reason), None)
    pooled = Scores(
        Ranked(np.mean([each.labels.values for each in members], axis=0)),
        members[0].references,
        no_call_reason=reason,
        no_call_detail=detail,
    )
    calibrated = [each for each in members if each.probabilities is not None]
    if not calibrated:
        return pooled
    probabilities = np.array([each.probabilities for each in calibrated]).mean(axis=0)
    levels = zip(*(each.level_probabilities for each in calibrated if each.level_probabilities), strict=True)
    return replace(
        pooled,
        labels=Ranked(probabilities),
        probabilities=probabilities,
        unknown_probability=float(np.mean([each.unknown_probability or 0 for each in calibrated])),
        level_probabilities=[np.sum(level, axis=0) / len(calibrated) for level in levels],
    )


@dataclass(frozen=True)
class ComparisonJob:
    build: Build
    config: ComparisonConfig
    resources: Resources

    @cached_property
    def _labelling(self) -> Labelling:
        return Labelling(self.build, self.resources)

    def compare_references(self) -> Comparison:
        self.build.check_has_references()
        return self._compare(self.build.catalog.references, self._labelling.references, ())

    def compare_sheet(self, sheet: SheetSource) -> Comparison:
        catalog = self.build.catalog
        scorer = SampleScorer(self._labelling, {"combined": [self.config.options]})
        samples = read_sheet(sheet, labelled=False, label_column=catalog.label_column)
        samples = [sample for sample in samples if not sample.control]
        with TemporaryDirectory(dir=self.resources.scratch) as directory:
            cache = SampleCache(Path(directory), catalog.settings, self.build.filter_paths)
            stored, failures = run_jobs(cache, samples, replace(self.resources, scheduler=None), "Encoding")
            if failures or not stored:
                raise SamplesFailed(failures, "Nothing was compared.")
            samples.sort(key=lambda sample: (stored[sample.name].provenance.content_digest, sample.name))
            files, codes = [stored[sample.name] for sample in samples], np.arange(len(samples))
            encoded = References(files, codes, codes, (), catalog.settings, self.resources)

            context = EncodingContext(catalog.settings, self.build.filters, self.resources)

            def score_sample(sample: Sample) -> Scores:
                return scorer.score_encoded("combined", sample, stored[sample.name], context)[0]

            scores = map_ordered(score_sample, samples, self.resources.threads)
            return self._compare(samples, encoded, list(scores))

    def _compare(
        self, samples: Sequence[Sample], encoded: References, scores: Sequence[Scores]
    ) -> Comparison:
        config = self.config
        matrix = compute_similarity(self.build, config.by, samples, encoded, config.options)
        codes, order = group_samples(matrix, config.group_count)
        groups = []
        for code in range(codes.max() + 1):
            members = order[codes[order] == code]
            group = Group(code + 1, [samples[i].name for i in members])
            groups.append(self._add_pooled_answer(group, [scores[i] for i in members]) if scores else group)
        matrix = scale_rows_to_maximum(matrix) if config.normalise else matrix
        return Comparison([samples[i] for i in order], matrix[np.ix_(order, order)], groups)

    def _add_pooled_answer(self, group: Group, members: Sequence[Scores]) -> Group:
        pooled, space = pool_scores(members), self._labelling.space
        decision = make_decision(pooled, space, self.config.options.confidence)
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
