-- What the HTML report shows. The other files of this directory read these tables, which live in memory.

-- The last answer to each distinct query, for the newest 1,000.
CREATE TEMP TABLE shown_queries AS
SELECT *, count(*) OVER () AS query_count
FROM (
    FROM queries
    QUALIFY row_number() OVER (PARTITION BY sample, method, options, checksums, claim.value ORDER BY time DESC) = 1
)
ORDER BY time DESC, query_id
LIMIT 1000;

-- A run here is one method in one command. It replaces the earlier runs that it repeats.
-- Six are drawn, starting with the newest of each method.
CREATE TEMP TABLE shown_evaluations AS
WITH runs AS (
    SELECT run_id, method, protocol, group_by, label_column, time, list(options ORDER BY options) AS grid,
        first(evaluation_id ORDER BY correct DESC, options) AS best_id
    FROM accuracy
    GROUP BY run_id, method, protocol, group_by, label_column, time
    QUALIFY row_number() OVER (PARTITION BY method, protocol, group_by, label_column, grid ORDER BY time DESC) = 1
), numbered AS (
    SELECT *, row_number() OVER (PARTITION BY method ORDER BY time DESC) AS recency FROM runs
), ranked AS (
    SELECT run_id, method, best_id, row_number() OVER (ORDER BY recency, time DESC) AS priority FROM numbered
)
SELECT accuracy.*, evaluation_id = best_id AS best, best AND priority <= 6 AND samples > 0 AS drawn
FROM accuracy JOIN ranked USING (run_id, method);

CREATE TEMP TABLE shown_references AS
SELECT position, sample, label, latitude, longitude FROM samples WHERE role = 'reference';

-- The row of the heat map for each of the first 2,000 references, among which reference_pairs is complete.
-- There are at most 300 rows: beyond that, neighbours share one.
CREATE TEMP TABLE heat_map_bins AS
SELECT position,
    (row_number() OVER (ORDER BY label, sample) - 1) * least(count(*) OVER (), 300) // count(*) OVER () AS bin
FROM shown_references
WHERE position < 2000;
