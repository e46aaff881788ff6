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
    -- What anyone with a copy can read. docs/privacy.md explains each.
    list_filter([
        'Sample names, labels, coordinates and counts.',
        (
            SELECT 'Metadata columns: ' || string_agg(DISTINCT key, ', ' ORDER BY key) || '.'
            FROM (SELECT unnest(map_keys(metadata)) AS key FROM samples)
        ),
        CASE WHEN kind = 'table'
            THEN 'The whole abundance table: every feature''s name, and its value in every sample.'
            ELSE 'A sketch of each sample''s k-mers, and centroids of its reads. No read.'
        END,
        (
            SELECT 'Feature names that are DNA sequences: ' || nullif(count(*), 0) || '.'
            FROM features WHERE regexp_matches(name, '[ACGT]{30}', 'i')
        ),
        CASE WHEN (settings::JSON ->> 'exact_kmers') = 'true' AND kind = 'reads'
            THEN 'Exact k-mers, from which sequences can be assembled.'
        END,
        CASE WHEN kind = 'table' THEN 'No host filter applies to tables.' ELSE coalesce(
            (SELECT 'Host filters were applied to reads: ' || string_agg(genome, ', ' ORDER BY position) || '.' FROM filters),
            'No host filter was used.'
        ) END,
        (
            SELECT 'Sourmash sketches, to which no host filter applies: ' || nullif(count(*), 0) || '.'
            FROM samples WHERE samples.kind = 'sketch'
        )
    ], lambda line: line IS NOT NULL) AS contents,
    build.* EXCLUDE (kmer_threshold, anonymous_group_by) REPLACE (
        coalesce(protocol_notes, []) AS protocol_notes, coalesce(protocol_warnings, []) AS protocol_warnings
    )
FROM overview, build;
