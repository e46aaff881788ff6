-- TPR, PPV and LR+ of each label
SELECT method, options, metric.* EXCLUDE (evaluation_id), evaluation_id
FROM label_metrics AS metric JOIN evaluations USING (evaluation_id)
ORDER BY time DESC, method, options, label;
