-- Each reference's similarity to the first 200, which digest order makes a random sample. To itself it is NULL.
WITH pairs AS (
    SELECT one AS position, other AS landmark, jaccard FROM reference_pairs WHERE other < 200
    UNION ALL
    SELECT other, one, jaccard FROM reference_pairs WHERE one < 200
    UNION ALL
    SELECT position, position, NULL FROM shown_references WHERE position < 200
)
SELECT list(jaccard ORDER BY landmark) AS profile FROM pairs GROUP BY position ORDER BY position;
