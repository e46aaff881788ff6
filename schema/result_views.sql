-- Views over the results. Every metric is defined here, and nowhere else.

CREATE VIEW query_history AS
SELECT time, queries.sample, queries.method, call, label AS top_label, probability, true_label, reason, kept,
    build_id, query_id, summary, reason_code, unknown_probability, log10_lr, candidates,
    claim.value AS claim, claim.verdict AS verdict
FROM queries LEFT JOIN (SELECT * FROM predictions WHERE rank = 1) USING (query_id);

CREATE VIEW levels AS
SELECT query_id, sample, generate_subscripts(levels, 1) AS level, unnest(levels, max_depth := 2) FROM queries;

CREATE VIEW sources AS
SELECT query_id, sample, unnest(sources, max_depth := 2) FROM queries;

CREATE VIEW explanations AS
SELECT query_id, sample, generate_subscripts(explanation, 1) AS rank, unnest(explanation, max_depth := 2)
FROM queries;

-- The predictions that could have been correct, with the evaluation that made them.
CREATE VIEW scored AS
SELECT method, options, protocol, time, prediction.*, predicted IS NOT DISTINCT FROM true_label AS correct
FROM evaluation_predictions AS prediction JOIN evaluations USING (evaluation_id)
WHERE known;

CREATE VIEW confusion AS
SELECT evaluation_id, true_label, predicted, count(*) AS samples FROM scored GROUP BY ALL;

-- For a label with no false positive, LR+ is bounded as if the next sample of another label were the first.
CREATE VIEW label_metrics AS
WITH counts AS (
    SELECT evaluation_id, label, count(*) FILTER (is_true) AS samples, count(*) FILTER (NOT is_true) AS predicted,
        count(*) FILTER (is_true AND correct) AS correct,
        count(*) FILTER (is_true AND call = label) AS correct_calls,
        count(*) FILTER (is_true AND call <> label) AS wrong_calls
    FROM (
        SELECT evaluation_id, unnest([true_label, predicted]) AS label, unnest([true, false]) AS is_true,
            correct, call
        FROM scored
    )
    WHERE label IS NOT NULL
    GROUP BY ALL
), totals AS (
    SELECT *, nullif(sum(samples) OVER (PARTITION BY evaluation_id) - samples, 0) AS negatives FROM counts
)
SELECT evaluation_id, label, samples, predicted, correct,
    correct / nullif(samples, 0) AS tpr,
    correct / nullif(predicted, 0) AS ppv,
    (predicted - correct) / negatives AS fpr,
    CASE WHEN fpr > 0 THEN tpr / fpr WHEN tpr > 0 THEN tpr * (negatives + 1) END AS lr_plus,
    correct_calls, wrong_calls
FROM totals;

-- Each label that was hidden from the index or is new to it. Every call here is wrong.
CREATE VIEW unknown_labels AS
SELECT evaluation_id, true_label AS label, count(*) AS samples, count(call) AS calls,
    mode(call ORDER BY call) AS mostly_called
FROM evaluation_predictions
WHERE NOT known
GROUP BY ALL;

-- `known` refers to the sample's label: with that hidden, its region may still be in the index.
CREATE VIEW level_metrics AS
SELECT evaluation_id, level, "column", known, count(*) AS samples,
    count(*) FILTER (top_value = true_value) AS correct,
    count(*) FILTER (call = true_value) AS correct_calls,
    count(*) FILTER (call <> true_value) AS wrong_calls,
    count(call) / count(*) AS called,
    avg((call = true_value)::INTEGER) AS call_accuracy
FROM (
    SELECT evaluation_id, known, generate_subscripts(levels, 1) AS level, unnest(levels, max_depth := 2)
    FROM evaluation_predictions
)
WHERE true_value IS NOT NULL
GROUP BY ALL;

CREATE VIEW location_metrics AS
SELECT evaluation_id, known, count(*) AS samples, count(error_km) AS located,
    median(error_km) AS median_error_km, avg(error_km) AS mean_error_km,
    median(radius_km) AS median_radius_km, avg((error_km <= radius_km)::INTEGER) AS radius_coverage
FROM evaluation_predictions
WHERE has_coordinates OR error_km IS NOT NULL
GROUP BY ALL;

CREATE VIEW success_at_n AS
SELECT evaluation_id, n,
    avg(coalesce(label_rank <= n, false)::INTEGER) AS top_n,
    avg(coalesce(sample_rank <= n, false)::INTEGER) AS s_at_n,
    avg(coalesce(sample_rank_tied <= n, false)::INTEGER) AS s_at_n_with_ties
FROM scored, range(1, 11) AS ranks(n)
GROUP BY ALL;

-- The top label's probability, in ten bins of equal width. The samples of unknown labels, if there are any,
-- together weigh as much as the prior that the probabilities assume.
CREATE VIEW calibration AS
WITH weighted AS (
    SELECT evaluation_id, probability, known AND predicted = true_label AS correct,
        if(known, 1 - coalesce(unknown_prior, 0), coalesce(unknown_prior, 0))
            / count(*) OVER (PARTITION BY evaluation_id, known) AS sample_weight
    FROM evaluation_predictions JOIN evaluations USING (evaluation_id)
    WHERE probability IS NOT NULL
)
SELECT evaluation_id, least(floor(probability * 10), 9)::INTEGER AS bin, count(*) AS samples,
    sum(sample_weight * probability) / sum(sample_weight) AS mean_probability,
    sum(sample_weight * correct::INTEGER) / sum(sample_weight) AS accuracy,
    sum(sample_weight) AS weight
