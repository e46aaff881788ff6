-- Accuracy by quarter of sequencing depth
SELECT method, options, metric.* EXCLUDE (evaluation_id), evaluation_id
FROM accuracy_by_depth AS metric JOIN evaluations USING (evaluation_id)
ORDER BY time DESC, method, options, quarter;
