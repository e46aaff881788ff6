-- Stated probability against accuracy
SELECT method, options, metric.* EXCLUDE (evaluation_id), evaluation_id
FROM calibration AS metric JOIN evaluations USING (evaluation_id)
ORDER BY time DESC, method, options, bin;
