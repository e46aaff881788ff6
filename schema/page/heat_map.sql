-- One triangle of the heat map.
SELECT least(one.bin, other.bin) AS one, greatest(one.bin, other.bin) AS other, avg(jaccard) AS jaccard
FROM reference_pairs AS pair
JOIN heat_map_bins AS one ON one.position = pair.one
JOIN heat_map_bins AS other ON other.position = pair.other
GROUP BY 1, 2;
