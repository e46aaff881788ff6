-- Each query with its five best labels and its nearest references. `position` is NULL for one since removed.
-- A sample is in distribution if it resembles the references, and rejected if it is not and nothing was called.
-- Maps take most of a report's time, so 200 queries have one, starting with those that have a claim.
SELECT shown_queries.* EXCLUDE (salvaged, levels, checksums, summary), salvaged IS NOT NULL AS salvaged,
    coalesce(summary, call, 'no call') AS summary, coalesce(levels, []) AS levels,
    [{'file': parse_filename(input.file), 'checksum': input.checksum} FOR input IN checksums] AS checksums,
    coalesce(call, [level.call FOR level IN levels IF level.call IS NOT NULL][1]) AS finest_call,
    call IS NOT NULL OR reason_code IS NOT DISTINCT FROM 'ambiguous' AS is_in_distribution,
    finest_call IS NULL AND NOT is_in_distribution AS is_rejected,
    row_number() OVER (ORDER BY claim.verdict = 'excluded' DESC NULLS LAST, time DESC, query_id) <= 200 AS has_map,
    label_count, coalesce(ranking, []) AS ranking, coalesce(nearest, []) AS nearest
FROM shown_queries
LEFT JOIN (
    SELECT query_id, count(*) AS label_count,
        list({'label': label, 'score': score, 'probability': probability, 'log10_lr': log10_lr} ORDER BY rank)
            FILTER (rank <= 5) AS ranking
    FROM predictions SEMI JOIN shown_queries USING (query_id) GROUP BY query_id
) USING (query_id)
LEFT JOIN (
    SELECT query_id,
        list(
            {'sample': reference, 'label': neighbours.label, 'similarity': similarity, 'position': position}
            ORDER BY rank
        ) AS nearest
    FROM neighbours LEFT JOIN shown_references ON shown_references.sample = reference
    WHERE rank <= 5
    GROUP BY query_id
) USING (query_id)
ORDER BY time::DATE DESC, rtrim(sample, '0123456789'), length(sample), sample, time DESC;  -- swab2, then swab10