FROM weighted
WHERE sample_weight > 0
GROUP BY ALL;

-- A false claim is any label of the index but the true one, for samples of known and of unknown labels.
CREATE VIEW candidate_metrics AS
SELECT evaluation_id, avg(is_covered::INTEGER) FILTER (known) AS coverage,
    avg(len(candidates)) FILTER (known) AS mean_candidates,
    median(len(candidates)) FILTER (known) AS median_candidates,
    1 - coverage AS true_claims_excluded,
    avg(1 - (len(candidates) - is_covered::INTEGER) / false_claims) AS false_claims_excluded,
    avg(coalesce(call <> true_label, false)::INTEGER / false_claims) AS false_claims_supported
FROM (
    SELECT *, list_contains(candidates, true_label) AS is_covered,
        nullif(label_count - (label_rank IS NOT NULL)::INTEGER, 0) AS false_claims
    FROM evaluation_predictions
    WHERE candidates IS NOT NULL
)
GROUP BY ALL;

-- The interval is Wilson's, at 95%. `unknown_withheld` is the mean over the unknown labels.
CREATE VIEW accuracy AS
WITH totals AS (
    SELECT evaluation_id, count(*) AS samples, count(*) FILTER (correct) AS correct_count,
        count(call) / count(*) AS called,
        avg((call = true_label)::INTEGER) AS call_accuracy,
        count(*) FILTER (call = true_label) AS correct_calls,
        count(*) FILTER (call <> true_label) AS wrong_calls,
        avg(coalesce(label_rank <= 3, false)::INTEGER) AS top_3,
        1.959964 AS z, correct_count / samples AS accuracy,
        (correct_count + z * z / 2) / (samples + z * z) AS centre,
        z * sqrt(correct_count * (1 - accuracy) + z * z / 4) / (samples + z * z) AS margin
    FROM scored GROUP BY evaluation_id
), balanced AS (
    SELECT evaluation_id, avg(tpr) AS balanced_accuracy
    FROM (SELECT evaluation_id, true_label, avg(correct::INTEGER) AS tpr FROM scored GROUP BY ALL)
    GROUP BY ALL
), calibration_errors AS (
    SELECT evaluation_id, sum(weight * abs(accuracy - mean_probability)) / sum(weight) AS calibration_error
    FROM calibration GROUP BY ALL
), unknown_totals AS (
    SELECT evaluation_id, sum(samples) AS unknown_samples, sum(calls) AS unknown_calls,
        avg(1 - calls / samples) AS unknown_withheld
    FROM unknown_labels GROUP BY ALL
), known_locations AS (
    SELECT evaluation_id, median_error_km, mean_error_km, median_radius_km, radius_coverage
    FROM location_metrics WHERE known
)
SELECT method, options, protocol, coalesce(samples, 0) AS samples, coalesce(correct_count, 0) AS correct, accuracy,
    round(centre - margin, 12) + 0.0 AS accuracy_low, round(centre + margin, 12) AS accuracy_high,
    balanced_accuracy, top_3, called, call_accuracy, calibration_error, median_error_km, mean_error_km,
    coalesce(unknown_samples, 0) AS unknown_samples, unknown_withheld,
    group_by, notes, time, evaluation_id, run_id, build_id,
    coalesce(correct_calls, 0) AS correct_calls, coalesce(wrong_calls, 0) AS wrong_calls, unknown_calls,
    median_radius_km, radius_coverage, label_column, candidate_metrics.* EXCLUDE (evaluation_id)
FROM evaluations
LEFT JOIN totals USING (evaluation_id)
LEFT JOIN balanced USING (evaluation_id)
LEFT JOIN calibration_errors USING (evaluation_id)
LEFT JOIN unknown_totals USING (evaluation_id)
LEFT JOIN candidate_metrics USING (evaluation_id)
LEFT JOIN known_locations USING (evaluation_id);

CREATE VIEW accuracy_by_depth AS
SELECT evaluation_id, quarter, min(kept) AS least_kept, max(kept) AS most_kept, count(*) AS samples,
    avg(correct::INTEGER) AS accuracy
FROM (
    SELECT *, ntile(4) OVER (PARTITION BY evaluation_id ORDER BY kept, sample) AS quarter
    FROM scored WHERE kept IS NOT NULL
)
GROUP BY ALL;

CREATE VIEW accuracy_by_host_share AS
SELECT evaluation_id, floor(5 * excluded / fragments) / 5 AS host_share_from, count(*) AS samples,
    avg(correct::INTEGER) AS accuracy
FROM scored
WHERE fragments > 0
GROUP BY ALL;

CREATE VIEW misplaced_references AS
SELECT sample, true_label, mode(predicted ORDER BY predicted) FILTER (NOT correct) AS mostly_predicted,
    count(*) FILTER (NOT correct) AS times_wrong, count(*) AS times_evaluated,
    max(probability) FILTER (NOT correct) AS highest_probability
FROM scored
WHERE fold IS NOT NULL
GROUP BY sample, true_label
HAVING times_wrong > 0;
