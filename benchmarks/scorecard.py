"""Score the combined method on labelled collections, or with --ablation, variants of its parameters.

Each label, and then each collection, weighs the same. Variants that change only the calibration, or drop a
base learner, share the trials of one fit.
"""

import argparse
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import fields, replace
from functools import partial
from itertools import compress
from unittest.mock import patch

import numpy as np
from harness import THREADS, print_header, print_row
from labelled_collections import Collection, Split, add_collection_arguments, load_collection, read_manifest

from geoindex import Options
from geoindex.methods.combined import method
from geoindex.methods.combined.calibration import fit_calibrator
from geoindex.methods.combined.decision import VETOES, select_candidates
from geoindex.methods.combined.learners import Evidence
from geoindex.methods.combined.parameters import Parameters
from geoindex.methods.references import select_samples
from geoindex.runtime.threads import limit_blas_threads

COLUMNS = (
    *("Top label", "Correct calls", "Wrong calls", "Unknown calls", "Brier", "Rejected", "Coverage"),
    *("False claims excluded", "False claims supported", "Mixture"),
)
CALIBRATION_ALTERNATIVES = {
    "stacking_holdout_weights": (0.0, 1.0, 0.0),
    "holdout_weights": (0.0, 1.0, 0.0),
    "ridge_score_scale": 100.0,
    "min_ridge_weight": 1e-6,
    "stacking_penalty": 0.0,
    "sharpness_penalty": 1.0,
    "temperature_penalty": 1e6,
    "label_smoothing": 1.0,
    "open_set_penalty": 0.01,
    "shift_probability": 0.0,
    "near_source_weight": 0.0,
    "near_source_separation": 1e9,
    "observed_error_weight": 1.0,
    "scarcity_margin": 0.0,
    "max_exclusion_ratio": 1e9,
    "widening_rate": 0.0,
}
FIT_ALTERNATIVES = {
    "max_profile_hashes": 4_000,
    "max_depth_ratio": 1e9,
    "first_occurrence_weight": 1.0,
    "coabundance_group_count": 100,
    "replicate_distance_ratio": 0.0,
    "min_batch_effect": 2.0,
    "ridge_penalty": 0.2,
}
"""A value that turns each constant off or, where there is none, moves it far."""
DEFAULTS, OPTIONS = Parameters(), Options()


def iterate_calibration_variants() -> Iterator[tuple[str, Parameters, str | None]]:
    """Yield a name, parameters, and any base learner to drop besides the regressions."""
    for regression in DEFAULTS.regressions:
        others = tuple(other for other in DEFAULTS.regressions if other != regression)
        yield f"Without the `{regression.distance}` regression", replace(DEFAULTS, regressions=others), None
    for name in ("mean_similarities", "votes"):
        yield f"Without `{name}`", DEFAULTS, name
    for name in DEFAULTS.open_set_features:
        others = tuple(other for other in DEFAULTS.open_set_features if other != name)
        yield f"Without `{name}`", replace(DEFAULTS, open_set_features=others), None
    for name, parameters in iterate_alternatives(CALIBRATION_ALTERNATIVES):
        yield name, parameters, None


def iterate_alternatives(alternatives: dict) -> Iterator[tuple[str, Parameters]]:
    for field in (field for field in fields(DEFAULTS) if field.name in alternatives):
        value = alternatives[field.name]
        yield f"`{field.name}` {field.default} → {value}", replace(DEFAULTS, **{field.name: value})


def drop_learners(evidence: Evidence, is_kept: list[bool], learner: str | None) -> Evidence:
    """`is_kept` has an element for each regression."""
    evidence = evidence._replace(ridge_scores=evidence.ridge_scores[:, :, is_kept])
    return evidence._replace(**{learner: getattr(evidence, learner) * np.nan}) if learner else evidence


