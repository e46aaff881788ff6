-- The confusion matrix: samples by true and predicted label
SELECT method, options, metric.* EXCLUDE (evaluation_id), evaluation_id
FROM confusion AS metric JOIN evaluations USING (evaluation_id)
ORDER BY time DESC, method, options, true_label, predicted;
