-- Accuracy by fraction of excluded fragments
SELECT method, options, metric.* EXCLUDE (evaluation_id), evaluation_id
FROM accuracy_by_host_share AS metric JOIN evaluations USING (evaluation_id)
ORDER BY time DESC, method, options, host_share_from;
