-- Views over the catalog.

CREATE VIEW overview AS
SELECT
    count(*) FILTER (role = 'reference') AS samples,
    count(DISTINCT label) AS labels,
    count(*) FILTER (role = 'control') AS controls,
    sum(fragments) AS fragments,
    sum(merged) AS merged,
    sum(excluded) AS excluded,
    sum(fragments - excluded - kept) AS dropped,
    sum(kept) AS kept,
    count(salvaged) AS salvaged
FROM samples;

CREATE VIEW exclusions AS
SELECT sample, label, unnest(map_keys(excluded_by)) AS genome, unnest(map_values(excluded_by)) AS excluded,
    fragments
FROM samples;

CREATE VIEW host_share AS
SELECT label, genome, count(*) AS samples,
    median(excluded / fragments) AS median_share,
    min(excluded / fragments) AS least_share,
    max(excluded / fragments) AS most_share
FROM exclusions
WHERE label IS NOT NULL
GROUP BY label, genome;

CREATE VIEW class_kmers AS
SELECT label, hash, class_entries.samples, support FROM class_entries JOIN labels USING (label_id);

-- In at least half of one label's references, and in at most one in twenty of the others.
CREATE VIEW marker_kmers AS
SELECT label, hash, entry.samples,
    entry.samples / labels.samples AS share,
    (everywhere - entry.samples) / greatest((SELECT sum(samples) FROM labels) - labels.samples, 1) AS other_share
FROM class_entries AS entry
JOIN labels USING (label_id)
JOIN (SELECT hash, sum(samples) AS everywhere FROM class_entries GROUP BY hash) USING (hash)
WHERE share >= 0.5 AND other_share <= 0.05;

CREATE VIEW reference_similarity AS
SELECT one.sample, one.label, other.sample AS other_sample, other.label AS other_label, jaccard
FROM reference_pairs AS pair
JOIN samples AS one ON one.position = pair.one
JOIN samples AS other ON other.position = pair.other;

CREATE VIEW suspect_references AS
SELECT sample, label, 'mislabelled' AS suspicion, likeliest_label AS resembles, likeliest_probability AS strength
FROM samples
WHERE likeliest_label <> label AND likeliest_probability >= 0.7
    AND label IN (SELECT label FROM labels WHERE labels.samples > 1)
UNION ALL
SELECT one.sample, one.label, 'duplicated', other.sample, jaccard
FROM duplicate_pairs AS pair
JOIN samples AS one ON one.position = pair.one
JOIN samples AS other ON other.position = pair.other;
