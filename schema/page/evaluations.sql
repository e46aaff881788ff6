-- Each evaluation, with the rows of its figures if it is drawn.
SELECT shown_evaluations.*, confusion, labels, success, calibration, unknown_labels, levels, locations
FROM shown_evaluations
LEFT JOIN (
    SELECT evaluation_id, list(metric ORDER BY true_label, predicted) AS confusion
    FROM confusion AS metric GROUP BY evaluation_id
) AS c ON drawn AND c.evaluation_id = shown_evaluations.evaluation_id
LEFT JOIN (
    SELECT evaluation_id, list(metric ORDER BY label) AS labels FROM label_metrics AS metric GROUP BY evaluation_id
) AS l ON drawn AND l.evaluation_id = shown_evaluations.evaluation_id
LEFT JOIN (
    SELECT evaluation_id, list(metric ORDER BY n) AS success FROM success_at_n AS metric GROUP BY evaluation_id
) AS s ON drawn AND s.evaluation_id = shown_evaluations.evaluation_id
LEFT JOIN (
    SELECT evaluation_id, list(metric ORDER BY bin) AS calibration FROM calibration AS metric GROUP BY evaluation_id
) AS p ON drawn AND p.evaluation_id = shown_evaluations.evaluation_id
LEFT JOIN (
    SELECT evaluation_id, list(metric ORDER BY calls DESC, label) AS unknown_labels
    FROM unknown_labels AS metric GROUP BY evaluation_id
) AS u ON drawn AND u.evaluation_id = shown_evaluations.evaluation_id
LEFT JOIN (
    SELECT evaluation_id, list(metric ORDER BY level, known DESC) AS levels
    FROM level_metrics AS metric GROUP BY evaluation_id
) AS h ON drawn AND h.evaluation_id = shown_evaluations.evaluation_id
LEFT JOIN (
    SELECT evaluation_id, list(metric ORDER BY known DESC) AS locations
    FROM location_metrics AS metric GROUP BY evaluation_id
) AS g ON drawn AND g.evaluation_id = shown_evaluations.evaluation_id
ORDER BY method <> 'combined', method, time DESC, correct DESC, options;
