"""Scoring a sample against a build, for queries, evaluations and comparisons."""

import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from geoindex.encode.sample import EncodedSample
from geoindex.encode.scan import EncodingContext, FragmentConsumer
from geoindex.encode.tables import describe_feature_mismatch
from geoindex.errors import GeoindexError
from geoindex.methods.interface import Model, Query, Refit
from geoindex.methods.registry import Options, get_method
from geoindex.methods.scores import NoCallReason, Scores
from geoindex.samples.paths import is_stream_path
from geoindex.samples.sample import Sample
from geoindex.settings import Resources
from geoindex.store.catalog import Catalog
from geoindex.store.files import is_regular_file
from geoindex.store.samples import StoredSample
from geoindex.workflows.encode import load_or_encode_sample
from geoindex.workflows.labelling import Labelling
from geoindex.workflows.rescan import rescan_reads

type OptionGridByMethod = Mapping[str, Sequence[Options]]

_MAX_REFITTED_MODELS = 4


def _check_kind(catalog: Catalog, sample: Sample, is_table: bool) -> None:
    if is_table != (catalog.kind == "table"):
        hint = " A table must be a regular file." if is_stream_path(sample.paths[0]) else ""
        found, expected = (
            ("an abundance table", "reads or sketches") if is_table else ("not a table", "abundance tables")
        )
        raise GeoindexError(
            f"{sample.paths[0]} is {found}, but the index holds {expected}. The two cannot be compared.{hint}"
        )


def _find_feature_mismatch(catalog: Catalog, encoded: EncodedSample | StoredSample) -> str | None:
    """Return a message if `encoded` is a table's sample whose features the index hardly knows."""
    if encoded.kind != "table":
        return None
    is_known = np.array([each in catalog.features for each in encoded.sketch.hashes.tolist()], bool)
    return describe_feature_mismatch(encoded, is_known, list(islice(catalog.features.values(), 2)))


def _withhold_call(scores: Scores, mismatch: str, unknown_prior: float) -> Scores:
    """A sample that cannot be compared says nothing about the labels, so it keeps the prior."""
    scores = replace(scores, no_call_reason=NoCallReason.PROTOCOL_MISMATCH, no_call_detail=mismatch)
    if scores.probabilities is None:
        return scores
    label_count = len(scores.probabilities)
    return replace(
        scores,
        probabilities=np.full(label_count, (1 - unknown_prior) / label_count),
        unknown_probability=unknown_prior,
        log10_likelihood_ratios=np.zeros(label_count),
        level_probabilities=(),
    )


class SampleScorer:
    """Scores samples with several methods and option grids, in one pass over each sample's reads."""

    def __init__(self, labelling: Labelling, grids: OptionGridByMethod) -> None:
        """Open the models and filters, which stay readable if the build is deleted afterwards."""
        self._labelling, self._grids = labelling, grids
        self._catalog, self._filters = labelling.build.catalog, labelling.build.filters
        self._methods = {name: get_method(name) for name in grids}
        self._models = {name: labelling.load_model(name, grid) for name, grid in grids.items()}
        self._refitted_models: dict[tuple[str, Hashable], Model] = {}
        self._refit_lock = threading.Lock()

    def score_sample(
        self,
        sample: Sample,
        resources: Resources,
        salvage: bool = False,
        extra_consumers: Sequence[FragmentConsumer] = (),
    ) -> tuple[EncodedSample | StoredSample, dict[str, list[Scores]]]:
        """Return the encoded sample and, for each method, its scores under each entry of the grid."""
        settings, consumers, depth = self._catalog.settings, {}, 0
        if sample.has_reads:
            _check_kind(self._catalog, sample, is_table=False)
            for name, method in self._methods.items():
                consumers[name] = method.make_consumer(self._models[name], self._grids[name])
                depth = max([depth, *method.get_tree_levels(settings, self._grids[name])])
        context = EncodingContext(settings, self._filters, resources, salvage)
        encoded = load_or_encode_sample(
            sample, context, [*filter(None, consumers.values()), *extra_consumers], depth
        )
        return encoded, {
            name: self.score_encoded(name, sample, encoded, context, consumers.get(name))
            for name in self._methods
        }

    def score_encoded(
        self,
        name: str,
        sample: Sample,
        encoded: EncodedSample | StoredSample,
        context: EncodingContext,
        consumer: FragmentConsumer | None = None,
    ) -> list[Scores]:
        """Score with the method `name`. `consumer` is that method's, after it has consumed the reads."""
        method, model, grid = self._methods[name], self._models[name], self._grids[name]
        _check_kind(self._catalog, sample, encoded.kind == "table")
        if method.lacks_input(encoded) or ("reads" in method.needs and not sample.has_reads):
            raise GeoindexError(f"The {name} method needs reads, and {sample.paths[0]} holds none.")
        if "tree" in method.needs and not encoded.tree:
            raise GeoindexError(f"No usable reads in {sample.paths[0]}.")
        if refit := method.plan_refit(model, encoded):
            model = self._get_refitted_model(name, refit, context.resources)
            # The consumer belongs to the stored model, and a stream cannot be read again.
            can_rescan = consumer is not None and all(map(is_regular_file, sample.paths))
            if consumer := method.make_consumer(model, grid) if can_rescan else None:
                rescan_reads(sample, encoded, context, consumer)
        scores = method.score(model, Query(encoded, consumer), grid)
        if mismatch := _find_feature_mismatch(self._catalog, encoded):
            return [
                _withhold_call(each, mismatch, options.unknown_prior)
                for each, options in zip(scores, grid, strict=True)
            ]
        return scores

    def _get_refitted_model(self, name: str, refit: Refit, resources: Resources) -> Model:
        models, key = self._refitted_models, (name, refit.key)
        with self._refit_lock:
            if key not in models:
                if len(models) == _MAX_REFITTED_MODELS:
                    del models[next(iter(models))]
                references = replace(self._labelling.references, resources=resources)
                models[key] = Model.from_fit(refit.fit(references), references.settings)
            return models[key]
