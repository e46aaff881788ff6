-- Location error and radius coverage, for known and for absent sites
SELECT method, options, metric.* EXCLUDE (evaluation_id), evaluation_id
FROM location_metrics AS metric JOIN evaluations USING (evaluation_id)
ORDER BY time DESC, method, options, known DESC;
