-- Calls on each label while it was hidden from the index
SELECT method, options, metric.* EXCLUDE (evaluation_id), evaluation_id
FROM unknown_labels AS metric JOIN evaluations USING (evaluation_id)
ORDER BY time DESC, method, options, label;
