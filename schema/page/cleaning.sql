-- The fragments that each cleaning step changed or removed, over all samples.
SELECT step, sum(fragments) AS fragments
FROM (SELECT unnest(map_keys(cleaning)) AS step, unnest(map_values(cleaning)) AS fragments FROM samples)
WHERE fragments > 0
GROUP BY step;