def score_split(collection: Collection, split: Split, fitted: Parameters, variants: list) -> list[np.ndarray]:
    """Return for each of `variants` a row for each query: whether it is known, its label, and COLUMNS."""
    with patch.object(method, "fit_calibrator", wraps=fit_calibrator) as spy:
        model = method.Combined(fitted).fit(split.references)
    batches = np.array_split(split.queries, len(split.queries) // 128 + 1)
    scorers = [method.BatchScorer(model, select_samples(collection.references.samples, x)) for x in batches]
    checks = [scores.checks for scorer in scorers for scores in scorer.score(OPTIONS, [None] * 128)]
    evidence = Evidence.concatenate([scorer._evidence for scorer in scorers])
    depths, (trials, *arguments, _) = (
        np.concatenate([scorer._depths for scorer in scorers]),
        spy.call_args.args,
    )
    labels, rows, results = split.labels, np.arange(len(split.labels)), []
    for parameters, learner in variants:
        is_kept = [regression in parameters.regressions for regression in model.parameters.regressions]
        parameters = replace(parameters, regressions=tuple(compress(model.parameters.regressions, is_kept)))
        kept_trials = replace(trials, evidence=drop_learners(trials.evidence, is_kept, learner))
        calibrator = fit_calibrator(kept_trials, *arguments, parameters)
        predictions = calibrator.predict(drop_learners(evidence, is_kept, learner), depths, parameters)
        posterior = calibrator.compute_posterior(predictions, OPTIONS.unknown_prior, parameters)
        outcomes = np.column_stack([posterior.levels[0], posterior.unknown])
        is_confident = posterior.levels[0].max(axis=1) >= OPTIONS.confidence
        reasons = np.array([
            next((veto.reason_code for veto in VETOES if veto.applies(*pair)), "")
            for pair in zip(checks, is_confident, strict=True)
        ])  # fmt: skip
        is_called, is_correct = is_confident & (reasons == ""), posterior.levels[0].argmax(axis=1) == labels
        candidates = (
            select_candidates(posterior, calibrator.codes, OPTIONS.coverage)[0] | (reasons != "")[:, None]
        )
        is_covered, false_counts = (
            candidates[rows, labels] & (labels >= 0),
            candidates.shape[1] - (labels >= 0),
        )
        columns = (
            *(labels >= 0, collection.references.labels[split.queries]),
            *(is_correct, is_called & is_correct, is_called & ~is_correct, is_called),
            np.square(outcomes).sum(axis=1) + 1 - 2 * outcomes[rows, labels],
            *((posterior.unknown > 0.5) & (reasons == ""), is_covered),
            *(
                1 - (candidates.sum(axis=1) - is_covered) / false_counts,
                (is_called & ~is_correct) / false_counts,
            ),
            reasons == "mixture",
        )
        results.append(np.column_stack(columns))
    return results


def average_by_label(rows: np.ndarray) -> np.ndarray:
    labels = rows[:, 1].astype(int)
    return np.average(rows[:, 2:], axis=0, weights=1 / np.bincount(labels)[labels])


def compute_metrics(rows: np.ndarray) -> np.ndarray:
    known, unknown, both = (
        average_by_label(part) for part in (rows[rows[:, 0] == 1], rows[rows[:, 0] == 0], rows)
    )
    brier = (2 * known[4] + unknown[4]) / 3
    return np.array([*known[:3], unknown[3], brier, *known[5:7], *both[7:9], known[9]])


def score_collection(
    args: argparse.Namespace, fitted: Parameters, variants: list, entry: dict
) -> list[np.ndarray]:
    collection = load_collection(entry, args)
    with limit_blas_threads():
        results = [score_split(collection, split, fitted, variants) for split in collection.iterate_splits()]
    return [compute_metrics(np.concatenate(parts)) for parts in zip(*results, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_collection_arguments(parser)
    help_text = "print the means of variants: those that share a fit, or those that need their own"
    parser.add_argument("--ablation", choices=("calibration", "fit"), help=help_text)
    parser.add_argument("--apart", help="a collection to leave out of the means, and to show by itself")
    args = parser.parse_args()
    entries = read_manifest(args)
    names = [entry["directory"].rpartition("/")[2] for entry in entries]
    runs = [(DEFAULTS, [("Defaults", DEFAULTS, None)])]
    if args.ablation == "calibration":
        runs[0][1].extend(iterate_calibration_variants())
    elif args.ablation:
        runs = [(fitted, [(name, fitted, None)]) for name, fitted in iterate_alternatives(FIT_ALTERNATIVES)]
    is_apart = np.array([name == args.apart for name in names])
    with ProcessPoolExecutor(THREADS) as pool:
        for number, (fitted, variants) in enumerate(runs):
            job = partial(score_collection, args, fitted, [variant[1:] for variant in variants])
            results = np.array(list(pool.map(job, entries)))
            if fitted == DEFAULTS:
                print_header("Collection", *COLUMNS)
                for name, values in [
                    *zip(names, results[:, 0], strict=True),
                    ("Mean", results[~is_apart, 0].mean(axis=0)),
                ]:
                    print_row(name, *(f"{value:.3f}" for value in values))
            if args.ablation and not number:
                print()
                print_header(
                    "Variant",
                    *COLUMNS[:8],
                    "Lowest coverage",
                    *[f"{args.apart}: top label, correct and unknown calls"] * int(is_apart.any()),
                )
            for (name, *_), values in zip(
                variants if args.ablation else (), results.swapaxes(0, 1), strict=False
            ):
                means = *values[~is_apart, :8].mean(axis=0), values[~is_apart, 6].min()
                apart = (", ".join(f"{value:.2f}" for value in row[[0, 1, 3]]) for row in values[is_apart])
                print_row(name, *(f"{value:.3f}" for value in means), *apart)


if __name__ == "__main__":
    main()
