-- The references, by position. `bin` is NULL for those that the heat map omits.
FROM shown_references LEFT JOIN heat_map_bins USING (position) ORDER BY position;
