-- Accuracy by method and setting
SELECT * EXCLUDE (notes, run_id) FROM accuracy ORDER BY time DESC, method, options;
