-- The build's calls on its own held-out references, at confidence $1. The row with a NULL label has the totals.
WITH held_out AS (
    SELECT label, if(likeliest_probability >= $1, likeliest_label, NULL) AS call,
        absent_label_probability >= $1 AS is_called_when_hidden
    FROM samples
    WHERE likeliest_label IS NOT NULL
), totals AS (
    SELECT label, count(*) AS samples,
        count(*) FILTER (call = label) AS correct_calls, count(*) FILTER (call <> label) AS wrong_calls,
        count(is_called_when_hidden) AS unknown_samples, count(*) FILTER (is_called_when_hidden) AS unknown_calls
    FROM held_out
    GROUP BY ROLLUP (label)
)
SELECT *, $1 AS confidence,
    (SELECT count(*) FROM held_out WHERE call = totals.label AND held_out.label <> call) AS false_calls
FROM totals
WHERE samples > 0;
