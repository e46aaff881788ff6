-- S@N over references, and top-N over labels
SELECT method, options, metric.* EXCLUDE (evaluation_id), evaluation_id
FROM success_at_n AS metric JOIN evaluations USING (evaluation_id)
ORDER BY time DESC, method, options, n;
