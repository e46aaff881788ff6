"""Decisions from hand-made scores."""

from dataclasses import replace

import numpy as np
import pytest

from geoindex import GeoindexError, Options
from geoindex.methods.combined.decision import (
    HierarchyLevel,
    LabelSpace,
    get_location,
    judge_claim,
    make_decision,
)
from geoindex.methods.scores import ERROR_RATES, Checks, Location, Posterior, Ranked, Scores
from geoindex.workflows.compare import pool_scores

SPACE = LabelSpace(
    ["Mbiza", "Mayaka", "Lima"],
    [
        HierarchyLevel("country", ["Malawi", "Peru"], np.array([0, 0, 1])),
        HierarchyLevel("continent", ["Africa", "America"], np.array([0, 0, 1])),
    ],
)


def make_scores(probabilities, countries, continents=None, **fields):
    """A label is ruled out below the error rate itself. Each has nine references."""
    levels = [np.array(values) for values in (probabilities, countries, continents or countries)]
    priors, counts = (
        [np.full(3, 0.22), *[np.array([0.5, 0.3])] * 2],
        [np.full(3, 9), *[np.array([18, 9])] * 2],
    )
    posterior = Posterior(levels, np.array(1 - sum(probabilities)), np.array(ERROR_RATES), priors, counts)
    return Scores(Ranked(levels[0]), Ranked(np.ones(1)), posterior=posterior, **fields)


@pytest.mark.parametrize(
    ("scores", "summary", "reason_code"),
    [
        (make_scores([0.8, 0.1, 0.05], [0.9, 0.05]), "Mbiza", None),
        (make_scores([0.55, 0.43, 0.01], [0.98, 0.01]), "Mbiza or Mayaka", "ambiguous"),
        (make_scores([0.4, 0.01, 0.39], [0.5, 0.4]), "Mbiza or Lima, or none of these", "ambiguous"),
        (make_scores([0.5, 0.4, 0.06], [0.9, 0.06]), "Malawi, site uncertain", "ambiguous"),
        (make_scores([0.1, 0.1, 0.0], [0.9, 0.0]), "Malawi, site uncertain", "unknown_source"),
        (make_scores([0.1, 0.1, 0.0], [0.4, 0.0], [0.9, 0.0]), "Africa, country uncertain", "unknown_source"),
        (make_scores([0.2, 0.0, 0.0], [0.3, 0.0]), "probably none of these; else Mbiza", "unknown_source"),
        (make_scores([0.4, 0.1, 0.4], [0.5, 0.4]), "no call", "ambiguous"),
        (make_scores([0.2, 0.2, 0.2], [0.4, 0.2]), "no call", "ambiguous"),
    ],
)
def test_summary_says_the_most_that_is_known(scores, summary, reason_code):
    decision = make_decision(scores, SPACE, Options())
    assert (decision.summary, decision.reason_code) == (summary, reason_code)


def test_a_long_list_of_candidates_is_counted():
    probabilities = np.array([0.33, 0.33, 0.33, 0.005, 0.005])
    posterior = Posterior([probabilities], np.array(0), np.array(ERROR_RATES), [np.full(5, 0.2)], [])
    scores, space = (
        Scores(Ranked(probabilities), Ranked(np.ones(1)), posterior=posterior),
        LabelSpace("abcde"),
    )
    assert make_decision(scores, space, Options()).summary == "one of 3 of the 5 labels"
    assert make_decision(scores, space, Options(coverage=1)).candidates == list("abcde")


def test_levels_above_a_call_are_its_ancestors_at_low_confidence():
    decision = make_decision(make_scores([0.3, 0.3, 0.35], [0.6, 0.35]), SPACE, Options(confidence=0.3))
    assert [decision.call, *(level.call for level in decision.levels)] == ["Lima", "Peru", "America"]


def test_ambiguous_reason_lists_the_unknown_outcome():
    reason = make_decision(make_scores([0.6, 0.01, 0.01], [0.61, 0.01]), SPACE, Options()).reason
    assert "Mbiza (60%), none of these (38%). A call needs 70%." in reason


def judge(value, scores):
    decision, claim = make_decision(scores, SPACE, Options()), SPACE.parse_claim(value)
    return judge_claim(claim, scores, decision, SPACE, Options(), [(0.04, 0.01)] * 3)


@pytest.mark.parametrize(
    ("checks", "reason_code"),
    [
        (Checks(matches_nothing=True), "unknown_source"),
        (Checks(resembles_control=True, is_too_shallow=True), "control"),
        (Checks(protocol_mismatch="The primers differ."), "protocol_mismatch"),
        (Checks(is_too_shallow=True), "low_depth"),
        (Checks(is_mixture=True), "mixture"),
        (Checks(is_mixture_if_known=True), "mixture"),
        (Checks(has_unknown_fraction=True), "mixture"),
    ],
)
def test_a_veto_withholds_every_level_and_the_location_and_rules_nothing_out(checks, reason_code):
    scores = make_scores([0.8, 0.1, 0.001], [0.9, 0.001], location=Location(-15, 35, 20))
    assert get_location(scores, make_decision(scores, SPACE, Options()), []) == (-15, 35, 20)
    scores = replace(scores, checks=checks)
    decision = make_decision(scores, SPACE, Options())
    assert (decision.summary, decision.reason_code, decision.candidates) == (
        "no call",
        reason_code,
        SPACE.labels,
    )
    assert [level.call for level in decision.levels] == [None, None]
    assert get_location(scores, decision, []) == (None, None, None)
    assert {judge(value, scores).verdict for value in ("Mbiza", "Lima", "Peru")} == {"inconclusive"}


@pytest.mark.parametrize(
    ("value", "verdict", "ratio", "bound"),
    [
        ("Mbiza", "supported", 19, "upper"),
        ("Mayaka", "inconclusive", 0.08 / 0.92 * 0.78 / 0.22, None),
        ("Lima", "excluded", 1 / 10, "lower"),
        ("Malawi", "supported", 10, "upper"),
        ("America", "excluded", 1 / 10, "lower"),
    ],
)
def test_a_claim_is_judged_with_a_bounded_likelihood_ratio(value, verdict, ratio, bound):
    claim = judge(value, make_scores([0.9, 0.08, 0.001], [0.99, 0.001]))
    assert (claim.verdict, 10**claim.log10_lr, claim.bound) == (verdict, pytest.approx(ratio), bound)


def test_a_region_is_not_excluded_if_it_may_hold_an_unknown_site():
    scores = make_scores([0.2, 0.1, 0.001], [0.35, 0.3])
    assert (judge("Lima", scores).verdict, judge("Peru", scores).verdict) == ("excluded", "inconclusive")


def test_an_unknown_claim_lists_near_spellings():
    with pytest.raises(GeoindexError, match=r"Near spellings are 'Malawi'"):
        SPACE.parse_claim("malavi")


def test_pooling_keeps_the_unknown_probability():
    pooled = pool_scores([make_scores([0.5, 0.0, 0.0], [0.9, 0.0]), make_scores([0.1, 0.0, 0.0], [0.7, 0.0])])
    assert (pooled.posterior.levels[0][0], pooled.unknown_probability) == pytest.approx((0.3, 0.7))
    decision = make_decision(pooled, SPACE, Options())
    assert (decision.summary, decision.reason_code) == ("Malawi, site uncertain", "unknown_source")
