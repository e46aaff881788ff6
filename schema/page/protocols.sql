-- The protocol profiles of each label's references.
SELECT label, count(*) AS samples,
    string_agg(DISTINCT protocol.layout, ', ' ORDER BY protocol.layout) AS layouts,
    string_agg(DISTINCT protocol.library, ', ' ORDER BY protocol.library) AS libraries,
    min(protocol.read_length) AS min_read_length, max(protocol.read_length) AS max_read_length,
    list(DISTINCT primer ORDER BY primer) AS primers,
    min(protocol.min_spacer) AS min_spacer, max(protocol.max_spacer) AS max_spacer,
    median(protocol.mean_quality) AS quality, median(protocol.duplicate_fraction) AS duplicate_fraction
FROM (SELECT *, coalesce(protocol.primer_name, protocol.primer, 'none') AS primer FROM samples)
WHERE role = 'reference' AND protocol.layout IS NOT NULL
GROUP BY label
ORDER BY label;
