-- Correct and wrong calls at each level of the hierarchy
SELECT method, options, metric.* EXCLUDE (evaluation_id), evaluation_id
FROM level_metrics AS metric JOIN evaluations USING (evaluation_id)
ORDER BY time DESC, method, options, level, known DESC;
