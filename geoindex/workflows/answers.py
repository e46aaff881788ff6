"""Turning a sample's scores into an `Answer`, and answers into rows of the results database."""

import json
import uuid
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from geoindex.encode.sample import EncodedSample
from geoindex.methods.calls import get_location, make_decision, rank_labels
from geoindex.methods.registry import Options
from geoindex.methods.scores import FeatureContribution, Scores, SourceFractions
from geoindex.results import Answer, AnswerDiagnostics, FeatureWeight, Neighbour, SourceFraction
from geoindex.runtime.formatting import format_truncated_list
from geoindex.runtime.version import VERSION
from geoindex.samples.sample import Sample
from geoindex.store.catalog import CONTENT_DIGEST_LENGTH, Catalog
from geoindex.store.database import get_utc_now
from geoindex.store.results import record_results
from geoindex.store.samples import StoredSample
from geoindex.workflows.encode import summarize_fragment_counts
from geoindex.workflows.labelling import Labelling

NEIGHBOUR_COUNT = 10


def find_identical_references(catalog: Catalog, encoded: EncodedSample | StoredSample) -> list[Sample]:
    """Return the references whose content is that of `encoded`."""
    prefix = encoded.provenance.content_digest[:CONTENT_DIGEST_LENGTH]
    return [
        entry.sample
        for entry in catalog.entries
        if entry.digest.startswith(prefix) and not entry.sample.control
    ]


def _list_neighbours(scores: Scores, references: Sequence[Sample]) -> list[Neighbour]:
    similarities = scores.references.values
    return [
        Neighbour(references[index].name, str(references[index].label), float(similarities[index]))
        for index in scores.references.order()[:NEIGHBOUR_COUNT]
        if similarities[index] > 0
    ]


def _list_sources(sources: SourceFractions, labels: Sequence[str]) -> list[SourceFraction]:
    """Return the labels by descending fraction, then the unknown source."""
    names = [*labels, None]
    order = [*np.argsort(-sources.fractions[:-1], kind="stable"), len(labels)]
    columns = sources.fractions, sources.low, sources.high
    return [SourceFraction(names[code], *(float(column[code]) for column in columns)) for code in order]


def _list_features(
    contributions: Sequence[FeatureContribution], encoded: EncodedSample | StoredSample
) -> list[FeatureWeight]:
    names = encoded.feature_names
    name_by_hash = {} if names is None else dict(zip(encoded.sketch.hashes.tolist(), names, strict=True))
    return [
        FeatureWeight(
            name_by_hash.get(each.hash, str(each.hash)),
            each.sequences[0].decode() if each.sequences else None,
            float(each.weight),
            float(each.sample_abundance),
            float(each.label_abundance),
            float(each.runner_up_abundance),
        )
        for each in contributions
    ]


def _make_note(catalog: Catalog, encoded: EncodedSample | StoredSample, scores: Scores) -> str | None:
    notes = [scores.note] if scores.note else []
    if identical := find_identical_references(catalog, encoded):
        names = format_truncated_list([f"{each.name} ({each.label})" for each in identical])
        notes.append(
            f"This sample is itself a reference in the index, identical to {names}, "
            "so its answer is no test of the index. Use evaluate for that."
        )
    return " ".join(notes) or None


def build_answer(
    labelling: Labelling,
    method: str,
    options: Options,
    sample: Sample,
    encoded: EncodedSample | StoredSample,
    scores: Scores,
) -> Answer:
    """`options` are those that the user chose, and decide which optional fields the answer has."""
    build, diagnostics = labelling.build, scores.diagnostics
    catalog, decision = build.catalog, make_decision(scores, labelling.space, options.confidence)
    latitude, longitude, radius_km = get_location(scores, catalog.references, decision.call)
    sources = scores.sources if options.sources else None
    explanation = scores.explanation if options.explain else None
    return Answer(
        sample=sample.name,
        method=method,
        call=decision.call,
        reason=decision.reason,
        reason_code=decision.reason_code,
        summary=decision.summary,
        unknown_probability=scores.unknown_probability,
        ranking=rank_labels(scores, catalog.labels),
        levels=decision.levels,
        neighbours=_list_neighbours(scores, catalog.references),
        diagnostics=None
        if diagnostics is None
        else AnswerDiagnostics(
            diagnostics.nearest_similarity, diagnostics.containment, diagnostics.typicality
        ),
        latitude=latitude,
        longitude=longitude,
        radius_km=radius_km,
        sources=None if sources is None else _list_sources(sources, catalog.labels),
        explanation=None if explanation is None else _list_features(explanation, encoded),
        note=_make_note(catalog, encoded, scores),
        true_label=sample.label,
        options=options.to_dict(method),
        query_id=uuid.uuid4().hex[:16],
        time=get_utc_now(),
        build_id=build.build_id,
        version=VERSION,
        **summarize_fragment_counts(encoded, build.filters),
    )


def record_answers(path: Path, answers: Sequence[Answer]) -> None:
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
