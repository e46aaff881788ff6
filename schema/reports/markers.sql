-- How many marker k-mers, or features of tables, each label has
SELECT label, count(hash) AS markers FROM labels LEFT JOIN marker_kmers USING (label)
GROUP BY label ORDER BY markers DESC, label;
