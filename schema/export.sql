-- Fills the empty catalog of an export from the catalog `original`, without file paths or other metadata.

INSERT INTO build SELECT * REPLACE (
    getvariable('group_by') AS group_by, getvariable('anonymous_group_by') AS anonymous_group_by
) FROM original.build;

INSERT INTO samples SELECT * REPLACE (
    map_from_entries([entry FOR entry IN map_entries(metadata) IF entry.key IN getvariable('metadata_keys')]) AS metadata,
    CASE WHEN salvaged IS NOT NULL THEN getvariable('salvaged') END AS salvaged,
    getvariable('group_codes')[position + 1] AS anonymous_group,
    [] AS checksums,
    '[]' AS lanes
) FROM original.samples;

INSERT INTO filters FROM original.filters;
INSERT INTO labels FROM original.labels;
INSERT INTO features FROM original.features;
INSERT INTO class_entries FROM original.class_entries;
INSERT INTO reference_pairs FROM original.reference_pairs;
INSERT INTO duplicate_pairs FROM original.duplicate_pairs;
