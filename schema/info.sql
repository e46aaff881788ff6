-- What `info` prints, and each command that writes a build when it ends.
SELECT overview.*,
    (SELECT count(*) FROM features) AS features,
    (
        SELECT coalesce(map(list(genome ORDER BY genome), list(total ORDER BY genome)), MAP {})
        FROM (SELECT genome, sum(excluded) AS total FROM exclusions GROUP BY genome)
    ) AS excluded_by,
    (
        SELECT coalesce(map(list(key ORDER BY key), list(total ORDER BY key)), MAP {})
        FROM (
            SELECT key, sum(value) AS total
            FROM (SELECT unnest(map_entries(cleaning), recursive := true) FROM samples)
            GROUP BY key
        )
    ) AS cleaning,
    (SELECT coalesce(list(file ORDER BY position), []) FROM filters) AS filters,
    (SELECT coalesce(list(suspect ORDER BY suspicion, sample), []) FROM suspect_references AS suspect) AS suspects,
    (
        SELECT coalesce(list(names ORDER BY names), [])
        FROM (SELECT list(sample ORDER BY sample) AS names FROM samples WHERE related_group >= 0 GROUP BY related_group)
        WHERE len(names) > 1
    ) AS related_groups,
    (
        SELECT coalesce(list(names ORDER BY names), [])
        FROM (SELECT list(sample ORDER BY sample) AS names FROM samples WHERE library_group >= 0 GROUP BY library_group)
        WHERE len(names) > 1
    ) AS library_groups,
    build.* EXCLUDE (kmer_threshold)
FROM overview, build;
